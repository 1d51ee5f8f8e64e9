"""Every file that a compilation could read.

A compiler's own dependency list comes from one pass of the preprocessor, and so misses what only some
architectures include. This follows every `#include`, whatever condition it is under, into every folder where
it could be found: too many files at worst, and never too few.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_CONTINUATION = re.compile(rb"\\\r?\n")
_GAP = rb"(?:[ \t]|/\*.*?\*/)*"
_HEADER = _GAP + rb'(?:"([^"\n]+)"|<([^>\n]+)>|(\w+))'
# Each starts with fixed text, which is many times faster to search for.
_INCLUDE = re.compile(rb"#" + _GAP + rb"(?:include_next|include|import)\b" + _HEADER)
_HAS_INCLUDE = re.compile(rb"__has_include\s*\(" + _HEADER)
_BEFORE_A_DIRECTIVE = (b"\n", b"*/", b"\xef\xbb\xbf")
_OF_PYTHON = re.compile(rb"(?:^#[ \t]*define[ \t]+|\b(?=_?Py[A-Z_]))(\w+)", re.M)
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def possible_inputs(
    arguments: Sequence[str], fixed_folders: Iterable[str], installed_folders: Iterable[str] = ()
) -> list[Path] | None:
    """None if they can't be known, because a macro names a header outside `installed_folders`.

    Files in `fixed_folders` are left out.
    """
    fixed, installed = (
        tuple(os.path.realpath(folder) + os.sep for folder in each)
        for each in (fixed_folders, installed_folders)
    )
    named = [path for word in arguments for path in _paths_in(word)]
    named += [
        Path(part) for name in _SEARCH_VARIABLES for part in os.environ.get(name, "").split(":") if part
    ]
    folders = [str(path) for path in named if os.path.isdir(path)]  # noqa: PTH112
    # `-include name` is looked for as any header is.
    waiting = list(
        map(str, named + [Path(folder, path) for folder in folders for path in named if path.suffix])
    )
    found: dict[str, str] = {}
    searched, tried = set(), set()
    while waiting:
        if (path := waiting.pop()) in tried:
            continue
        tried.add(path)
        if not os.path.isfile(path) or (real := real_path(path)) in found or real.startswith(fixed):  # noqa: PTH113
            continue
        found[real] = path
        for quoted, bracketed, macro in _includes(Path(path)):
            if macro and not real.startswith(installed):
                return None
            name = os.fsdecode(quoted or bracketed)
            beside = (os.path.dirname(path), *(() if name in searched else folders))  # noqa: PTH120
            waiting += (os.path.join(folder, name) for folder in beside)  # noqa: PTH118
            searched.add(name)
    return [Path(path) for path in sorted(found.values())]


real_folder = functools.cache(os.path.realpath)


@functools.cache
def real_path(file: str) -> str:
    """As `os.path.realpath`, which is slow for thousands of files in a few folders."""
    folder, name = os.path.split(file)
    return os.path.realpath(file) if os.path.islink(file) else f"{real_folder(folder)}/{name}"  # noqa: PTH114


def _includes(file: Path) -> Iterator[tuple[bytes, ...]]:
    """The name in quotes, in brackets or as a macro."""
    text = b"\n" + _CONTINUATION.sub(b"", file.read_bytes())
    for match in _INCLUDE.finditer(text):
        before = text[text.rindex(b"\n", 0, match.start()) : match.start()]
        if before.rstrip(b" \t").endswith(_BEFORE_A_DIRECTIVE):
            yield match.groups(b"")
    yield from _HAS_INCLUDE.findall(text)


def uses_python(files: Iterable[Path], python_headers: Iterable[Path]) -> bool:
    """Whether the files name one of Python's types, functions or macros, under whatever condition."""
    names = {name for header in python_headers for name in _OF_PYTHON.findall(header.read_bytes())}
    return any(not names.isdisjoint(re.findall(rb"\w+", file.read_bytes())) for file in files)


def _paths_in(word: str) -> list[Path]:
    """Whatever in an argument could name a file or a folder, also in flags meant for the host compiler."""
    parts = {word, word.partition("=")[2], *re.split(r"[,=\s\"']+", word)}
    return [
        Path(name) for part in sorted(parts) if (name := re.sub(r"^-(I|isystem|iquote|include)", "", part))
    ]
