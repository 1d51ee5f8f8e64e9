"""Tells the data sets and checkpoints in a checkout from its source, which is copied for every cell."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

LARGEST_SOURCE = 2 * 10**9
_SMALLEST_DATA_SET = 100 * 10**6
_MOST_LINKED_FILES = 10_000
_CODE = re.compile(
    r"\.(?:py[xi]?|px[di]|c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inl|inc|in|ptx|cubin|fatbin|a|so[.\d]*|cmake|mk|sh"
    r"|toml|cfg)$|(?:^|/)(?:CMakeLists\.txt|(?:GNUm|M|m)akefile|README[^/]*|LICEN[CS]E[^/]*)$"
)


def data_sets(project: Path, names: Sequence[str]) -> dict[str, list[str]]:
    """The files to leave out, under a name for each set, such as `data/coco/` or `weights/*.pth`.

    A set is a folder with no code in it, or the files of one type that lie beside code. One within a Python
    package may be meant for the wheel, so it stays unless it is too large to copy.
    """
    code = {name for name in names if _CODE.search(name)}
    with_code = {folder for name in code for folder in _folders(name)}
    packages = tuple(name.removesuffix("__init__.py") for name in code if name.endswith("/__init__.py"))
    groups = defaultdict(list)
    for name in names:
        if name not in code:
            folder = next((folder for folder in _folders(name) if folder not in with_code), None)
            groups[folder or re.sub(r"[^/]*?(\.\w+)?$", r"*\1", name, count=1)].append(name)
    return {
        group: files
        for group, files in groups.items()
        if _exceeds(project, files, LARGEST_SOURCE // 2 if group.startswith(packages) else _SMALLEST_DATA_SET)
    }


def unless_data_set(names: Iterable[str]) -> list[str] | None:
    """The files of a linked folder, or None as soon as they prove to be data. Listing all may take hours."""
    files, others = [], 0
    try:
        for name in names:
            files.append(name)
            others += not _CODE.search(name)
            if others > _MOST_LINKED_FILES:
                return None
    except PermissionError:
        return None  # A cluster's shared folder, of which a part is someone else's.
    return files


def _folders(name: str) -> Iterable[str]:
    """`a/` and `a/b/`, for `a/b/c`."""
    return (name[: slash.end()] for slash in re.finditer("/", name))


def _exceeds(project: Path, names: Iterable[str], limit: int) -> bool:
    for name in names:
        with suppress(OSError):
            limit -= (project / name).stat().st_size
        if limit < 0:
            return True
    return False
