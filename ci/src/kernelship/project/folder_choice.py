"""Chooses the folders to build: those that the configuration names, or else those that are found."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from kernelship.project.build_scripts import files_like
from kernelship.project.config import Config
from kernelship.project.discovery import BUILD_FILES, ExtensionFolder, examine, extensions_among
from kernelship.project.source_files import source_files
from kernelship.system import terminal
from kernelship.system.errors import InputError
from kernelship.system.wording import listed, printable


class NothingToBuildError(InputError):
    def __init__(self, folder: Path, shown: object) -> None:
        found = (file for depth in ("*", "*/*", "*/*/*") for file in files_like(folder, f"{depth}/setup.py"))
        self.folder, self.below = folder, [file.parent.relative_to(folder).as_posix() for file in found]
        hint = f" There is one in {listed(self.below)}: name it as PROJECT, or as `subdirectory`."
        message = (
            f"{shown} has no pyproject.toml or setup.py, and no Makefile or CMakeLists.txt that builds a "
            "library, so there is nothing to build."
        )
        super().__init__(message + hint if self.below else message)


def choose_folders(
    folder: Path, config: Config, shown: str, *, sdist: bool, host_only: bool
) -> dict[ExtensionFolder, Path]:
    """Each with the place of its files. `shown` is the project's name in a message."""
    wanted = config.subdirectories or (PurePosixPath(),)
    files = {} if config.split else source_files(folder, sdist=sdist, fetch=False).files
    here = [examine(path, files) for path in wanted]
    # A configuration beside a build script is that script's.
    is_stated = bool(config.subdirectories or config.split or (config.written and all(here)))
    # Submodules are fetched this early only if they may hold what is to be built.
    if not (config.split or all(each and (each.cuda or is_stated) for each in here)):
        files = source_files(folder, sdist=sdist).files
    found = [] if is_stated else _worth_building(files, host_only=host_only)
    chosen = {}
    for path, extension in {each.path: each for each in found}.items() or dict.fromkeys(wanted).items():
        scripts = (files.get(str(path / name)) for name in BUILD_FILES)
        root = next((script.parent for script in scripts if script), folder / path)
        known = extension or examine(path, files)
        if not (known or (root / "setup.py").is_file() or (root / "pyproject.toml").is_file()):
            raise NothingToBuildError(folder / path, f"{shown}/{path}".removesuffix("/."))
        chosen[known or ExtensionFolder(path=path)] = root
    return chosen


def _worth_building(files: Mapping[str, Path], *, host_only: bool) -> list[ExtensionFolder]:
    found = extensions_among(files)
    chosen = found if host_only else [each for each in found if each.cuda] or found
    if others := [each.path for each in found if each not in chosen]:
        terminal.say(f"Left out, as no CUDA is compiled there: {printable(listed(others))}.", "yellow")
    scripts = {str(each.path / name) for each in chosen for name in BUILD_FILES}
    rest = extensions_among({name: file for name, file in files.items() if name not in scripts})
    within = (each for each in rest if any(outer.path in each.path.parents for outer in chosen))
    if inner := [each.path for each in within if each.cuda and not each.is_aside]:
        terminal.say(
            f"Left out, as within another extension's folder: {printable(listed(inner))}. "
            "To build such a folder too, list it in `subdirectory`.",
            "yellow",
        )
    return chosen
