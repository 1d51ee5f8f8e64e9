"""Deformable convolution, plain and modulated, under DCPose's names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _deformable_passes as passes
from ._autocast import autocast_enabled, autocast_to_float32
from ._checks import Checker
from ._deformable import onnx
from ._deformable.arguments import Pair, check_tensors, checked_geometry
from ._deformable.layer import Geometry
from ._version import TORCH, is_compiling

__all__ = ["deform_conv", "modulated_deform_conv"]

_NARROW = torch.float16, torch.bfloat16
_SCRIPTS = TORCH >= (2, 4)
_CHECKED = "ops::checked_deform_conv"


def deform_conv(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 80,
) -> Tensor:
    """A convolution whose taps are each moved by an offset, and read the input bilinearly.

    Pixels outside the image count as zero. A tap that lands a whole pixel or more outside, or at NaN, gives
    zero and no gradient. At a whole-numbered position, the offset gets the right-hand derivative.

    The tensors share one dtype: float16, bfloat16, float32 or float64. float32 products use TF32 precision
    only if `torch.backends.cuda.matmul.allow_tf32` is set. Under autocast, a 16-bit dtype is kept if input
    and offset both have it, and is otherwise widened to float32. On CUDA the gradients of input and weight
    are added atomically, so asking for either raises under `torch.use_deterministic_algorithms`.

    Args:
        input: (N,C,H,W).
        offset: (N,2·D·kh·kw,Ho,Wo), in pixels: for each deformable group and tap, down and then right.
        weight: (O,C/G,kh,kw).
        stride: An int or (height, width), as in `conv2d`. So are `padding` and `dilation`.
        groups: G, which divides C and O, as in `conv2d`.
        deformable_groups: D, which divides C. Each block of C/D channels has its own offsets.
        im2col_step: Ignored.

    Returns:
        (N,O,Ho,Wo), the shape that `conv2d` gives, and channels-last if the input is.
    """
    return _convolve(input, offset, None, weight, None, stride, padding, dilation, groups, deformable_groups)


def modulated_deform_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """`deform_conv`, with each tap's sample multiplied by a mask, and a bias.

    Args:
        mask: (N,D·kh·kw,Ho,Wo), any real numbers: no sigmoid is applied.
        bias: (O,) or None.
    """
    if mask is None:
        raise TypeError("modulated_deform_conv: mask must be a tensor, not None")
    return _convolve(input, offset, mask, weight, bias, stride, padding, dilation, groups, deformable_groups)


def _convolve(
    input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor | None, *window: Any
) -> Tensor:
    """`window` is the stride, the padding, the dilation and the two numbers of groups."""
    check = Checker("deform_conv" if mask is None else "modulated_deform_conv")
    geometry = checked_geometry(check, *window)
    if _SCRIPTS and not is_compiling() and torch._C._is_tracing():
        onnx.register_translation(_CHECKED)
        named = Geometry(*geometry)
        traced: Tensor = torch.ops.ops.checked_deform_conv(
            input, offset, mask, weight, bias, *named.window, named.groups, named.deformable_groups
        )
        return traced

    if isinstance(input, Tensor) and autocast_enabled("cuda" if input.is_cuda else "cpu"):
        input, offset, mask, weight, bias = _autocast(input, offset, mask, weight, bias)
    optional = () if mask is None else (mask,) if bias is None else (mask, bias)
    check_tensors(geometry, input, offset, weight, *optional)
    return passes.forward(input, offset, mask, weight, bias, geometry)


def _autocast(input: Tensor, offset: Any, *others: Any) -> list[Any]:
    """Offsets are never narrowed: bfloat16 would move a tap that is 100 pixels away by a quarter of one."""
    if input.dtype not in _NARROW or getattr(offset, "dtype", None) != input.dtype:
        return [autocast_to_float32(each) for each in (input, offset, *others)]
    castable = (*_NARROW, torch.float32)
    return [
        input,
        offset,
        *(
            each.to(input.dtype) if isinstance(each, Tensor) and each.dtype in castable else each
            for each in others
        ),
    ]


def _make_scriptable(function: Any) -> None:
    def prepare() -> object:
        # torch is removing TorchScript, so nothing of it is imported until a model is scripted.
        from ._deformable import script

        onnx.register_translation(_CHECKED)
        return getattr(script, function.__name__)

    function.__prepare_scriptable__ = prepare


if _SCRIPTS:
    # TorchScript records this one operator. It runs all of `_convolve`, so a saved model keeps the checks.
    torch.library.define(
        _CHECKED,
        "(Tensor input, Tensor offset, Tensor? mask, Tensor weight, Tensor? bias, "
        "int[2] stride, int[2] padding, int[2] dilation, int groups, int deformable_groups) -> Tensor",
    )
    torch.library.impl(_CHECKED, "CompositeImplicitAutograd", _convolve)
    _make_scriptable(deform_conv)
    _make_scriptable(modulated_deform_conv)
