"""Peaks of heat maps by the rule of OpenPose's GPU code, for its PyTorch ports."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from ._checks import Checker, remembered
from ._dtypes import in_float32
from ._launch import launch
from ._layout import is_channels_last
from ._operator import Operator
from ._reference import peaks as reference

__all__ = ["heatmap_nms"]

# As in csrc/heatmap_nms/arguments.h.
_SEGMENT_PIXELS, _FEW_SEGMENTS = 512, 32


def heatmap_nms(
    heatmaps: Tensor, threshold: float = 0.05, max_peaks: int = 127, offset: Sequence[float] = (0.5, 0.5)
) -> Tensor:
    """Finds each channel's peaks, to a fraction of a pixel. There is no gradient.

    A peak is a pixel off the border that is strictly above the threshold and all eight neighbours. Its
    position is the centroid of the positive values in the 7×7 window around it.

    Args:
        heatmaps: (N,C,H,W). A slice of the channels is searched in place.
        threshold: At least 0.
        max_peaks: How many each channel keeps: the first in row-major order, not the strongest.
        offset: (x, y), added to each position.

    Returns:
        (N,C,max_peaks+1,3) in float32. Row 0 is (number kept, 0, 0), each peak is (x, y, value), and the
        rest is zero.
    """
    check = Checker("heatmap_nms")
    _check_heatmaps(check.function, heatmaps)
    threshold = check.number("threshold", threshold)
    check.that(threshold >= 0, "threshold must be at least 0")
    max_peaks = check.integer("max_peaks", max_peaks, least=0)
    check.that(not isinstance(offset, (int, float)) and len(offset) == 2, "offset must be a pair, (x, y)")
    x, y = check.number("offset[0]", offset[0]), check.number("offset[1]", offset[1])
    return _peaks(heatmaps, threshold, max_peaks, x, y)


@remembered
def _check_heatmaps(function: str, heatmaps: Tensor) -> None:
    Checker(function).tensor("heatmaps", heatmaps, ("N", "C", "H", "W"))


def _output(heatmaps: Tensor, _threshold: float, max_peaks: int, *_: float) -> Tensor:
    batch, channels, _height, _width = heatmaps.shape
    return heatmaps.new_empty(batch, channels, max_peaks + 1, 3, dtype=torch.float32)


def _cuda(heatmaps: Tensor, threshold: float, max_peaks: int, x: float, y: float) -> Tensor:
    batch, channels, height, width = heatmaps.shape
    segments = -(-height * width // _SEGMENT_PIXELS)
    counts = None
    if segments > (1 if is_channels_last(heatmaps) else _FEW_SEGMENTS):
        counts = heatmaps.new_empty(batch * channels * segments, dtype=torch.int16)
    peaks = _output(heatmaps, threshold, max_peaks)
    launch("heatmap_nms", heatmaps, threshold, x, y, counts, peaks)
    return peaks


_peaks = Operator(
    "heatmap_nms(Tensor heatmaps, float threshold, SymInt max_peaks, float x, float y) -> Tensor",
    outputs=_output,
    cpu=in_float32(reference.heatmap_nms),
    cuda=_cuda,
)
