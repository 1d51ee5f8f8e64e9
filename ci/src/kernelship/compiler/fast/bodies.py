"""Says which of a library's functions a pass keeps without their bodies, or not at all.

A mistake here costs time and nothing else. If a body is needed after all, a trap stops the assembler, and the
file is compiled again with more bodies.
"""

import re
from enum import Enum, auto

from kernelship.compiler.fast.declarations import Declaration, Shape
from kernelship.compiler.fast.rules import CCCL, EMITTED_UNUSED, ON_DEVICE
from kernelship.compiler.fast.seldom import SeldomTypes, is_seldom_called, needs_seldom_types

_BODY_IS_INTERFACE = re.compile(r"\b(?:constexpr|consteval|auto)\b")


class Trap(Enum):
    """Instructions that no assembler knows, for the host or for the device."""

    BODY = "kernelship_emptied_body"
    KERNEL = "kernelship_missing_kernel"

    @property
    def statement(self) -> str:
        return f'__asm__ __volatile__("{self.value};");'


class Pass(Enum):
    HOST = auto()
    SHORT_HOST = auto()
    """Without the bodies of functions that are seldom called."""
    DEVICE = auto()
    """Without the bodies of host functions, which it never compiles."""
    SHORT_DEVICE = auto()
    """Without those of templates too, although one could instantiate a kernel."""
    BARE_DEVICE = auto()
    """Without the headers of what is seldom called, and without the host functions that need them.

    Device code can't call any of that. Host code may choose other overloads here, but this pass only takes
    from it which kernels to instantiate, and the host's pass traps one that is missing.
    """

    def omits(self, declaration: Declaration, seldom: SeldomTypes) -> bool:
        if self is not Pass.BARE_DEVICE:
            return False
        if declaration.shape is Shape.BINDING:
            # nvcc can name the module after the first function that it exports.
            return "PyInit_" not in declaration.head
        if needs_seldom_types(declaration.file):
            return not _is_for_device(declaration)
        if declaration.shape is Shape.SPECIALIZATION:
            return seldom.are_named_by(declaration)
        return _is_function(declaration) and seldom.are_named_by(declaration) and _is_for_host(declaration)

    def empties(self, function: Declaration) -> bool:
        if function.shape is Shape.BINDING:
            return self is Pass.BARE_DEVICE and function.has_body
        if self is Pass.HOST or not (_is_function(function) and function.has_body):
            return False
        if function.is_templated and (self is Pass.DEVICE or CCCL.search(function.file)):
            return False
        if self is Pass.SHORT_HOST and not is_seldom_called(function.file):
            return False
        return _is_for_host(function)


def _is_function(declaration: Declaration) -> bool:
    return declaration.shape in (Shape.FUNCTION, Shape.IMPLICIT)


def _is_for_device(declaration: Declaration) -> bool:
    source = declaration.source
    return bool(ON_DEVICE.search(source) or EMITTED_UNUSED.search(source))


def _is_for_host(function: Declaration) -> bool:
    return not (_BODY_IS_INTERFACE.search(function.head) or _is_for_device(function))
