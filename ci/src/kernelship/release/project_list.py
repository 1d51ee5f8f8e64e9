"""The projects that PROJECT stands for: its own extensions, or those that its configuration lists."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from kernelship.project.config import LIST_KEYS, Config, parse_settings
from kernelship.project.git import git
from kernelship.project.project import Origin, Project, with_paths_from
from kernelship.project.remote import GitUrl, parse_source
from kernelship.project.sdist import SDIST_SUFFIXES
from kernelship.system.addresses import GIT, parse_address
from kernelship.system.cache import Cache, default_root
from kernelship.system.errors import InputError, KernelshipError, explained
from kernelship.system.wording import redact

Failures = dict[str, KernelshipError]
"""The listed projects that can't be built, by name. The others go on."""


def load_projects(source: str | Path, config_file: Path | None, failures: Failures) -> list[Project]:
    top = Project.open(source, config_file)
    if not top.config.projects:
        return top.extensions()
    projects, names = [], Counter[str]()
    for entry in top.config.projects:
        try:
            whole = _open(entry["source"], _settings(top, entry), top.config_folder)
            found = whole.extensions()
        except (KernelshipError, OSError) as error:
            failures[redact(entry["source"])] = explained(error) or KernelshipError(str(error))
            continue
        for project in found:
            if project.config.host_only and "cuda" not in entry:
                # The shared CUDA versions are for the projects that have CUDA code.
                project = replace(project, config=replace(project.config, cuda=(), labels=()))
            name = str(whole.folder.name / project.extension.path)
            names[name] += 1
            # A clone of the list's own repository must outlive the projects that lie in it.
            unpacked = project.unpacked or top.unpacked
            projects.append(
                replace(project, name=name + f" ({names[name]})" * (names[name] > 1), unpacked=unpacked)
            )
    return projects


def _settings(top: Project, entry: Mapping[str, Any]) -> Config:
    """A project's own key takes the place of the shared one, but adds to the shared `environment`."""
    shared = {key: value for key, value in top.config.written.items() if key not in LIST_KEYS}
    own = {key: value for key, value in entry.items() if key != "source"}
    if "environment" in own:
        own["environment"] = shared.get("environment", {}) | own["environment"]
    if own.get("split"):
        shared.pop("python", None)
    config = with_paths_from(top.config_folder, parse_settings(shared | own, "its settings:"))
    return replace(config, published=top.config.published, is_listed=True)


def _open(source: str, config: Config, folder: Path) -> Project:
    # A line of a requirements file, NAME @ URL.
    source = re.sub(r"^[\w.-]+\s*@\s*(?=[\w+]+://)", "", source)
    if (path := folder / os.path.expanduser(source)).exists():  # noqa: PTH111
        whole = Project.open(path, config=config)
        return whole if whole.is_sdist else replace(whole, origin=_of_checkout(whole.folder))
    if not re.search("[:/]", source) or source.partition("#")[0].lower().endswith(SDIST_SUFFIXES):
        file, url = _download(source, folder)
        whole = Project.open(file, config=config)
        return replace(whole, origin=replace(whole.origin, url=url))
    if not isinstance(location := parse_source(source), GitUrl):
        location = folder / location
        if not location.exists():
            raise InputError(f"{location} doesn't exist.")
        return _open(str(location), config, folder)
    return Project.open(source, config=config)


def _download(source: str, folder: Path) -> tuple[Path, str]:
    """An sdist, by its own address or by its name on PyPI, and the address to record."""
    from kernelship.toolchain.downloads import fetch_file, fetch_sdist

    with Cache.open(default_root()) as cache:
        if "://" in source:
            address = parse_address(source, "it")
            sha256 = address.fragment.partition("sha256=")[2].lower() or None
            return fetch_file(address.with_credentials, Path(address.path).name, sha256, cache), str(address)
        try:
            requirement = Requirement(source)
        except InvalidRequirement:
            requirement = None
        # Anyone can own a name on PyPI, and a mistyped folder must not run their code.
        if not requirement or [clause.operator for clause in requirement.specifier] != ["=="]:
            raise InputError(f"{folder / source} doesn't exist. For a project on PyPI, write NAME==VERSION.")
        file, url = fetch_sdist(requirement, None, cache)
        return file, str(parse_address(url, "its address on the index", GIT))


def _of_checkout(folder: Path) -> Origin:
    """With the last commit that changed the folder, so that one to the list leaves its wheels as they are."""
    remote = git(folder, "config", "remote.origin.url").strip()
    prefix = git(folder, "rev-parse", "--show-prefix").strip("/\n")
    try:
        url = str(parse_address(remote, "", GIT)) + f"#subdirectory={prefix}" * bool(prefix)
    except InputError:
        url = None
    return Origin(url=url, commit=git(folder, "log", "-1", "--format=%H", "--", ".").strip() or None)
