"""The path for layers like DCPose's: each channel has its own offsets and feeds few outputs."""

from __future__ import annotations

import torch
from torch import Tensor

from .layer import Gradients, Layer, Operands
from .layouts import to_planes
from .limits import limits_of
from .scratch import launch_with_scratch, room_of

# For each group. Only the backward pass in float32 gains enough from more to have a kernel for them.
_FEW_OUTPUTS, _MANY_OUTPUTS = 18, 32
# The kernels count pixels and taps in 32 bits, and add up positions as floats.
_MAX_EXTENT = 1 << 22
# Forward, each block loads whole channels, which pays while they have at most this many pixels for each tap.
_MOST_PIXELS = 2500


def suits(layer: Layer) -> bool:
    # Channels-last offsets are copied first, which only the backward pass makes up for.
    pays = layer.backward or (
        not layer.offsets_last and layer.height * layer.width <= _MOST_PIXELS * layer.taps
    )
    return pays and can_run(layer)


def can_run(layer: Layer) -> bool:
    many = layer.backward and layer.dtype == torch.float32
    # Two bordered channels with up to 32 weights a tap, as csrc/deform_conv/plane_arguments.h lays them out.
    floats = 2 * ((layer.height + 3) * (layer.width + 2) + 3 + (layer.taps + 2) * _MANY_OUTPUTS)
    return (
        layer.geometry.deformable_groups == layer.channels
        and layer.dtype != torch.float64
        and layer.group_outputs <= (_MANY_OUTPUTS if many else _FEW_OUTPUTS)
        and max(layer.pixels * layer.taps, layer.channels * layer.taps, *layer.geometry) < _MAX_EXTENT
        and 4 * floats <= limits_of(layer.device).shared_bytes
    )


def forward(layer: Layer, operands: Operands, bias: Tensor | None, output: Tensor) -> None:
    launch_with_scratch("deform_planes", layer, _room(layer), *_planar(layer, operands), bias, output)


def backward(layer: Layer, operands: Operands, grad_output: Tensor, grads: Gradients) -> None:
    # The kernel writes planes. Until they are copied to a channels-last gradient, that can hold the input's.
    last = grads.input if layer.input_last else None
    planar = grads.input if last is None else last.new_empty(last.shape)
    tensors = (
        *_planar(layer, operands, last),
        to_planes(grad_output),
        planar,
        grads.offset,
        grads.mask,
        grads.weight,
    )
    launch_with_scratch("deform_planes_backward", layer, _room(layer), *tensors)
    if last is not None and planar is not None:
        last.copy_(planar)
    grads.sum_bias(grad_output)


def _room(layer: Layer) -> int:
    return room_of(layer) - layer.strided_elements * layer.element_bytes


def _planar(layer: Layer, operands: Operands, spare: Tensor | None = None) -> Operands:
    if not layer.strided_elements:
        return operands
    input, offset, mask, weight = operands
    return Operands(
        to_planes(input, spare),
        to_planes(offset),
        None if mask is None else to_planes(mask),
        weight.contiguous(),
    )
