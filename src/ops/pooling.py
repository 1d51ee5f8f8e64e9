"""Max pooling by Caffe's rules, for PyTorch ports of OpenPose."""

from __future__ import annotations

from typing import Any, Literal, Sequence, overload

import torch
import torch.nn.functional as F
from torch import Tensor

from ._checks import Checker, remembered
from ._launch import launch
from ._layout import empty_channels_last, empty_image, is_channels_last
from ._operator import Operator
from ._reference import pooling as reference

__all__ = ["max_pool2d"]

# The backward pass on CUDA knows each winner by its tap, which is its place in the window, in a byte.
_MOST_TAPS = 255


@overload
def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    *,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@overload
def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]: ...
def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Max pooling as Caffe does it. Unlike torch's, the output size rounds up and the stride defaults to 1.

    The first maximum in row-major order wins, and NaN is skipped. A window with nothing above the dtype's
    lowest finite value gives that value and the index −1. The results have the input's dtype, under autocast
    too, and its memory format. The backward pass is deterministic.

    Args:
        input: (N,C,H,W), with H, W ≥ 1.
        kernel_size: An int or (height, width), as are the next two.
        stride: The step between windows.
        padding: Less than the kernel size. It never wins.
        return_indices: Whether to return each winner's row·W + column too, as int32.
    """
    check = Checker("max_pool2d")
    kernel = check.pair("kernel_size", kernel_size, 1)
    geometry = kernel + check.pair("stride", stride, 1) + check.pair("padding", padding, 0)
    _check_input(geometry, input)

    backward = input.requires_grad and torch.is_grad_enabled()
    with_taps = backward and input.is_cuda and kernel[0] * kernel[1] <= _MOST_TAPS
    with_indices = bool(return_indices) or (backward and not with_taps)
    if with_indices:
        pixels = input.shape[2] * input.shape[3]
        check.that(pixels <= 2**31, "a channel can have at most 2**31 pixels, as indices are int32")
    output, indices, _ = _forward(input, geometry, with_indices, with_taps)
    return (output, indices) if return_indices else output


@remembered
def _check_input(geometry: Sequence[int], input: Tensor) -> None:
    check = Checker("max_pool2d")
    _, _, height, width = check.tensor("input", input, ("N", "C", "H", "W"))
    kernel_h, kernel_w, stride_h, stride_w, padding_h, padding_w = geometry
    check.that(padding_h < kernel_h and padding_w < kernel_w, "padding must be less than kernel_size")
    check.that(height >= 1 and width >= 1, "input needs at least one row and one column")
    fits = height + 2 * padding_h + stride_h > kernel_h and width + 2 * padding_w + stride_w > kernel_w
    check.that(fits, "kernel_size is too large for the padded input")


def _forward_outputs(input: Tensor, geometry: Sequence[int], with_indices: bool, with_taps: bool) -> Any:
    batch, channels, height, width = input.shape
    kernel_h, kernel_w, stride_h, stride_w, padding_h, padding_w = geometry
    rows = (height + 2 * padding_h - kernel_h + 2 * stride_h - 1) // stride_h
    columns = (width + 2 * padding_w - kernel_w + 2 * stride_w - 1) // stride_w
    if padding_h or padding_w:
        rows = rows - 1 if (rows - 1) * stride_h >= height + padding_h else rows
        columns = columns - 1 if (columns - 1) * stride_w >= width + padding_w else columns
    shape = batch, channels, rows, columns
    return (
        empty_image(input, shape),
        empty_image(input, shape, torch.int32) if with_indices else None,
        empty_image(input, shape, torch.uint8) if with_taps else None,
    )


def _forward_cpu(input: Tensor, geometry: Sequence[int], with_indices: bool, with_taps: bool) -> Any:
    output, indices, _ = outputs = _forward_outputs(input, geometry, with_indices, with_taps)
    reference.max_pool2d(input, geometry, output, indices)
    return outputs


def _forward_cuda(input: Tensor, geometry: Sequence[int], with_indices: bool, with_taps: bool) -> Any:
    outputs = _forward_outputs(input, geometry, with_indices, with_taps)
    launch("max_pool2d", input, geometry, *outputs)
    return outputs


def _forward_onnx(input: Tensor, geometry: Sequence[int], with_indices: bool, with_taps: bool) -> Any:
    kernel, stride, padding = list(geometry[:2]), list(geometry[2:4]), list(geometry[4:])
    if any(step > size or 2 * margin > size for size, step, margin in zip(kernel, stride, padding)):
        raise ValueError("max_pool2d: for ONNX, the stride and twice the padding can be at most kernel_size")
    if not with_indices:
        return F.max_pool2d(input, kernel, stride, padding, ceil_mode=True), None, None
    output, indices = F.max_pool2d(input, kernel, stride, padding, ceil_mode=True, return_indices=True)
    return output, indices.int(), None


def _backward_output(
    grad_output: Tensor, _winners: Tensor, shape: Sequence[int], _geometry: Sequence[int], channels_last: bool
) -> Tensor:
    return empty_channels_last(grad_output, shape) if channels_last else grad_output.new_empty(*shape)


def _backward_cuda(
    grad_output: Tensor, winners: Tensor, shape: Sequence[int], geometry: Sequence[int], channels_last: bool
) -> Tensor:
    grad_input = _backward_output(grad_output, winners, shape, geometry, channels_last)
    if is_channels_last(grad_output) != channels_last:
        # The kernel would read it across its layout, and several times over.
        layout = torch.channels_last if channels_last else torch.contiguous_format
        grad_output = grad_output.contiguous(memory_format=layout)
    launch("max_pool2d_backward", grad_output, winners, geometry, grad_input)
    return grad_input


# A geometry is the kernel, stride and padding, each as height and width.
_forward: Operator[tuple[Tensor, Tensor, Tensor]] = Operator(
    "max_pool2d(Tensor input, int[] geometry, bool with_indices, bool with_taps) -> (Tensor, Tensor, Tensor)",
    outputs=_forward_outputs,
    cpu=_forward_cpu,
    cuda=_forward_cuda,
    onnx=_forward_onnx,
)
_backward = Operator(
    "max_pool2d_backward(Tensor grad_output, Tensor winners, SymInt[] shape, int[] geometry, "
    "bool channels_last) -> Tensor",
    outputs=_backward_output,
    cpu=lambda grad, winners, shape, *_: reference.max_pool2d_backward(grad.float(), winners, shape[2:]),
    cuda=_backward_cuda,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    input, ctx.geometry, with_indices, with_taps = inputs
    # A traced graph repeats the flags that it was recorded with, perhaps on an input with no gradient.
    ctx.has_winners = with_indices or with_taps
    ctx.shape, ctx.channels_last = list(input.shape), is_channels_last(input)
    # Otherwise autograd fills a tensor with zeros for the indices and the taps.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[2 if with_taps else 1] if ctx.has_winners else input)


def _gradient(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, None, None, None]:
    if grad is None:
        return None, None, None, None
    (saved,) = ctx.saved_tensors
    winners = saved if ctx.has_winners else _forward(saved, ctx.geometry, True, False)[1]
    return _backward(grad, winners, ctx.shape, ctx.geometry, ctx.channels_last), None, None, None


_forward.register_autograd(_gradient, setup_context=_save)
