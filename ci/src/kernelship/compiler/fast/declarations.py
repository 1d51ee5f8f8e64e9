"""Splits preprocessed C++ into declarations, and finds the name by which each one is looked up.

This is no parser. It knows the common shapes, and anything else is `Shape.UNKNOWN`, which is always kept.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kernelship.compiler.fast.brackets import (
    ANGLES,
    FEW_PARENTHESES,
    OPAQUE,
    PARENTHESES,
    TEMPLATE_HEAD,
    nested,
)

_HEAD = re.compile(rf"""(?:\s++|\#\ .*+)*+((?:[^{{}};("'\#]++|{PARENTHESES}|{OPAQUE})*+)""")
# With what shows that the declaration goes on, as in `a{1}, b{2} {}` and `try {} catch`.
_BLOCK = re.compile(nested("{}", 40) + r"(?P<more>(?=(?:\s++|\#.*+)*+(?:[-;,{(.<>=+*/%^!|&?]|catch\b)))?")
_NOISE = re.compile(
    rf"(?=[_a\[\"#])(?:\b(?:__attribute|__asm|asm|alignas)(?:__)?\s*{PARENTHESES}"
    rf"|\[\[(?s:.*?)\]\]|__extension__|{OPAQUE})"
)
_PREFIX = re.compile(rf"\s*(?:{TEMPLATE_HEAD})*")
_REQUIRES_EXPRESSION = re.compile(rf"(?:requires|&&|\|\|)\s*requires\s*(?:{FEW_PARENTHESES}\s*)?$")
_LABEL = re.compile(r"(?:public|private|protected)\s*:")
_NAMESPACE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b([\w\s:]*)|extern\s*)")
_CLASS = re.compile(
    r"(?:extern\s+template\s+)?(?:class|struct|union)\s+(?:(?P<owner>\w+)\s*::\s*)*(?P<name>\w+)\s*"
    rf"(?P<arguments>{ANGLES})?\s*(?:final\s*)?(?::(?!:)|$)"
)
_TYPE = re.compile(rf"(?:typedef|class|struct|union|enum)\b(?:[^(]*|(?:[^(<]++|{ANGLES})*+)$")
_FIRST_ARGUMENT = re.compile(rf"<\s*(?:const\s+)?((?:\w*::)*\w+)\s*(?:{ANGLES}\s*)?[>,*&]")
_ALIAS = re.compile(r"(?:using|namespace)\s+(\w+)\s*=")
_USING = re.compile(r"using\s+(?!namespace\b)[\w\s:]*::\s*(\w+)\s*$")
_SCOPED_ENUMERATION = re.compile(r"enum\s+(?:class|struct)\s+(\w+)\s*(?::[\w\s:]+)?$")
_C_TYPE = re.compile(r"typedef\s+(?:struct|union|enum)\b|enum\b[\w\s]*$")
_FRIEND = re.compile(r"friend\s+(?:class|struct)\s+(?:\w*::)*?(?:(\w+)::)?(\w+)\s*$")
_OPERATOR = re.compile(r"operator\b\s*(?:\(\s*\)\s*)?[^(]*(?=\()")
# With what can follow them in a function, and not in `int (max)()` or `int (*table)[4]`.
_PARAMETERS = re.compile(
    rf"(?!\(\s*[*&]\s*\w*\)\s*=){FEW_PARENTHESES}"
    r"(?=\s*(?:$|[&=:]|->|(?:const|volatile|noexcept|throw|override|final|requires|try)\b))"
)
_TYPEDEF = re.compile(rf"typedef\b(?:[^(<,]|{ANGLES})*?(?:\b(\w+)\s*$|\(\s*\*\s*(\w+)\s*\)\s*\()")
_BEFORE_PARAMETERS = re.compile(
    rf"(?:(?:_*(?:decltype|typeof|underlying_type)_*|explicit)\s*{FEW_PARENTHESES}"
    rf"|(?!operator\b)\w++|[^(<=\w]++|{ANGLES})*+"
)
_DECLARATOR = re.compile(r"(?:\b(\w++)\s*+::\s*+)?(~?\b\w++|(?<=::))$")
_BOUNDS = re.compile(r"\[[^\[\]]*\]")
# Several declarators, a bound or a bit field with a call in it, or what is left of a template's head.
_NOT_ONE_NAME = re.compile(r"[,\[|]|(?<!:):(?!:)|\brequires\b")
_WITHOUT_ANGLES = re.compile(ANGLES)
_NAMES = re.compile(rf"([A-Za-z_$][\w$]*+)|{OPAQUE}")
# torch calls pybind11's namespace `py`, which is also a common name for a variable.
_PYBIND11 = "py::"
_USES_PYBIND11 = re.compile(r"\bpy(?:\s|#.*+)*+::|\bnamespace\b[^;{]*\bpy\s*;")


