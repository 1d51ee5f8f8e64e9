"""Argument checks, in forms that torch.compile traces."""

from __future__ import annotations

import operator
import warnings
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from ._version import TORCH, is_compiling

# What OPS_FOR_EACH_FLOAT defines kernels for.
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_TRAITS = operator.attrgetter("shape", "dtype", "device", "layout")
_MOST_REMEMBERED = 256
# The kernels library puts its own here when it is loaded. That one tells the same about most tuples of
# tensors, several times as quickly.
quick_traits: Callable[[tuple[Tensor, ...]], bytes | None] = lambda tensors: None  # noqa: E731


class Checker:
    """Checks that one call's tensors share a device, and agree on the sizes that have the same name.

    >>> check = Checker("nn_distance")
    >>> check.tensor("seta", seta, ("B", "N", 3))
    >>> check.tensor("setb", setb, ("B", "M", 3))
    """

    _device: torch.device | None = None
    _first = ""

    def __init__(self, function: str) -> None:
        self.function = function
        self.sizes: dict[str, int] = {}

    def tensor(
        self,
        name: str,
        value: Tensor,
        shape: Sequence[int | str],
        dtypes: Sequence[torch.dtype] = FLOATS,
    ) -> torch.Size:
        """Returns its shape. Raises TypeError for a wrong type or dtype, and ValueError for the rest."""
        if not isinstance(value, Tensor):
            raise TypeError(f"{self.function}: {name} must be a tensor, not {type(value).__name__}")
        if value.layout != torch.strided:
            raise TypeError(f"{self.function}: {name} must be a dense tensor, not {value.layout}")
        if value.dtype not in dtypes:
            allowed = " or ".join(str(dtype) for dtype in dtypes)
            raise TypeError(f"{self.function}: {name} must be {allowed}, not {value.dtype}")

        if self._device is None:
            self._device, self._first = value.device, name
        elif value.device != self._device:
            raise ValueError(
                f"{self.function}: {name} is on {value.device}, but {self._first} is on {self._device}"
            )

        actual, sizes = value.shape, self.sizes
        if len(actual) != len(shape):
            raise self._wrong_shape(name, value, shape, "")
        for wanted, size in zip(shape, actual):
            if not isinstance(wanted, str):
                if size != wanted:
                    raise self._wrong_shape(name, value, shape, "")
            elif wanted not in sizes:
                sizes[wanted] = size
            elif size != sizes[wanted]:
                raise self._wrong_shape(name, value, shape, f" with {wanted} = {sizes[wanted]}")
        return actual

    def integer(self, name: str, value: int, least: int) -> int:
        """Returns `value` as an int. It may be anything that can index a list, such as NumPy's integers."""
        if not isinstance(value, int):
            if not hasattr(value, "__index__"):
                raise TypeError(f"{self.function}: {name} must be an int, not {type(value).__name__}")
            value = operator.index(value)
        if value < least:
            raise ValueError(f"{self.function}: {name} must be at least {least}")
        return value

    def pair(self, name: str, value: Any, least: int) -> tuple[int, int]:
        """Returns an int, or a sequence or array of two, as two ints that fit in 32 bits."""
        if type(value) is int and least <= value < 2**31:
            return value, value
        several = not isinstance(value, int) and (
            isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0
        )
        given = value if several else (value, value)
        self.that(len(given) == 2, f"{name} must be an int or a pair of ints")
        first, second = self.integer(name, given[0], least), self.integer(name, given[1], least)
        self.that(first < 2**31 and second < 2**31, f"{name} must be below 2**31")
        return first, second

    def number(self, name: str, value: float) -> float:
        """Returns `value` as a float."""
        if not isinstance(value, (int, float)) and not hasattr(value, "__float__"):
            raise TypeError(f"{self.function}: {name} must be a number, not {type(value).__name__}")
        return float(value)

    def that(self, condition: bool, message: str) -> None:
        """Raises ValueError unless `condition`. Keep sizes out of `message`: tracing would fix them."""
        if not condition:
            raise ValueError(f"{self.function}: {message}")

    def _wrong_shape(self, name: str, value: Tensor, shape: Sequence[int | str], note: str) -> ValueError:
        wanted = ", ".join(str(size) for size in shape)
        return ValueError(
            f"{self.function}: {name} must have shape ({wanted}){note}, not {tuple(value.shape)}"
        )


def remembered(check: Callable[..., None]) -> Callable[..., None]:
    """Skips `check(constants, *tensors)` if it has passed for tensors like these.

    It may look only at the constants, which are hashable, and at what `Checker.tensor` does.
    """
    passed: set[object] = set()

    def checked(constants: object, *tensors: Tensor) -> None:
        key: object = None
        try:
            if not is_compiling():
                key = constants, quick_traits(tensors) or tuple(map(_TRAITS, tensors))
                if key in passed:
                    return
        except (AttributeError, TypeError):  # One is no tensor, or has a symbolic size.
            key = None
        check(constants, *tensors)
        if key is not None:
            if len(passed) >= _MOST_REMEMBERED:
                passed.clear()
            passed.add(key)

    return checked


def alert_nondeterministic(what: str) -> None:
    """Honours `torch.use_deterministic_algorithms`. Call it before a kernel that adds floats atomically."""
    if not torch.are_deterministic_algorithms_enabled():
        return
    message = (
        f"{what} does not have a deterministic implementation on CUDA, "
        "but you set 'torch.use_deterministic_algorithms(True)'."
    )
    if TORCH >= (1, 11) and torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn(message, stacklevel=2)
    else:
        raise RuntimeError(message)
