"""The two passes of a deformable convolution as Operators, which take checked arguments."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

from torch import Tensor

from ._deformable import onnx, paths
from ._deformable.layer import Gradients, Operands, layer_of
from ._layout import empty_image
from ._operator import Operator
from ._reference import deformable as reference


def _output(input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, *_: object) -> Tensor:
    n, _channels, height, width = offset.shape
    return empty_image(input, (n, weight.shape[0], height, width))


def _run_forward(
    path: paths.Path,
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Sequence[int],
) -> Tensor:
    operands = Operands(input, offset, mask, weight)
    output, layer = _output(*operands), layer_of(operands, geometry)
    if layer.images:
        path.forward(layer, operands, bias, output)
    return output


def _gradient_outputs(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    grad_output: Tensor,
    geometry: Sequence[int],
    wanted: Sequence[bool],
) -> Gradients:
    # All but the first are contiguous. The kernels finish one channel of many pixels at a time, and
    # scattering those over a channels-last tensor costs more than a copy.
    wants_input, wants_offset, wants_mask, wants_weight, wants_bias = wanted
    return Gradients(
        empty_image(input, input.shape) if wants_input else None,
        offset.new_empty(*offset.shape) if wants_offset else None,
        mask.new_empty(*mask.shape) if wants_mask and mask is not None else None,
        weight.new_empty(*weight.shape) if wants_weight else None,
        weight.new_empty(weight.shape[0]) if wants_bias else None,
    )


def _run_backward(
    path: paths.Path,
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    grad_output: Tensor,
    geometry: Sequence[int],
    wanted: Sequence[bool],
) -> Gradients:
    operands = Operands(input, offset, mask, weight)
    grads = _gradient_outputs(*operands, grad_output, geometry, wanted)
    layer = layer_of(operands, geometry, grad_output, wanted)
    if not layer.images:
        return Gradients(*(None if each is None else each.zero_() for each in grads))
    if any(wanted[: len(operands)]):
        path.backward(layer, operands, grad_output, grads)
    else:
        grads.sum_bias(grad_output)
    return grads


forward = Operator(
    "deform_conv(Tensor input, Tensor offset, Tensor? mask, Tensor weight, Tensor? bias, int[] geometry) "
    "-> Tensor",
    outputs=_output,
    cpu=partial(_run_forward, reference),
    cuda=partial(_run_forward, paths),
    onnx=onnx.node,
)
backward = Operator(
    "deform_conv_backward(Tensor input, Tensor offset, Tensor? mask, Tensor weight, Tensor grad_output, "
    "int[] geometry, bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    outputs=_gradient_outputs,
    cpu=partial(_run_backward, reference),
    cuda=partial(_run_backward, paths),
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.geometry = inputs[5]


def _gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:5]
    grads = backward(*ctx.saved_tensors, grad_output, ctx.geometry, wanted)
    return (*[grad if is_wanted else None for grad, is_wanted in zip(grads, wanted)], None)


forward.register_autograd(_gradients, setup_context=_save)