class UnprunableError(Exception):
    """The text has to be compiled whole."""


class Shape(Enum):
    NAMESPACE = auto()
    CLASS = auto()
    SPECIALIZATION = auto()
    ENUMERATION = auto()
    """One whose enumerators need its name."""
    ALIAS = auto()
    USING = auto()
    FUNCTION = auto()
    IMPLICIT = auto()
    """A function that is called without its name: an operator, a constructor or a destructor."""
    VARIABLE = auto()
    FRIEND = auto()
    """A class that another one names as its friend."""
    ASSERTION = auto()
    BINDING = auto()
    """The project's code that gives its functions to Python or to the dispatcher, and makes no kernel."""
    UNKNOWN = auto()


@dataclass(slots=True, eq=False)
class Declaration:
    text: str
    """All of the text in which the offsets below count."""
    start: int
    body: int
    """Where its last opening brace is, or else its semicolon."""
    end: int
    head: str
    """What comes before the first brace, without attributes and strings."""
    members: "list[Declaration] | None" = None
    shape: Shape = Shape.UNKNOWN
    name: str = ""
    owner: str = ""
    """The class of a member that is defined outside it, or a specialization's first argument."""
    other_names: Sequence[str] = ()
    """All that it may declare, where that is several: a C structure's two names, or enumerators."""
    template: str = ""
    """The `template <...>` at its start."""
    is_templated: bool = False
    """Whether it is a template, or a member of one."""
    parameters: str = ""
    file: str = ""
    """The header that it is in, if that is a library's."""

    @property
    def source(self) -> str:
        return self.text[self.start : self.end]

    @property
    def has_body(self) -> bool:
        return self.text[self.body] == "{"


def names_in(text: str) -> set[str]:
    names = set(_NAMES.findall(text))
    return names | {_PYBIND11} if "py" in names and _USES_PYBIND11.search(text) else names


def end_of_next(text: str, at: int) -> int | None:
    """None at the end of the text."""
    head = _HEAD.match(text, at)
    assert head
    if head.end() == len(text):
        return None
    return _finish(text, head.end(), _NOISE.sub(" ", head[1]))[1]


def split(text: str, at: int = 0) -> list[Declaration]:
    """The declarations from `at` to the closing brace. Namespaces get their members, and classes don't."""
    found = []
    while (match := _HEAD.match(text, at)) and text[match.end() : match.end() + 1] not in ("", "}"):
        if label := _LABEL.match(match[1]):
            at = match.start(1) + label.end()
            found.append(Declaration(text, match.start(1), at - 1, at, ""))
            continue
        head = _NOISE.sub(" ", match[1]).lstrip()
        body, at = _finish(text, match.end(), head)
        found.append(declaration := Declaration(text, match.start(1), body, at, head))
        if declaration.has_body and (namespace := _NAMESPACE.fullmatch(head)):
            declaration.shape, declaration.name = Shape.NAMESPACE, "".join((namespace[1] or "").split())
            declaration.members = split(text, body + 1)
    return found


def members_of(declaration: Declaration) -> list[Declaration]:
    """Those of a class are split off only when they are first asked for."""
    is_class = declaration.shape in (Shape.CLASS, Shape.SPECIALIZATION) and declaration.has_body
    if is_class and declaration.members is None:
        declaration.members = split(declaration.text, declaration.body + 1)
        for member in declaration.members:
            member.file = declaration.file
            identify(member, declaration.name)
            member.is_templated |= declaration.is_templated
    return declaration.members or []


