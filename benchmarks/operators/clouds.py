"""Nearest neighbours, on clouds of many sizes and kinds. The peers are compiled, and store no matrix."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import ops

from .case import INSTRUCTIONS_PER_MS, Case, compiled, describe, forward, with_backward

# Each makes a pair of clouds from two that are uniform in the unit cube.
KINDS: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "uniform": lambda a, b: (a, b),
    "surfaces": lambda a, b: (F.normalize(a - 0.5, dim=2) / 2, F.normalize(b - 0.5, dim=2) / 2),
    "all equal": lambda a, b: (a * 0 + 0.5, b * 0 + 0.5),
    "one collapsed": lambda a, b: (a * 0 + 0.5, b),
    "one nearly collapsed": lambda a, b: (0.5 + 1e-4 * torch.randn_like(a), b),
    "a sphere and its centre": lambda a, b: (1e-4 * torch.randn_like(a), F.normalize(b - 0.5, dim=2) / 2),
    "lines": lambda a, b: (a[..., :1].repeat(1, 1, 3), b[..., :1].repeat(1, 1, 3)),
    "two clusters": lambda a, b: (a / 100 + (a[..., :1] > 0.5), b / 100 + (b[..., :1] > 0.5)),
    "strays": lambda a, b: (a + 1000 * (a[..., :1] > 0.98), b - 1000 * (b[..., :1] > 0.98)),
    "half padding": lambda a, b: (a * (a[..., :1] > 0.5), b * (b[..., :1] > 0.5)),
    "bfloat16": lambda a, b: (a.bfloat16(), b.bfloat16()),
    "a NaN": lambda a, b: (a, torch.cat([b[:, :1] * torch.nan, b[:, 1:]], 1)),
}
USUAL = "uniform", "all equal", "one nearly collapsed"


def clouds(shape: Sequence[int], kind: str) -> list[Tensor]:
    pair = KINDS[kind](*(torch.rand(shape[0], count, 3, device="cuda") for count in shape[1:]))
    return [each.requires_grad_() for each in pair]


def planes_of(cloud: Tensor) -> Tensor:
    """(3,B,N), so that the compiled reductions read consecutive addresses."""
    return cloud.detach().permute(2, 0, 1).contiguous().float()


def differences_of(own: Tensor, other: Tensor) -> tuple[list[Tensor], Tensor]:
    x, y, z = (own[axis, :, :, None] - other[axis, :, None] for axis in range(3))
    return [x, y, z], x * x + y * y + z * z


def _nearest(own: Tensor, other: Tensor) -> Tensor:
    return differences_of(own, other)[1].amin(2)


def peer_nn_distance(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The distances alone: it is spared the indices that a backward pass needs."""
    a, b = planes_of(a), planes_of(b)
    return compiled(_nearest)(a, b), compiled(_nearest)(b, a)


def _both_nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """In one graph, which has fewer kernels."""
    a, b = a.float().permute(2, 0, 1), b.float().permute(2, 0, 1)
    return _nearest(a, b), _nearest(b, a)


def _chosen(own: Tensor, other: Tensor) -> Tensor:
    return differences_of(own, other)[1].argmin(2)


def _distance_to(own: Tensor, other: Tensor, index: Tensor) -> Tensor:
    return (own - other.gather(1, index[..., None].expand(-1, -1, 3))).square().sum(2)


def peer_nn_distance_with_gradients(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    first, second = planes_of(a), planes_of(b)
    return (
        compiled(_distance_to)(a, b, compiled(_chosen)(first, second)),
        compiled(_distance_to)(b, a, compiled(_chosen)(second, first)),
    )


def nearest_cases(
    shape: tuple[int, int, int], kinds: Sequence[str], trained: Sequence[str]
) -> Iterator[Case]:
    """The limit is that of comparing all pairs, at eight instructions for both directions."""
    name, pairs = f"nearest neighbours {describe(shape)}", shape[0] * shape[1] * shape[2]
    limit = 8 * pairs / INSTRUCTIONS_PER_MS
    peers = {"compiled": peer_nn_distance} | ({"one graph": compiled(_both_nearest)} if pairs < 2**25 else {})
    for kind in kinds:
        inputs = clouds(shape, kind)
        yield Case(
            name=f"{name}, {kind}",
            sweep="nearest neighbours, forward",
            ours=partial(forward, ops.nn_distance, inputs),
            peers={peer: partial(forward, function, inputs) for peer, function in peers.items()},
            tolerance=1e-2 if kind == "bfloat16" else 1e-5,
            limit_ms=limit,
            target_ms=0.037 if (shape, kind) == ((32, 2048, 2048), "uniform") else None,
        )
    for kind in trained:
        inputs = clouds(shape, kind)
        grad = [torch.rand_like(each[..., 0]) for each in inputs]
        yield Case(
            name=f"{name} with backward, {kind}",
            sweep="nearest neighbours, with backward",
            ours=partial(with_backward, ops.nn_distance, inputs, grad),
            peers={"compiled": partial(with_backward, peer_nn_distance_with_gradients, inputs, grad)},
            # Rounding decides between two points that are almost equally near.
            tolerance=2e-2,
            limit_ms=limit,
        )


def cases() -> Iterator[Case]:
    for shape in (32, 2048, 2048), (1, 100_000, 100_000):
        yield from nearest_cases(shape, list(KINDS), ["uniform", "all equal", "one collapsed"])
    yield from nearest_cases((8, 1024, 1024), USUAL, ["uniform"])
    for shape in (1, 128, 128), (4096, 32, 32), (256, 512, 512), (1, 2048, 2048), (4, 2048, 16384):
        yield from nearest_cases(shape, USUAL, [])
    for shape in (1, 128, 100_000), (1, 10_000, 10_000):
        yield from nearest_cases(shape, USUAL, [])
