"""Which files of a checkout are its source."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from posixpath import join

from kernelship.project.data_sets import data_sets, unless_data_set
from kernelship.project.git import git
from kernelship.project.submodules import missing_submodules
from kernelship.system.errors import InputError
from kernelship.system.wording import printable

_DEEPEST = 64
_CLUTTER = {".git", ".hg", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_CLUTTER |= {"nohup.out", ".DS_Store"}
# A folder that holds one of these was made by a tool.
_GENERATED = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt")
_OUTPUT = {"build", "dist", "wheelhouse"}
# What an earlier build left, at any depth and even if it was committed: setuptools would pack it as it is,
# and make would take a copied object file for a new one.
_STALE = re.compile(
    r"(?:^|/)(?:build/(?:lib|(?:lib|temp|bdist|scripts)[.-][^/]+)|_skbuild)/"
    r"|\.(?:cpython-[^/]+|abi3)\.so$|\.o$"
)


@dataclass(frozen=True, kw_only=True)
class SourceFiles:
    files: dict[str, Path]
    """Where each lies, by its path in the project. Those of a fetched submodule lie in the cache."""
    data_sets: list[str]
    in_git: bool
    has_untracked: bool


def source_files(
    project: Path, leave_out: Iterable[Path] = (), *, sdist: bool = False, fetch: bool = True
) -> SourceFiles:
    """What git tracks or would track; without git, everything but build output and environments.

    With `fetch`, the submodules that aren't checked out are fetched, and count too.
    """
    project = project.resolve()
    tree = _Tree(project, {path.resolve() for path in leave_out})
    tracked = (
        [] if sdist else [name for named in _git_files(project, "--cached") for name in tree.expand(named)]
    )
    if sdist:
        others = [name for file in project.rglob("*") for name in tree.of_sdist(file)]
    elif tracked:
        untracked = filter(tree.is_source, _git_files(project, "--others", "--exclude-standard"))
        others = [name for named in untracked for name in tree.expand(named)]
    else:
        others = list(tree.walk(""))
    data = {} if sdist else data_sets(project, tracked + others)
    left_out = {name for names in data.values() for name in names}
    others = [name for name in others if name not in left_out and not _takes_our_output(project / name)]
    files = {name: project / name for name in tracked + others if name not in left_out}
    for path, folder in (missing_submodules(project) if fetch and not sdist else {}).items():
        names = list(_Tree(folder, set()).walk(""))
        in_data = {name for names in data_sets(folder, names).values() for name in names}
        files |= {f"{path.as_posix()}/{name}": folder / name for name in names if name not in in_data}
    return SourceFiles(
        files={name: file for name, file in sorted(files.items()) if not _STALE.search(name)},
        data_sets=sorted({*data, *tree.linked_data}),
        in_git=bool(tracked),
        has_untracked=bool(others),
    )


def _git_files(project: Path, *which: str) -> list[str]:
    return [name.rstrip("/") for name in git(project, "ls-files", "-z", *which).split("\0") if name]


class _Tree:
    """Paths are strings from the project's top, since a data set may bring a million of them."""

    def __init__(self, project: Path, skipped: set[Path]) -> None:
        self._project, self._skipped = project, skipped
        self.linked_data: list[str] = []
        """The links to data sets elsewhere that were met, and not followed to the end."""
        self._is_output = functools.cache(self._is_output_folder)

    def expand(self, name: str) -> Iterator[str]:
        """A submodule or a link to a folder becomes its files. A file that was deleted becomes none."""
        if os.path.isfile(path := f"{self._project}/{name}"):  # noqa: PTH113
            yield name
        elif Path(path).is_dir():
            yield from self._folder(name)

    def of_sdist(self, file: Path) -> Iterable[str]:
        name = file.relative_to(self._project).as_posix()
        return self.expand(name) if file.is_file() or file.is_symlink() else ()

    def walk(self, folder: str) -> Iterator[str]:
        if folder.count("/") >= _DEEPEST:
            top = printable(str(self._project / folder.partition("/")[0]))
            raise InputError(f"{top} has folders more than {_DEEPEST} deep. Move it out of the project.")
        here = (self._project / folder).resolve()
        if any(here == (self._project / parent).resolve() for parent in Path(folder).parents):
            return  # a link back to a folder above
        for entry in os.scandir(here):
            name = join(folder, entry.name)
            if entry.is_file() and not _is_clutter(name):
                yield name
            elif entry.is_dir() and not self._is_output(name):
                yield from self._folder(name)

    def _folder(self, name: str) -> Iterable[str]:
        if not self._leads_out(name):
            return self.walk(name)
        if (files := unless_data_set(self.walk(name))) is None:
            self.linked_data.append(f"{name}/")
        return files or ()

    def _leads_out(self, name: str) -> bool:
        path = self._project / name
        return path.is_symlink() and not path.resolve().is_relative_to(self._project)

    def is_source(self, name: str) -> bool:
        """Of a file that git doesn't track. A link to a folder elsewhere is someone's data or results."""
        is_folder = os.path.isdir(f"{self._project}/{name}")  # noqa: PTH112
        if is_folder and (self._leads_out(name) or self._is_output(name)):
            return False
        return not (_is_clutter(name) or any(map(self._is_output, accumulate(name.split("/")[:-1], join))))

    def _is_output_folder(self, name: str) -> bool:
        path = self._project / name
        return (
            _is_clutter(name)
            or name in _OUTPUT
            or path.resolve() in self._skipped
            or any((path / marker).exists() for marker in _GENERATED)
            or ((path / "release.json").is_file() and (path / "simple").is_dir())
        )


def _is_clutter(name: str) -> bool:
    return name.rpartition("/")[2] in _CLUTTER or name.endswith((".egg-info", ".log"))


def _takes_our_output(path: Path) -> bool:
    """As in `kernelship release --json > result.json`, which must not count as an edit."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False
