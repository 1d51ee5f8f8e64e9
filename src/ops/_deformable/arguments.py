"""Checks the arguments, for the functions and the modules alike."""

from __future__ import annotations

from typing import Sequence, Union

import torch
from torch import Tensor

from .._checks import Checker, remembered

Pair = Union[int, Sequence[int]]

_DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64


def checked_geometry(
    check: Checker, stride: Pair, padding: Pair, dilation: Pair, groups: int, deformable_groups: int
) -> tuple[int, ...]:
    """The fields of `Geometry`."""
    return (
        *check.pair("stride", stride, 1),
        *check.pair("padding", padding, 0),
        *check.pair("dilation", dilation, 1),
        check.integer("groups", groups, 1),
        check.integer("deformable_groups", deformable_groups, 1),
    )


@remembered
def check_tensors(
    geometry: Sequence[int],
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
) -> None:
    check = Checker("deform_conv" if mask is None else "modulated_deform_conv")
    stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, deformable_groups = geometry
    _, channels, height, width = check.tensor("input", input, ("N", "C", "H", "W"), _DTYPES)
    check.that(channels > 0 and height > 0 and width > 0, "input needs a channel, a row and a column")
    check.that(channels < 2**31 and height < 2**31 and width < 2**31, "C, H and W must each be under 2**31")
    check.that(channels % groups == 0, "groups must divide the input's channels")
    check.that(channels % deformable_groups == 0, "deformable_groups must divide the input's channels")

    dtype, sizes = (input.dtype,), check.sizes
    sizes["C/G"] = channels // groups
    outputs, _, kernel_h, kernel_w = check.tensor("weight", weight, ("O", "C/G", "kh", "kw"), dtype)
    check.that(outputs > 0 and kernel_h > 0 and kernel_w > 0, "weight must not be empty")
    check.that(outputs % groups == 0, "groups must divide the output's channels")

    room_h = height + 2 * pad_h - dilation_h * (kernel_h - 1)
    room_w = width + 2 * pad_w - dilation_w * (kernel_w - 1)
    check.that(room_h > 0 and room_w > 0, "the padded input is smaller than the dilated kernel")
    sizes["Ho"], sizes["Wo"] = (room_h - 1) // stride_h + 1, (room_w - 1) // stride_w + 1
    samples = deformable_groups * kernel_h * kernel_w
    sizes["2·D·kh·kw"], sizes["D·kh·kw"] = 2 * samples, samples
    check.tensor("offset", offset, ("N", "2·D·kh·kw", "Ho", "Wo"), dtype)
    if mask is not None:
        check.tensor("mask", mask, ("N", "D·kh·kw", "Ho", "Wo"), dtype)
    if bias is not None:
        check.tensor("bias", bias, ("O",), dtype)
