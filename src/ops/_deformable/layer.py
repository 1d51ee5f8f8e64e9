"""One deformable convolution, in the form that every implementation takes."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple, Sequence

import torch
from torch import Tensor

from .._layout import is_channels_last
from .limits import tf32_allowed


class Geometry(NamedTuple):
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    groups: int
    deformable_groups: int

    @property
    def window(self) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
        """The stride, the padding and the dilation."""
        return (self.stride_h, self.stride_w), (self.pad_h, self.pad_w), (self.dilation_h, self.dilation_w)


class Operands(NamedTuple):
    input: Tensor
    offset: Tensor
    mask: Tensor | None
    weight: Tensor


class Gradients(NamedTuple):
    """Dense tensors to fill, or None where not wanted."""

    input: Tensor | None
    offset: Tensor | None
    mask: Tensor | None
    weight: Tensor | None
    bias: Tensor | None

    def sum_bias(self, grad_output: Tensor) -> None:
        if self.bias is not None:
            torch.sum(grad_output, (0, 2, 3), out=self.bias)


class Layer:
    """All that passes with the same sizes, strides, dtype and device share, so that it is worked out once."""

    def __init__(
        self,
        operands: Operands,
        geometry: Sequence[int],
        grad_output: Tensor | None = None,
        wanted: Sequence[bool] = (),
        tf32: bool = False,
    ) -> None:
        input, offset, mask, weight = operands
        self.geometry = Geometry(*geometry)
        self.backward, self.tf32 = grad_output is not None, tf32
        self.wants_input_gradient = any(wanted[:1])
        self.dtype, self.device, self.element_bytes = input.dtype, input.device, input.element_size()
        self.sum_dtype = torch.promote_types(self.dtype, torch.float32)
        self.images, self.channels, self.height, self.width = input.shape
        self.outputs, self.group_channels, self.kernel_h, self.kernel_w = weight.shape
        _, _, self.output_h, self.output_w = offset.shape
        self.groups = self.geometry.groups
        self.group_outputs = self.outputs // self.groups
        self.taps, self.pixels = self.kernel_h * self.kernel_w, self.output_h * self.output_w
        self.depth = self.group_channels * self.taps
        self.inputs, self.weights = input.numel(), weight.numel()
        self.results = self.images * self.pixels * self.outputs
        self.positions = offset.numel() // 2
        self.samples = self.images * self.pixels * self.channels * self.taps
        # The channels that share both their group and their offsets.
        self.segment = math.gcd(self.group_channels, self.channels // self.geometry.deformable_groups)
        self.input_last, self.weight_last = is_channels_last(input), is_channels_last(weight)
        # Channels-last parts each of the offset's pixels from the next.
        self.offsets_last = is_channels_last(offset)
        self.channel_stride = max(offset.stride(1), 0 if mask is None else mask.stride(1))
        self.strided_elements = sum(
            each.numel() for each in (*operands, grad_output) if each is not None and not each.is_contiguous()
        )
        self.contiguous_input = input.is_contiguous()
        self.upstream_last = grad_output is not None and grad_output.is_contiguous(
            memory_format=torch.channels_last
        )
        # What the fastest path last asked for, and whether that was too much.
        self.scratch_bytes, self.lacks_room = 0, False


_MOST_LAYERS = 1024
_layers: dict[object, Layer] = {}


def layer_of(
    operands: Operands,
    geometry: Sequence[int],
    grad_output: Tensor | None = None,
    wanted: Sequence[bool] = (),
) -> Layer:
    """For the backward pass if there is a `grad_output`. `wanted` then says which Gradients it fills."""
    input, offset, mask, weight = operands
    dtype = input.dtype
    tf32 = dtype is torch.float32 and tf32_allowed()
    key = (
        (dtype, input.device, tf32, input.shape, weight.shape, tuple(geometry)),
        (input.stride(), offset.stride(), weight.stride(), mask is None or mask.stride()),
        grad_output is None or (grad_output.stride(), tuple(wanted)),
    )
    layer = _layers.get(key)
    if layer is None:
        if len(_layers) >= _MOST_LAYERS:
            _layers.clear()
        layer = _layers[key] = Layer(operands, geometry, grad_output, wanted, tf32)
    return layer


def spans(count: int, most: int) -> Iterator[slice]:
    """Divides `range(count)` evenly into the fewest slices that hold at most `most`, or else one, each."""
    parts = -(-count // max(most, 1))
    return (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))


def rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step
