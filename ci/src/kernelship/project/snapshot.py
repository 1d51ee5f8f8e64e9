"""A copy of the project's source to build from, so that the user's tree is never written to."""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelship.project import build_scripts
from kernelship.project.data_sets import LARGEST_SOURCE
from kernelship.project.git import git
from kernelship.project.history import History
from kernelship.project.patches import apply_patch
from kernelship.project.source_files import source_files
from kernelship.system import terminal
from kernelship.system.errors import InputError
from kernelship.system.files import copy_tree, digest, file_digest
from kernelship.system.wording import byte_size, listed, printable


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    folder: Path
    digest: str
    commit: str | None
    dirty: bool
    history: History | None = None
    """Only where the build asks git."""

    @property
    def history_key(self) -> object:
        return [self.history.description, self.history.dirty] if self.history else None

    def copy_to(self, top: Path) -> Path:
        """A copy that a build may write to. It lies below `top` if the project does in its repository."""
        if self.history:
            self.history.lend(top)
        copy = top / self.history.prefix if self.history else top
        return copy_tree(self.folder, copy, dirs_exist_ok=True)


def take_snapshot(
    project: Path,
    destination: Path,
    leave_out: Iterable[Path],
    *,
    sdist: bool = False,
    subdirectories: Sequence[str] = (".",),
    patches: Sequence[Path] = (),
    settings: object = None,
) -> Snapshot:
    """Copy the source, and apply `patches` to the copy. `subdirectories` are the folders that will be built.

    `settings` counts as part of the source, for a configuration that may lie outside it.
    """
    source = source_files(project, leave_out, sdist=sdist)
    if source.data_sets:
        terminal.say(f"Left out of the copy, as data: {printable(listed(source.data_sets))}", "yellow")
    _check_size(project, source.files)
    destination.mkdir()
    for name, file in source.files.items():
        copy = destination / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        copy.chmod(0o755 if _is_executable(file) else 0o644)
    for patch in patches:
        apply_patch(patch, destination, subdirectories)
    contents = {
        file.relative_to(destination).as_posix(): (file_digest(file), _is_executable(file))
        for file in destination.rglob("*")
        if file.is_file()
    }
    commit = git(project, "rev-parse", "--verify", "HEAD").strip() if source.in_git else ""
    edited = bool(commit and git(project, "diff", "--name-only", "HEAD", "."))
    asks_git = commit and any(
        any(build_scripts.find_lines(destination / folder, build_scripts.USES_GIT))
        for folder in subdirectories
    )
    return Snapshot(
        folder=destination,
        digest=digest([contents, settings] if settings else contents),
        commit=commit or None,
        dirty=edited or (bool(commit) and source.has_untracked),
        history=History.of(project, commit, edited) if asks_git else None,
    )


def _is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & 0o100)


def _check_size(project: Path, files: Mapping[str, Path]) -> None:
    """The source is copied for every cell."""
    tops = Counter[str]()
    for name, file in files.items():
        tops[name.partition("/")[0]] += file.stat().st_size
    if tops.total() > LARGEST_SOURCE:
        raise InputError(
            f"the source is over {byte_size(LARGEST_SOURCE)}, most of it in "
            f"{project / tops.most_common(1)[0][0]}. "
            "Move that out of the project, or in a git repository, ignore it."
        )
