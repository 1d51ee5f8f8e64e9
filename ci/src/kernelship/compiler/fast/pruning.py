"""Rewrites a preprocessed file without what it cannot reach. What stays keeps its file, line and column."""

import os
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from kernelship.compiler.fast.bodies import Pass, Trap
from kernelship.compiler.fast.declarations import Declaration, Shape, end_of_next, split
from kernelship.compiler.fast.operators import OperatorTexts
from kernelship.compiler.fast.reach import Reach
from kernelship.compiler.fast.rules import Rule, Rules
from kernelship.compiler.fast.seldom import SIGNS_OF_CALLS, SIGNS_OF_TYPES, SeldomTypes, is_binding
from kernelship.compiler.inputs import real_path

_MARKER = re.compile(r'\n# (\d+) "(.*)"(?: [12])?(.*)\n')
_NESTING = re.compile(r'(\n# \d+ ".*") [12]')
# The others belong to the statement or declaration after them.
_LASTING_PRAGMA = re.compile(r"#pragma (?!omp|(?:GCC )?unroll|GCC ivdep|nv_exec_check|hd_warning).*")
# Left of code that is gone. Those of Python's headers would keep two Pythons from sharing an object.
_IDLE_PRAGMAS = re.compile(
    r"\n#pragma GCC diagnostic push\n(?:\n#pragma GCC diagnostic ignored .*\n)*"
    r"\n#pragma GCC diagnostic pop\n(?=\n#)"
)
_CUDA_RUNTIME = re.compile(r'"<command-line>"(?: 2)?\n# 1 "[^"\n]*/cuda_runtime\.h"')
_EMPTY_BODY = f"{{ {Trap.BODY.statement} for (;;); }}"

_Path = tuple[str, ...]


class _Place(NamedTuple):
    file: str
    flags: str
    line: int
    column: int

    def after(self, text: str, start: int, end: int) -> "_Place":
        """The place of `end`, if this is that of `start`."""
        file, flags, line, column = self
        last = text.rfind("\n# ", start, end)
        if last >= 0 and (marker := _MARKER.match(text, last)):
            file, flags, line, column, start = marker[2], marker[3], int(marker[1]), 0, marker.end()
        if lines := text.count("\n", start, end):
            column, start = 0, text.rfind("\n", start, end) + 1
        return _Place(file, flags, line + lines, column + end - start)


_Maker = Callable[[Declaration, _Path], Iterable[Rule]]


@dataclass(slots=True, eq=False)
class _Piece:
    """One declaration at the top level, which is usually a namespace."""

    start: _Place
    end: _Place
    declaration: Declaration
    unruled: list[tuple[_Maker, Declaration, _Path]] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)


