"""Says when a file needs a declaration of a library's headers.

C++ finds declarations by name. So when kept code has a name anywhere, every declaration of that name is kept:
all overloads that could take its types, in every namespace that kept code names. Each lookup then finds what
it found before. What is reached without a name (an operator, a constructor, a virtual function, an
initializer) has a rule of its own.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from kernelship.compiler.fast.declarations import (
    Declaration,
    Shape,
    UnprunableError,
    identify,
    members_of,
    names_in,
)
from kernelship.compiler.fast.operands import Operands

# The compiler looks these up by itself: for a range, a structured binding, `typeid`, `<=>` and the like.
NAMED_BY_THE_LANGUAGE = """
    std begin end get tuple_size tuple_element type value initializer_list type_info align_val_t
    destroying_delete_t strong_ordering weak_ordering partial_ordering source_location __impl terminate
    coroutine_traits coroutine_handle promise_type get_return_object initial_suspend final_suspend return_void
    return_value yield_value unhandled_exception await_transform await_ready await_suspend await_resume
    from_address address
""".split()  # noqa: SIM905
CCCL = re.compile(r"/(?:thrust|cub|cuda/std|cuda/__\w+)/")
ON_DEVICE = re.compile(r"\(\((?:device|constant|managed)\b")
EMITTED_UNUSED = re.compile(r"\(\((?:__)?(?:global|used|constructor|destructor)(?:__)?\b|<<<")

_PYTHON = "Python.h"
_VIRTUAL = re.compile(r"\b(?:virtual|override|final)\b")
_EMITTED_IF_USED = re.compile(r"\b(?:(?:__)?inline(?:__)?|static|constexpr|consteval)\b")
# A head has a space in place of each string.
_ARGUMENTS = re.compile(r"\s+(?:,|$)|\s*[\d&]")
_MAY_BE_ARGUMENTS = re.compile(_ARGUMENTS.pattern + r"|\s*(?!void\b)[\w:.]+\s*(?:[,(]|$)")
# With -ffast-math, glibc's declaration of `expf` decides what `__builtin_expf` calls.
_CHANGES_A_BUILTIN = re.compile("simd|__asm__")
_INLINE_MEMBER = re.compile(r"(?:static\s+inline|inline\s+static)\b(?![^;={]*(?:\(|constexpr))")
_STATIC_OBJECT = re.compile(r"(?:static|const)\b[^*&(]*\(")
# Types that have no constructor to run. Their tables would bring in all of pybind11 and of TorchScript.
_TABLE = re.compile(r"(?:static|const)\s+(?:PyMethodDef|PyType_Slot|PyType_Spec|std::array<at::Tag,)\s")
_INSTANTIATION = re.compile(r"template\s+(?:class|struct)\s+(?:\w*::)*(\w+)")
_BY_NAME = (Shape.FUNCTION, Shape.FRIEND, Shape.ALIAS, Shape.CLASS, Shape.SPECIALIZATION)


@dataclass(slots=True)
class Rule:
    """Keep the declaration once kept code has all of these names."""

    names: Sequence[str]
    declaration: Declaration | None = None
    brings: Iterable[str] = ()
    """The names that this adds, besides those in the declaration."""
    then: "Callable[[], Iterable[Rule]] | None" = None
    """Makes the rules that follow. That takes time, and most are never needed."""


class Rules:
    """Makes the rules for declarations at namespace scope."""

    def __init__(self) -> None:
        self._operands = Operands()
        self._classes: set[str] = set()
        self._first_overloads: dict[tuple[str, ...], str] = {}
        self._python_names = {"PyObject"}  # torch declares it by itself.

    def learn(self, declaration: Declaration, scope: Sequence[str]) -> None:
        """Call this for all of the libraries' declarations, before any rule is made."""
        identify(declaration)
        self._operands.learn(declaration, scope)
        if declaration.shape is Shape.CLASS:
            self._classes.add(declaration.name)

    def for_project(self, declaration: Declaration, scope: Sequence[str]) -> Iterator[Rule]:
        if (match := _INSTANTIATION.match(declaration.head)) and match[1] in self._classes:
            raise UnprunableError(f"other files may use any member of {match[1]}")
        yield Rule([], declaration, [*scope, *map(_opened, scope)])

    def for_python(self, declaration: Declaration, scope: Sequence[str]) -> Iterator[Rule]:
        """Python's headers stay or go as a whole."""
        yield Rule([_PYTHON], declaration, scope)
        for name in names_in(declaration.source) - self._python_names:
            if name.startswith(("Py", "_Py")):
                self._python_names.add(name)
                yield Rule([name], brings=[_PYTHON])

    def for_library(self, declaration: Declaration, scope: Sequence[str]) -> Iterator[Rule]:
        if declaration.shape is Shape.ASSERTION:
            return
        if _acts_unnamed(declaration):
            yield Rule([], declaration, scope)
            return
        name = "" if declaration.shape is Shape.IMPLICIT else declaration.name
        if declaration.owner:
            yield Rule([name, *self._operands.of_owner(declaration), *scope], declaration, scope)
        elif declaration.shape in (Shape.FUNCTION, Shape.IMPLICIT):
            yield Rule([name, *scope], then=partial(self._for_overload, declaration, scope))
            # The first overload stays whatever it takes, to hide those of other namespaces. An operator does
            # so only for a project that has code in its namespace.
            first = self._first_overloads.setdefault((*scope, declaration.name), declaration.head)
            if scope and declaration.head == first:
                yield Rule([name, *scope] if name else list(map(_opened, scope)), declaration, scope)
        else:
            for each in declaration.other_names or [name]:
                yield Rule([each, *scope], declaration, scope)

    def _for_overload(self, function: Declaration, scope: Sequence[str]) -> Iterator[Rule]:
        yield Rule(self._operands.of_overload(function), function, scope)


def for_members(cls: Declaration) -> Iterator[Rule]:
    """What has a part in the layout of a class or in its virtual table always stays."""
    for member in members_of(cls):
        by_name = member.shape in _BY_NAME and not _VIRTUAL.search(member.head)
        qualifier = member.owner if member.shape is Shape.FRIEND else ""
        yield Rule([member.name, qualifier] if by_name else [], member)


def _opened(namespace: str) -> str:
    """A name that only a project with code in this namespace has."""
    return f"namespace {namespace}"


def _acts_unnamed(declaration: Declaration) -> bool:
    """Whether it reaches the object file, or runs as the library loads, even if no code names it."""
    if declaration.is_templated:
        return False
    if EMITTED_UNUSED.search(declaration.text, declaration.start, declaration.end):
        return True
    if declaration.shape in (Shape.FUNCTION, Shape.IMPLICIT):
        if declaration.has_body:
            return not _EMITTED_IF_USED.search(declaration.head)
        if "/bits/math" in declaration.file:
            return bool(_CHANGES_A_BUILTIN.search(declaration.source))
        # `static Registration name(argument);` has the shape of a function.
        is_static = _STATIC_OBJECT.match(declaration.head)
        return bool((_MAY_BE_ARGUMENTS if is_static else _ARGUMENTS).match(declaration.parameters))
    if declaration.shape is not Shape.VARIABLE:
        return bool(_INLINE_MEMBER.search(declaration.text, declaration.body, declaration.end))
    if CCCL.search(declaration.file):
        return True  # A constant of the host's is a variable of the device's, and nvcc's stub registers it.
    if _TABLE.match(declaration.head):
        return False
    is_defined = "=" in declaration.head or "extern" not in declaration.head.split()
    return bool(ON_DEVICE.search(declaration.source)) or (is_defined and "constexpr" not in declaration.head)
