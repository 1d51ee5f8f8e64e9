"""Spares the preprocessor and the pruning the headers of operators that a file doesn't use.

torch has three or four headers for each of its 1,300 operators. They are over a third of the text.
"""

import re
from collections.abc import Iterable, Set
from itertools import accumulate, pairwise
from pathlib import Path

_LISTS = re.compile(r".*/ATen/(?:Functions|Operators|MethodOperators|NativeFunctions)\.h")
_OPERATOR = r"ATen/ops/(\w+?)(?:_ops|_native|_meta)?\.h"
_INCLUDE = re.compile(rf"^#include <{_OPERATOR}>$", re.M)
_FILE = re.compile(r'\n# \d+ "(.*)" [12]')
# The text between a line marker for one of them and the next marker.
_TEXT = re.compile(r'(/ATen/ops/\w+\.h".*+)((?:\n(?!\# \d).*+)++)')
_PREFIX = re.compile("^(?:__dispatch_+|__i|_+)")
_WRITTEN_BY_HAND = ("tensor", "from_blob")
# Those in `at::native` can have any name, and those in `at::meta` are all called `structured_...`.
_NEEDED_FOR_KIND = {"native": "native", "meta": "structured"}


class OperatorTexts:
    """A preprocessed file, in which the text of each operator's headers can be left out."""

    def __init__(self, text: str) -> None:
        self._parts = _TEXT.split(text)
        self._needs = [_needed_name(marker) for marker in self._parts[1::3]]

    def for_names(self, names: Set[str]) -> str:
        """With the operators whose headers can declare one of the names.

        All that is declared for `add` has a name that starts so: `add_`, `add_out`, `add_Tensor`.
        """
        starts = {"", *(start for name in names for start in _starts(name))}
        parts = self._parts.copy()
        parts[2::3] = [text * (name in starts) for text, name in zip(parts[2::3], self._needs, strict=True)]
        return "".join(parts)


def _needed_name(marker: str) -> str:
    name = marker.removeprefix("/ATen/ops/").partition(".")[0]
    if name in _WRITTEN_BY_HAND:
        return ""
    return _NEEDED_FOR_KIND.get(name.rpartition("_")[2], name.removesuffix("_ops").lstrip("_"))


def _starts(name: str) -> Iterable[str]:
    return accumulate(_PREFIX.sub("", name).split("_"), "{}_{}".format)


def write_short_lists(text: str, kept_files: Iterable[str], folder: Path) -> None:
    """Fill a folder that goes first in the include path. `text` was preprocessed with the real lists."""
    files, needed = _FILE.findall(text), set(map(_operator, kept_files))
    # The first to include a header of another kind stays, so that all others come in the same order.
    needed.update(
        _operator(file)
        for file, following in pairwise(files)
        if not (_operator(following) or _LISTS.fullmatch(following))
    )
    (folder / "ATen").mkdir()
    for file in filter(_LISTS.fullmatch, set(files)):
        listed = _INCLUDE.sub(lambda line: line[0] * (line[1] in needed), Path(file).read_text("latin-1"))
        (folder / "ATen" / Path(file).name).write_text(f'#line 1 "{file}"\n{listed}', "latin-1")


def _operator(file: str) -> str | None:
    match = re.search(_OPERATOR, file)
    return match and match[1]
