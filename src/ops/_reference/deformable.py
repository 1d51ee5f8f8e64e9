"""Deformable convolution."""

from __future__ import annotations

from typing import Iterator

import torch
from torch import Tensor

from .._deformable.layer import Gradients, Layer, Operands, spans

# The most samples held at once.
_SAMPLES = 1 << 19


def forward(layer: Layer, operands: Operands, bias: Tensor | None, output: Tensor) -> None:
    weight = _matrices(layer, operands.weight)
    for piece in _pieces(layer, operands):
        product = (weight @ piece.columns()).flatten(1, 2)
        output.flatten(2)[piece.where] = product if bias is None else product + bias[:, None]


def backward(layer: Layer, operands: Operands, grad_output: Tensor, grads: Gradients) -> None:
    weight, grad_output = _matrices(layer, operands.weight), grad_output.flatten(2)
    grad_input = None if grads.input is None else weight.new_zeros(grads.input.shape)
    grad_weight = weight.new_zeros(weight.shape)
    for piece in _pieces(layer, operands):
        upstream = grad_output[piece.where].to(layer.sum_dtype)
        upstream = upstream.reshape(len(upstream), *weight.shape[:2], -1)
        grad = (weight.transpose(1, 2) @ upstream).view(piece.values.shape)
        if grad_input is not None:
            piece.scatter(grad * piece.mask, grad_input[piece.where[0]])
        if grads.offset is not None:
            slopes = [(grad * slope * piece.mask).sum(2) for slope in piece.slopes()]
            grads.offset.flatten(2)[piece.where] = torch.stack(slopes, 3).flatten(1, 3)
        if grads.mask is not None:
            grads.mask.flatten(2)[piece.where] = (grad * piece.values).sum(2).flatten(1, 2)
        if grads.weight is not None:
            grad_weight += torch.einsum("ngop,ngkp->gok", upstream, piece.columns())
    if grads.input is not None and grad_input is not None:
        grads.input.copy_(grad_input)
    if grads.weight is not None:
        grads.weight.copy_(grad_weight.view(grads.weight.shape))
    grads.sum_bias(grad_output.unsqueeze(3))


def _matrices(layer: Layer, weight: Tensor) -> Tensor:
    return weight.reshape(layer.groups, layer.group_outputs, -1).to(layer.sum_dtype)


def _pieces(layer: Layer, operands: Operands) -> Iterator[_Piece]:
    pixels = _SAMPLES // max(layer.channels * layer.taps, layer.outputs)
    count = min(pixels // layer.pixels, _SAMPLES // (layer.channels * layer.height * layer.width))
    offset, mask = operands.offset.flatten(2), None if operands.mask is None else operands.mask.flatten(2)
    for images in spans(layer.images, count):
        image = operands.input[images].to(layer.sum_dtype).contiguous()
        for some in spans(layer.pixels, pixels):
            yield _Piece(layer, image, offset, mask, images, some)


class _Piece:
    """The samples for some pixels of some images. Its tensors broadcast to (n,D,C/D,K,p)."""

    def __init__(
        self, layer: Layer, image: Tensor, offset: Tensor, mask: Tensor | None, images: slice, pixels: slice
    ) -> None:
        self.where = images, slice(None), pixels
        self._groups = layer.groups
        geometry, height, width = layer.geometry, layer.height, layer.width
        shape = len(image), geometry.deformable_groups, 1, layer.taps, -1
        self.mask = image.new_ones(()) if mask is None else mask[self.where].reshape(shape).to(image)

        pixel = torch.arange(pixels.start, pixels.stop, device=image.device)
        tap = torch.arange(layer.taps, device=image.device)[:, None]
        (y, x), (i, j) = _divmod(pixel, layer.output_w), _divmod(tap, layer.kernel_w)
        offset = offset[self.where].to(image)
        y = offset[:, 0::2].reshape(shape) + (
            y * geometry.stride_h - geometry.pad_h + i * geometry.dilation_h
        )
        x = offset[:, 1::2].reshape(shape) + (
            x * geometry.stride_w - geometry.pad_w + j * geometry.dilation_w
        )
        outside = ~((y > -1) & (y < height) & (x > -1) & (x < width))
        y, x = y.masked_fill(outside, 0), x.masked_fill(outside, 0)
        self._down, self._right = y - y.floor(), x - x.floor()

        # The four pixels around each sample, row by row.
        planes = image.view(*shape[:2], -1, height * width)
        self._indices, self._absent, self._corners = [], [], []
        for row in (y.floor().long(), y.floor().long() + 1):
            for column in (x.floor().long(), x.floor().long() + 1):
                absent = outside | (row < 0) | (row >= height) | (column < 0) | (column >= width)
                index = (row * width + column).masked_fill_(absent, 0).expand(-1, -1, planes.shape[2], -1, -1)
                self._indices.append(index.flatten(3))
                self._absent.append(absent)
                self._corners.append(
                    planes.gather(3, self._indices[-1]).view(index.shape).masked_fill_(absent, 0)
                )

        self._shares = [a * b for a in (1 - self._down, self._down) for b in (1 - self._right, self._right)]
        self.values = torch.stack([a * b for a, b in zip(self._shares, self._corners)]).sum(0)

    def columns(self) -> Tensor:
        """(n, G, K·C/G, p)"""
        return (self.values * self.mask).reshape(len(self.values), self._groups, -1, self.values.shape[-1])

    def slopes(self) -> tuple[Tensor, Tensor]:
        """The derivatives of `values` downwards and to the right."""
        a, b, c, d = self._corners
        return torch.lerp(c - a, d - b, self._right), torch.lerp(b - a, d - c, self._down)

    def scatter(self, grad: Tensor, grad_image: Tensor) -> None:
        planes = grad_image.view(*grad.shape[:3], -1)
        for index, absent, share in zip(self._indices, self._absent, self._shares):
            planes.scatter_add_(3, index, (grad * share).masked_fill_(absent, 0).flatten(3))


def _divmod(index: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    return torch.div(index, divisor, rounding_mode="trunc"), index % divisor