class Pruner:
    """Give it every pass over one file. What the passes have in common is read only once."""

    def __init__(self, library_folders: Iterable[str], python_folder: str) -> None:
        self._libraries = tuple(os.path.realpath(folder) + os.sep for folder in library_folders)
        self._python = os.path.realpath(python_folder) + os.sep
        self._rules = Rules()
        self._pieces: dict[_Place, list[_Piece]] = {}
        # The project's code can show that a pass is too short for it.
        self._instead: dict[Pass, Pass] = {}
        self._seldom = SeldomTypes()
        self._passes = {purpose: (Reach(purpose, self._seldom), set[_Piece]()) for purpose in Pass}

    def kept_files(self, text: str, purpose: Pass) -> set[str]:
        """The headers of which the pass keeps something."""
        return {declaration.file for declaration in self._follow(text, purpose)[2].kept}

    def prune(self, text: str, purpose: Pass) -> str:
        text, pieces, reach = self._follow(text, purpose)
        ends = [0, *accumulate(len(piece.declaration.text) for piece in pieces)]
        # The code that nvcc generates may use all of cuda_runtime.h. The first line names the source file.
        runtime = _CUDA_RUNTIME.search(text)
        whole = bisect(ends, text.index('"<command-line>" 2', runtime.end()) if runtime else 0) - 1
        output, opened = [text[: ends[whole] or text.index("\n")]], set[_Path]()
        for piece in pieces[whole:]:
            output += _placed(piece, _parts(piece.declaration, reach, (), opened))
        # The compiler would refuse markers that enter and leave files which are no longer there.
        return _IDLE_PRAGMAS.sub("", _NESTING.sub(r"\1", "".join([*output, text[ends[-1] :]])))

    def _follow(self, whole: str, purpose: Pass) -> tuple[str, list[_Piece], Reach]:
        """Reads the headers of more operators, until kept code names no further one."""
        operators, read = OperatorTexts(whole), ""
        while (text := operators.for_names(self._pass(purpose)[0].names)) != read:
            read, pieces = text, list(self._read(text))
            for piece in pieces:
                piece.rules += (rule for make, each, scope in piece.unruled for rule in make(each, scope))
                piece.unruled.clear()
            reach, added = self._pass(purpose)
            reach.add(rule for piece in pieces if piece not in added for rule in piece.rules)
            added.update(pieces)
        return text, pieces, reach

    def _pass(self, purpose: Pass) -> tuple[Reach, set[_Piece]]:
        return self._passes[self._instead.get(purpose, purpose)]

    def _read(self, text: str) -> Iterator[_Piece]:
        at, place = 0, _Place("", "", 0, 0)
        while True:
            known = self._pieces.setdefault(place, [])
            piece = next((each for each in known if text.startswith(each.declaration.text, at)), None)
            if not piece:
                if not (end := end_of_next(text, at)):
                    return
                piece = _Piece(place, place.after(text, at, end), split(text[at:end])[0])
                self._sort(piece, [piece.declaration], place, 0, ())
                known.append(piece)
            yield piece
            at, place = at + len(piece.declaration.text), piece.end

    def _sort(
        self, piece: _Piece, found: Sequence[Declaration], place: _Place, at: int, scope: _Path
    ) -> None:
        for each in found:
            place, at = place.after(each.text, at, each.body), each.body
            file = real_path(place.file)
            if each.members is not None:
                if each.head.startswith("inline"):
                    piece.rules.append(Rule([], brings=[each.name]))
                self._sort(piece, each.members, place, at, (*scope, *each.name.split("::")))
            elif file.startswith(self._python):
                piece.unruled.append((self._rules.for_python, each, scope))
            elif file.startswith(self._libraries) and not file.endswith(".cuh"):
                each.file = file
                self._rules.learn(each, scope)
                self._seldom.learn(each)
                piece.unruled.append((self._rules.for_library, each, scope))
            else:
                self._learn_project(each)
                piece.unruled.append((self._rules.for_project, each, scope))

    def _learn_project(self, declaration: Declaration) -> None:
        if SIGNS_OF_CALLS.search(declaration.source):
            self._instead[Pass.SHORT_HOST] = Pass.HOST
        if is_binding(declaration):
            declaration.shape = Shape.BINDING
        elif SIGNS_OF_TYPES.search(declaration.source):
            self._instead[Pass.BARE_DEVICE] = Pass.SHORT_DEVICE


def _parts(declaration: Declaration, reach: Reach, path: _Path, opened: set[_Path]) -> list[range | str]:
    """What to write for it: stretches of its text, and new text."""
    start, body, end = declaration.start, declaration.body, declaration.end
    kept, members = declaration in reach.kept, declaration.members
    if members is not None and (kept or declaration.shape is Shape.NAMESPACE):
        path = (*path, declaration.head.strip())
        inner = [part for member in members for part in _parts(member, reach, path, opened)]
        # A namespace is declared once even if it is empty, since code may name it.
        if kept or path not in opened or any(isinstance(part, range) for part in inner):
            opened.add(path)
            return [range(start, body + 1), *inner, range(members[-1].end if members else body + 1, end)]
    elif declaration in reach.emptied:
        return [range(start, body), _EMPTY_BODY, *_pragmas(declaration.text, body, end)]
    elif kept:
        return [range(start, end)]
    return [*_pragmas(declaration.text, start, end)]


def _pragmas(text: str, start: int, end: int) -> list[str]:
    if text.find("#pragma", start, end) < 0:
        return []
    return [f"\n{pragma}\n" for pragma in _LASTING_PRAGMA.findall(text, start, end)]


def _placed(piece: _Piece, parts: Iterable[range | str]) -> Iterator[str]:
    text, place, at, follows = piece.declaration.text, piece.start, 0, False
    for part in parts:
        if isinstance(part, str):
            follows = False
            yield part
            continue
        place = place.after(text, at, part.start)
        if follows and text.find("\n", at, part.start) < 0:
            yield " " * (part.start - at)
        else:
            yield f'\n# {place.line} "{place.file}"{place.flags}\n{" " * place.column}'
        yield text[part.start : part.stop]
        place, at, follows = place.after(text, part.start, part.stop), part.stop, True
