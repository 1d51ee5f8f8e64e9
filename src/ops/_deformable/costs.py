"""Estimates a pass's time with the fused kernels and with the columns, from the amount of each kind of work.

The fused kernels win on most layers. They lose where a group has many outputs, since they sample again for
each tile of those, and where few channels share an offset, since they sample a vector of channels at a time.
A pass takes as long as the GPU or the host does, whichever is slower. All times are in microseconds.
"""

from __future__ import annotations

from .layer import Layer, rounded_up
from .limits import limits_of

_FUSED, _PLANAR, _CHANNELS_LAST = range(3)

# For a million of each, fitted by least squares to the times of 1,100 random layers on an H200.
# Each row is for the fused kernels, planar columns and channels-last columns: forward, and then backward.
_RATES = {
    "calls": ((13, 27, 27), (24, 46, 110)),
    "samples": ((0.057, 0, 1.2), (5.2, 0, 3)),
    "samples one by one": ((0, 3.8, 3.9), (0, 36, 9.2)),
    "sample bytes": ((0.2, 0.13, 0.21), (0.57, 0.48, 0.87)),
    "positions": ((16, 2.1, 23), (41, 5.5, 52)),
    "scattered positions": ((27, 12, 22), (56, 7.1, 53)),
    "16-bit products": ((1, 0.33, 0.24), (0.99, 0.27, 0.49)),
    "TF32 products": ((1.5, 0.47, 0.39), (0, 0.54, 0.97)),
    "exact products": ((2.2, 3.9, 4.2), (1.6, 7.4, 7.9)),
    "input bytes": ((0.44, 1.9, 1.2), (2.5, 4.8, 4.2)),
    "weight copy bytes": ((0, 2, 4.8), (4.5, 0.67, 3.5)),
    "weight bytes": ((0, 0.83, 0.13), (0, 1, 2.1)),
    "result bytes": ((0.69, 1.5, 1.1), (0.65, 4.1, 2)),
    "channels in turn": ((0.015, 0.011, 0.011), (0.043, 0.43, 0)),
}
# The host's time for a fused pass, for the columns, for each further piece of them, and for each copy.
# Backward, it includes the wait for autograd's thread.
_HOST = {
    "fused": (45, 400),
    "columns": (100, 650),
    "piece": (60, 200),
    "copy": (20, 60),
}
# The outputs that share a fused kernel's samples.
_TILE = 128, 64


def fused_time(layer: Layer) -> float:
    return max(_HOST["fused"][layer.backward], _gpu_time(layer, _FUSED, _fused_work(layer)))


def columns_time(layer: Layer, channels_last: bool, pieces: int) -> float:
    work = _columns_work(layer, channels_last, pieces)
    copies = (work["input bytes"] > 0) + (work["weight copy bytes"] > 0)
    counts = {"columns": 1, "piece": pieces - 1, "copy": copies}
    host = sum(count * _HOST[name][layer.backward] for name, count in counts.items())
    return max(host, _gpu_time(layer, _CHANNELS_LAST if channels_last else _PLANAR, work))


def _gpu_time(layer: Layer, kernels: int, work: dict[str, float]) -> float:
    return sum(amount * _RATES[name][layer.backward][kernels] for name, amount in work.items()) / 1e6


def _fused_work(layer: Layer) -> dict[str, float]:
    size, tiles = layer.element_bytes, -(-layer.group_outputs // _TILE[layer.backward])
    packed = rounded_up(layer.segment, 16 // size) / layer.segment
    padded = rounded_up(layer.segment, 4) / layer.segment if layer.backward else packed
    work = _common_work(layer, tiles * layer.samples / layer.segment, padded)
    # An exact product is two instructions, which some GPUs run at half the speed of cuBLAS in float32.
    if "exact products" in work and not limits_of(layer.device).fast_tf32:
        rates = _RATES["exact products"][layer.backward]
        work["exact products"] *= 2 * rates[_PLANAR] / rates[_FUSED]
    # Forward, blocks share out the depth as far as their parts have room: see launch_forward.cpp.
    parts = min(max(layer.depth * size // (8 * layer.group_outputs), 1), 16)
    return {
        **work,
        "samples": padded * layer.samples,
        "sample bytes": tiles * padded * layer.samples * size,
        "input bytes": packed * layer.inputs * size,
        "weight copy bytes": packed * layer.weights * size,
        "channels in turn": 1e6
        * (layer.group_outputs if layer.backward else packed * layer.depth * size / parts),
    }


def _columns_work(layer: Layer, channels_last: bool, pieces: int) -> dict[str, float]:
    size, offset_channels = layer.element_bytes, layer.channels // layer.geometry.deformable_groups
    positions = layer.samples / (layer.segment if channels_last else offset_channels)
    work = _common_work(layer, positions, rounded_up(layer.depth, 32) / layer.depth)
    copies_weight = layer.taps > 1 and channels_last != layer.weight_last
    return {
        **work,
        "samples" if channels_last and layer.segment % 4 == 0 else "samples one by one": layer.samples,
        "sample bytes": layer.samples * size,
        "input bytes": layer.inputs * size * (channels_last != layer.input_last),
        "weight copy bytes": layer.weights * size * copies_weight,
        "weight bytes": layer.weights * size * pieces,
        "channels in turn": offset_channels * 1e6,
    }


def _common_work(layer: Layer, positions: float, padding: float) -> dict[str, float]:
    precision = "16-bit" if layer.element_bytes == 2 else "TF32" if layer.tf32 else "exact"
    # Each channels-last offset is then read from a sector of its own.
    scattered = layer.offsets_last and layer.geometry.deformable_groups > 1
    return {
        "calls": 1e6,
        "scattered positions" if scattered else "positions": positions,
        f"{precision} products": padding * layer.samples * rounded_up(layer.group_outputs, 32) / 100,
        "result bytes": layer.results * layer.element_bytes,
    }
