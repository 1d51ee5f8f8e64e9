"""How much memory a pass may take besides its results, and gives an entry what it asks for of that."""

from __future__ import annotations

import ctypes
import functools

import torch

from .._launch import Argument, launch
from .layer import Layer

# torch's allocator rounds a large block up by as much.
_SLACK_BYTES = 1 << 20


class NoRoomError(Exception):
    """The path would take more memory than a pass may. It has not filled its results."""


def images_at_once(layer: Layer) -> int:
    """As in torchvision, which takes a divisor of the batch up to 32. A poor divisor counts as 16."""
    return next((count for count in range(32, 16, -1) if layer.images % count == 0), min(layer.images, 16))


@functools.lru_cache(maxsize=1024)
def room_of(layer: Layer) -> int:
    """The bytes that torchvision takes: the columns, contiguous arguments, and copies of the result."""
    columns = layer.samples // layer.images * images_at_once(layer)
    # Backward, it reorders the result's gradient, which that of a single image doesn't need.
    copies = (layer.images > 1) if layer.backward else 2
    # It computes bfloat16 in float32.
    element_bytes = 4 if layer.dtype == torch.bfloat16 else layer.element_bytes
    return (columns + layer.strided_elements + copies * layer.results) * element_bytes + _SLACK_BYTES


def launch_with_scratch(entry: str, layer: Layer, room: int, *arguments: Argument) -> None:
    """See `Staging` in csrc/deform_conv/staging.h. Most calls need what the last did, and so one attempt."""
    given, needed = -1, ctypes.c_int64(layer.scratch_bytes)
    while given < needed.value:
        given = needed.value
        if given > room:
            raise NoRoomError
        scratch = torch.empty(given, dtype=torch.uint8, device=layer.device) if given else None
        launch(entry, layer.geometry, *arguments, scratch, ctypes.addressof(needed))
        del scratch
    layer.scratch_bytes = needed.value
