"""The arguments that the point-cloud distances share."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from ._checks import Checker, remembered


def check_clouds(check: Checker, a: Tensor, b: Tensor, names: Sequence[str] = ("a", "b")) -> None:
    """They are (B,N,3) and (B,M,3)."""
    n = check.tensor(names[0], a, ("B", "N", 3))[1]
    m = check.tensor(names[1], b, ("B", "M", 3))[1]
    check.that(n >= 1 and m >= 1, "each cloud needs at least one point")
    check.that(n <= 2**31 and m <= 2**31, "a cloud can have at most 2**31 points, as indices are int32")


@remembered
def check_only_clouds(names: tuple[str, str, str], a: Tensor, b: Tensor) -> None:
    """The names are those of the function and its two arguments."""
    check_clouds(Checker(names[0]), a, b, names[1:])


def empty_cloud(like: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format)
