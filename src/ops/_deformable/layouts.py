"""Changes an image's memory format. Where its sizes suit csrc/deform_conv/layout.h, that takes a half to a
quarter of the time of torch's copy."""

from __future__ import annotations

import torch
from torch import Tensor

from .._launch import launch


def to_channels_last(image: Tensor, spare: Tensor | None = None) -> Tensor:
    """`spare` is a dense tensor of the same size, whose memory a copy may take."""
    if image.is_contiguous(memory_format=torch.channels_last):
        return image
    _, c, h, w = image.shape
    copy = _empty_like(image, (h * w * c, 1, w * c, c), spare)
    if not _fills_vectors(image, c):
        return copy.copy_(image)
    launch("deform_pack", image, copy)
    return copy


def to_planes(image: Tensor, spare: Tensor | None = None) -> Tensor:
    """With each image contiguous. Without `spare`, a slice of a contiguous tensor's channels will do."""
    if image.is_contiguous():
        return image
    n, c, h, w = image.shape
    _, plane, row, step = strides = image.stride()
    if spare is None and (plane, row, step) == (h * w, w, 1):
        return image
    copy = _empty_like(image, (c * h * w, h * w, w, 1), spare)
    if row != w * step or not _fills_vectors(image, h * w):
        return copy.copy_(image)
    # This is the same move, with the pixels in the place of the channels.
    launch("deform_pack", image.as_strided((n, h * w, 1, c), (strides[0], step, 0, plane)), copy)
    return copy


def _empty_like(image: Tensor, strides: tuple[int, ...], spare: Tensor | None) -> Tensor:
    shape = image.shape
    return image.new_empty_strided(shape, strides) if spare is None else spare.as_strided(shape, strides)


def copy_gradient(sums: Tensor, gradient: Tensor) -> None:
    """Both are dense."""
    unpacks = sums.stride(1) == 1 and gradient.stride(1) != 1
    if unpacks and sums.dtype == torch.float32 and _fills_vectors(sums, sums.shape[1]):
        launch("deform_unpack", sums, gradient)
    else:
        gradient.copy_(sums)


def _fills_vectors(image: Tensor, count: int) -> bool:
    return count % 8 == 0 and count < 2**31 and image.dtype != torch.float64
