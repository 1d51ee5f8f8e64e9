"""The path for most layers from sm_80: samples go straight to the tensor cores, and are never stored."""

from __future__ import annotations

import torch
from torch import Tensor

from .layer import Gradients, Layer, Operands
from .limits import limits_of
from .scratch import launch_with_scratch, room_of

# The kernels count pixels, weights and a channel's stride in 32 bits with a few to spare, and add up
# positions as floats. They count the packed image in units, of which a channel makes at most two.
_MAX_COUNT, _MAX_EXTENT, _MAX_GROUPS = 1 << 26, 1 << 22, 65535


def can_run(layer: Layer) -> bool:
    pixels = layer.images * max(layer.pixels, (layer.height + 2) * (layer.width + 2))
    weights = max(layer.weights, layer.channels * layer.taps)
    reach = max(layer.geometry.pad_h, layer.geometry.pad_w) * 2 + max(layer.height, layer.width)
    return (
        layer.dtype != torch.float64
        and max(pixels, weights, layer.channel_stride) < _MAX_COUNT
        and pixels * 2 * layer.channels < 1 << 32
        and reach < _MAX_EXTENT
        and layer.groups <= _MAX_GROUPS
        # Backward, a lane adds four channels at once, which is slow without an instruction for it.
        and limits_of(layer.device).compiled_for >= (90 if layer.backward else 80)
    )


def forward(layer: Layer, operands: Operands, bias: Tensor | None, output: Tensor) -> None:
    launch_with_scratch("deform_fused", layer, room_of(layer), layer.tf32, *operands, bias, output)


def backward(layer: Layer, operands: Operands, grad_output: Tensor, grads: Gradients) -> None:
    launch_with_scratch(
        "deform_fused_backward", layer, room_of(layer), layer.tf32, *operands, grad_output, *grads
    )
    # The weight's kernel sums it as it goes.
    if grads.weight is None:
        grads.sum_bias(grad_output)