def _finish(text: str, at: int, head: str) -> tuple[int, int]:
    """The body and the end of a declaration whose head ends at `at`."""
    body, last = at, head
    while text[at : at + 1] != ";":
        if not (block := _BLOCK.match(text, at)):
            raise UnprunableError("brackets don't match, or nest too deeply")
        body, at = block.span()
        if not (
            block["more"] is not None
            or _TYPE.match(_without_template(head))
            or ("requires" in last and _REQUIRES_EXPRESSION.search(last))
        ):
            return body, at
        rest = _matched(_HEAD, text, at)
        last, at = rest[1], rest.end()
    return body, at + 1


def _matched(pattern: re.Pattern[str], text: str, at: int = 0) -> re.Match[str]:
    """For patterns that match the empty text too."""
    match = pattern.match(text, at)
    assert match
    return match


def _without_template(head: str) -> str:
    return head[_matched(_PREFIX, head).end() :]


def identify(declaration: Declaration, within: str = "") -> None:
    """Fill in its shape and names. `within` is the class that it is a member of."""
    declaration.template = _matched(_PREFIX, declaration.head)[0].strip()
    declaration.is_templated = declaration.template.replace(" ", "") not in ("", "template<>")
    head = _without_template(declaration.head)
    after = declaration.text[declaration.body : declaration.end].rpartition("}")[2].strip("; \n")
    shape, name, owner = Shape.UNKNOWN, "", None
    if match := _SCOPED_ENUMERATION.match(head):
        shape, name = (Shape.UNKNOWN, "") if after else (Shape.ENUMERATION, match[1])
    elif declaration.has_body and _C_TYPE.match(head) and (head.startswith("typedef") or not after):
        names = names_in(declaration.source if "enum" in head.split() else f"{head} {after}")
        declaration.other_names = sorted(names - {"", "typedef", "struct", "union", "enum"})
    elif head.startswith("typedef"):
        if not declaration.has_body and (match := _TYPEDEF.match(head)):
            shape, name = Shape.ALIAS, match[1] or match[2]
    elif after:
        pass
    elif match := _CLASS.match(head):
        shape, name, owner = Shape.CLASS, match["name"], match["owner"]
        if match["arguments"]:
            argument = _FIRST_ARGUMENT.match(match["arguments"])
            shape, owner = Shape.SPECIALIZATION, argument and argument[1]
    elif match := _ALIAS.match(head):
        shape, name = Shape.ALIAS, _PYBIND11 if match[0].split()[:2] == ["namespace", "py"] else match[1]
    elif match := _USING.match(head):
        shape, name = Shape.USING, match[1]
    elif match := _FRIEND.match(head):
        shape, owner, name = Shape.FRIEND, match[1], match[2]
    elif head.startswith("static_assert"):
        shape = Shape.ASSERTION
    elif not re.match(r"(?:using|template|namespace|enum|friend\s+(?:class|struct))\b", head):
        _identify_declarator(declaration, head, within)
        return
    declaration.shape, declaration.name, declaration.owner = shape, name, owner or ""


def _identify_declarator(declaration: Declaration, head: str, within: str) -> None:
    """For a function or a variable."""
    before = _matched(_BEFORE_PARAMETERS, head)[0]
    rest, before = head[len(before) :], _WITHOUT_ANGLES.sub("", before) if "<" in before else before
    before = _BOUNDS.sub("", before).rstrip()
    match = _DECLARATOR.search(before, max(0, len(before) - 160))
    operator = _OPERATOR.match(rest)
    rest = rest[operator.end() :] if operator else rest
    parameters = _PARAMETERS.match(rest)
    if _NOT_ONE_NAME.search(before) or not (parameters or rest[:1] in "="):
        return
    declaration.parameters = parameters[0][1:-1] if parameters else ""
    if operator:
        declaration.shape, declaration.name = Shape.IMPLICIT, operator[0].strip()
        declaration.owner = (match and not match[2] and match[1]) or ""
    elif match:
        declaration.name, declaration.owner = match[2], match[1] or ""
        special = declaration.name.lstrip("~") in (declaration.owner, within)
        declaration.shape = Shape.IMPLICIT if special else Shape.FUNCTION if parameters else Shape.VARIABLE
