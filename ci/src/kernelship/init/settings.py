"""The configuration that a project starts with, and the file that it goes in."""

import json
import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from kernelship.facts import torch_releases
from kernelship.grid.selection import default_python
from kernelship.init.changes import Change
from kernelship.project.config import OWN_FILE, Config, pyproject_in
from kernelship.project.folder_choice import NothingToBuildError
from kernelship.project.project import Project


def found_config(folder: Path) -> Config:
    """With the folders that were found as its `subdirectory`, so that the maintainer can choose."""
    if (whole := Project.open(folder)).config.projects:
        return whole.config
    try:
        first, *others = whole.extensions()
    except NothingToBuildError as error:
        if len(error.below) != 1 or error.folder != folder:
            raise
        config = Project.load(folder / error.below[0]).config
        return replace(config, subdirectories=(PurePosixPath(error.below[0]),))
    found = (project.extension.path for project in (first, *others) if project.folder == folder)
    return replace(first.config, subdirectories=tuple(found))


def settings_change(folder: Path, config: Config, running_python: str) -> Change:
    """A project with no pyproject.toml doesn't get one, which would change how pip builds it."""
    own, pyproject = folder / OWN_FILE, folder / "pyproject.toml"
    if own.exists() or own.is_symlink():
        return Change(own, "kept")
    document = pyproject_in(folder)
    if "kernelship" in document.get("tool", {}):
        return Change(pyproject, "kept")
    lines = _lines(config, default_python(config.requires_python, running_python))
    if pyproject.is_file():
        before = pyproject.read_bytes()
        newline = "\r\n" if b"\r\n" in before else "\n"
        gap = [] if not before.strip() else [""] if before.endswith(b"\n") else ["", ""]
        addition = newline.join([*gap, "[tool.kernelship]", *lines, ""]).encode()
        # An inline `tool = {…}` can't be added to.
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads((before + addition).decode("utf-8-sig"))
            return Change(pyproject, "extended", addition)
    return Change(own, "created", "\n".join([*lines, ""]).encode())


def _lines(config: Config, python: str) -> list[str]:
    """A grid that builds as it stands: the two newest torch versions, each with its CUDA on PyPI."""
    releases = [release for release in torch_releases().values() if python in release.pythons][-2:]
    cudas = json.dumps(sorted({str(cuda) for release in releases for cuda in release.builds}))
    torches = json.dumps([str(release.version) for release in releases])
    each_python = "The oldest one builds the abi3 wheel." if config.abi3 else "So does each Python."
    keys = [
        (f"torch = {torches}", "Each gets its own wheels."),
        (f'python = ["{python}"]', each_python),
        (f"# cuda = {cudas}", 'Default: that of each torch on PyPI. "cpu" is one too.'),
        ('# arch-list = "8.0;9.0+PTX"', "Default: every GPU that the torch build supports."),
        ('# build-requires = ["cython"]', "What setup.py imports, besides torch and numpy."),
        ('# conda-packages = ["eigen"]', "Headers and libraries, from conda-forge."),
        ('# environment = { MY_FLAG = "1" }', "The build sees none of your own variables."),
        ('# test-command = "python {project}/check.py"', "Run with each wheel installed, without a GPU."),
    ]
    width = max(len(key) for key, _ in keys)
    if (folders := list(map(str, config.subdirectories))) not in ([], ["."]):
        value = json.dumps(folders if folders[1:] else folders[0], ensure_ascii=False)
        keys.insert(0, (f"subdirectory = {value}", "What is built."))
    return [
        "# `kernelship plan` shows the wheels that this describes, and `kernelship release` builds them.",
        *(f"{key:{width}}  # {comment}" for key, comment in keys),
    ]
