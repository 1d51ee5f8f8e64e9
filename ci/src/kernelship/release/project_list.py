"""The projects that PROJECT stands for: its own extensions, or those that its configuration lists."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from packaging.requirements import InvalidRequirement, Requirement

from kernelship.project.config import LIST_KEYS, Config, parse_settings, parse_subdirectories
from kernelship.project.git import git, shown
from kernelship.project.project import Origin, Project, with_paths_from
from kernelship.project.remote import GitUrl, parse_source
from kernelship.project.sdist import SDIST_SUFFIXES
from kernelship.system.addresses import GIT, Address, parse_address, parse_location
from kernelship.system.cache import Cache, default_root
from kernelship.system.errors import InputError, KernelshipError, explained
from kernelship.system.wording import redact

Failures = dict[str, KernelshipError]
"""The listed projects that can't be built, by name. The others go on."""

# A password or a token in an address that lacks its https://, where `redact` doesn't look for one.
_BARE_SECRET = re.compile(r"(?<!\S)(?!\S*://)(?:[^/\s]+|[^/\s:]+:\S*?)(?=@[\w.-]+(?::\d+)?/)")


def load_projects(source: str | Path, config_file: Path | None, failures: Failures) -> list[Project]:
    return projects_of(Project.open(source, config_file), failures)


def projects_of(top: Project, failures: Failures) -> list[Project]:
    """This fetches the sources of a list."""
    if not top.config.projects:
        return top.extensions()
    projects, names = [], Counter[str]()

    def numbered(name: str) -> str:
        """No two entries share a name, whether or not they can be built."""
        names[name] += 1
        return name + f" ({names[name]})" * (names[name] > 1)

    for entry in top.config.projects:
        try:
            whole = _open(entry["source"], _settings(top, entry), top.config_folder)
            found = whole.extensions()
        except (KernelshipError, OSError) as error:
            name = numbered(_BARE_SECRET.sub("****", redact(entry["source"])))
            failures[name] = explained(error) or KernelshipError(str(error))
            continue
        for project in found:
            if project.config.host_only and "cuda" not in entry:
                # The shared CUDA versions are for the projects that have CUDA code.
                project = replace(project, config=replace(project.config, cuda=(), labels=()))
            name = numbered(str(whole.folder.name / project.extension.path))
            # A clone of the list's own repository must outlive the projects that lie in it.
            projects.append(replace(project, name=name, unpacked=project.unpacked or top.unpacked))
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
    if (path := folder / os.path.expanduser(source.replace("\\", "/"))).exists():  # noqa: PTH111
        whole = Project.open(path, config=config)
        return whole if whole.is_sdist else replace(whole, origin=_of_checkout(whole.folder))
    if not re.search(r"[:/\\]", source):
        return _from_index(source, config, folder)
    if _BARE_SECRET.search(source):
        raise InputError("the source looks like an address without https://.")
    location = parse_location(source, "the source", GIT)
    if isinstance(location, Address) and location.path.lower().endswith(SDIST_SUFFIXES):
        return _from_address(parse_address(source, "the address of an sdist"), config)
    if isinstance(place := parse_source(source), GitUrl):
        return Project.open(source, config=config)
    if "://" not in source:
        raise InputError(f"{shown(str(path))} doesn't exist.")
    return _open(str(place), config, folder)


def _from_address(address: Address, config: Config) -> Project:
    """As pip writes it, `URL#sha256=…&subdirectory=ops`."""
    from kernelship.toolchain.downloads import fetch_file

    stated = parse_qs(address.fragment)
    if "subdirectory" in stated:
        config = replace(config, subdirectories=parse_subdirectories(stated["subdirectory"]))
    sha256 = stated.get("sha256", [""])[0].lower() or None
    with Cache.open(default_root()) as cache:
        file = fetch_file(address.with_credentials, Path(address.path).name, sha256, cache)
    return _downloaded(file, address, config)


def _from_index(source: str, config: Config, folder: Path) -> Project:
    from kernelship.toolchain.downloads import fetch_sdist

    try:
        requirement = Requirement(source)
    except InvalidRequirement:
        requirement = None
    # Anyone can own a name on PyPI, and a mistyped folder must not run their code.
    if not requirement or [clause.operator for clause in requirement.specifier] != ["=="]:
        missing = shown(str(folder / source))
        raise InputError(f"{missing} doesn't exist. For a project on PyPI, write NAME==VERSION.")
    with Cache.open(default_root()) as cache:
        file, url = fetch_sdist(requirement, None, cache)
    return _downloaded(file, parse_address(url, "its address on the index", GIT), config)


def _downloaded(sdist: Path, address: Address, config: Config) -> Project:
    whole = Project.open(sdist, config=config)
    return replace(whole, origin=replace(whole.origin, url=str(address)))


def _of_checkout(folder: Path) -> Origin:
    """With the last commit that changed the folder, so that one to the list leaves its wheels as they are."""
    remote = git(folder, "config", "remote.origin.url").strip()
    prefix = git(folder, "rev-parse", "--show-prefix").strip("/\n")
    try:
        url = str(parse_address(remote, "", GIT)) + f"#subdirectory={prefix}" * bool(prefix)
    except InputError:
        url = None
    return Origin(url=url, commit=git(folder, "log", "-1", "--format=%H", "--", ".").strip() or None)
