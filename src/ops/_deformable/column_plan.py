"""Decides how the columns of a layer are laid out and divided, within the memory that a pass may take."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import torch

from . import costs
from .layer import Layer, rounded_up, spans
from .limits import limits_of
from .scratch import images_at_once, room_of

# The most that a piece of the columns takes.
_MAX_BYTES = 1 << 30
# A plan must have room for a piece of at least this share of what torchvision holds at once.
_LEAST_SHARE = 1 / 3
# The tensor cores are fastest on rows that start at a multiple of this.
_RUN = 8


class Plan(NamedTuple):
    channels_last: bool
    """Whether the image, the weight and the columns have their channels next to each other."""
    sum_dtype: torch.dtype
    """What the input's gradient is added up in."""
    pieces: list[slice]
    """Of the pixels of all images."""
    microseconds: float


def aligned(count: int) -> int:
    return rounded_up(count, _RUN)


@functools.lru_cache(maxsize=1024)
def plan_of(layer: Layer) -> Plan:
    """The fastest that has room. Sums are in float16 only where that is faster, or nothing else has room."""
    dtypes = [layer.sum_dtype, layer.dtype] if _can_sum_halves(layer) else [layer.sum_dtype]
    least = int(images_at_once(layer) * layer.pixels * _pixel_bytes(layer) * _LEAST_SHARE)
    plans = []
    for sum_dtype, channels_last in itertools.product(dtypes, layouts(layer)):
        room = room_of(layer) - _held_bytes(layer, channels_last, sum_dtype)
        if room >= least:
            plans.append(_plan(layer, channels_last, sum_dtype, room))
    if not plans:
        return _plan(layer, False, dtypes[-1], least)
    return min(plans, key=lambda plan: plan.microseconds)


def layouts(layer: Layer) -> tuple[bool, ...]:
    """The values of `channels_last` to try. In that format, lanes share a sample's channels."""
    return (False, True) if layer.segment >= 4 else (False,)


def _can_sum_halves(layer: Layer) -> bool:
    # The GPU adds them from sm_60, two at a time.
    suits = layer.wants_input_gradient and layer.dtype == torch.float16 and layer.inputs % 2 == 0
    return suits and limits_of(layer.device).compiled_for >= 60


def _pixel_bytes(layer: Layer) -> int:
    return layer.channels * layer.taps * layer.element_bytes


def _plan(layer: Layer, channels_last: bool, sum_dtype: torch.dtype, room: int) -> Plan:
    count, most = layer.images * layer.pixels, min(room, _MAX_BYTES) // _pixel_bytes(layer)
    runs = spans(aligned(count) // _RUN, most // _RUN if count > most else count)
    pieces = [slice(_RUN * run.start, min(_RUN * run.stop, count)) for run in runs]
    return Plan(channels_last, sum_dtype, pieces, costs.columns_time(layer, channels_last, len(pieces)))


def has_own_product(layer: Layer) -> bool:
    """Otherwise the product is the output itself, which then has each channel's pixels in one aligned row."""
    return not layer.input_last and (layer.images > 1 or layer.pixels % _RUN != 0)


def has_scattered_offsets(layer: Layer) -> bool:
    """Whether planar columns gain from copying channels-last offsets and masks to planes, forward."""
    return layer.offsets_last and layer.taps >= 25 and layer.positions >= 8_000_000


def _held_bytes(layer: Layer, channels_last: bool, sum_dtype: torch.dtype) -> int:
    """What a pass allocates besides its results and its columns."""
    copies_input = not layer.input_last if channels_last else not layer.contiguous_input
    elements = layer.weights if layer.taps > 1 and channels_last != layer.weight_last else 0
    if not layer.backward:
        elements += layer.inputs * copies_input + layer.results * has_own_product(layer)
        if has_scattered_offsets(layer) and not channels_last:
            elements += 3 * layer.positions
        return elements * layer.element_bytes
    # The sums, or else the input's copy, are in the memory of the input's gradient.
    if layer.wants_input_gradient and sum_dtype != layer.dtype:
        elements += 2 * layer.inputs
    elif copies_input:
        elements += layer.inputs
    if channels_last and layer.taps > 1:
        elements += layer.weights
    if layer.images > 1 and not layer.upstream_last:
        elements += layer.results
    return elements * layer.element_bytes
