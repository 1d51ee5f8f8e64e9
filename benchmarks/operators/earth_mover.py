"""The earth mover's distance and its match. The peers are compiled, and store no matrix but the match."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

import ops

from .case import BYTES_PER_MS, Case, compiled, describe, forward, memory_ms, with_backward
from .clouds import KINDS, USUAL, clouds, differences_of, planes_of

DECAYS = [-1.44269504 * 4.0**power for power in range(7, -2, -1)]


def _pulls(differences: list[Tensor], squared: Tensor, mass: Tensor) -> Tensor:
    weight = mass * squared.clamp(min=1e-20).rsqrt()
    return torch.stack([(weight * each).sum(2) for each in differences])


def _accept(
    b: Tensor, a: Tensor, decay: Tensor, u: Tensor, capacity: Tensor, grad: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    differences, squared = differences_of(b, a)
    offers = (decay * squared).exp2() * u[:, None]
    offered = capacity * offers.sum(2)
    v = capacity * (capacity / (offered + 1e-9)).clamp(max=1)
    grad = None if grad is None else grad + v * _pulls(differences, squared, offers)
    return v, (capacity - offered).clamp(min=0), grad


def _offer(a: Tensor, b: Tensor, decay: Tensor, supply: Tensor, capacity: Tensor) -> Tensor:
    return supply / (1e-9 + ((decay * differences_of(a, b)[1]).exp2() * capacity[:, None]).sum(2))


def _settle(
    a: Tensor,
    b: Tensor,
    decay: Tensor,
    u: Tensor,
    v: Tensor,
    supply: Tensor,
    capacity: Tensor,
    grad: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Also makes the next round's offers, whose affinity is the fourth root of this round's."""
    differences, squared = differences_of(a, b)
    following = (decay / 4 * squared).exp2()
    taken = following.square().square() * v[:, None]
    supply = (supply - u * taken.sum(2)).clamp(min=0)
    offers = supply / (1e-9 + (following * capacity[:, None]).sum(2))
    grad = None if grad is None else grad + u * _pulls(differences, squared, taken)
    return offers, supply, u * (taken * squared * squared.clamp(min=1e-20).rsqrt()).sum(2), grad


@cache
def _decays(device: torch.device) -> list[Tensor]:
    """As tensors, so that all rounds share their compiled code."""
    return [torch.tensor([decay], device=device) for decay in DECAYS]


def _rounds(a: Tensor, b: Tensor, *, backward: bool) -> Iterator[tuple[Any, ...]]:
    """Of planes. Each round's u, v and costs, and the gradients so far: ops adds them up in this way too."""
    n, m = a.shape[2], b.shape[2]
    supply, capacity = a.new_full(a.shape[1:], max(1, m // n)), b.new_full(b.shape[1:], max(1, n // m))
    grad_a, grad_b = (torch.zeros_like(each) if backward else None for each in (a, b))
    decays = _decays(a.device)
    u = compiled(_offer)(a, b, decays[0], supply, capacity)
    for decay in decays:
        v, capacity, grad_b = compiled(_accept)(b, a, decay, u, capacity, grad_b)
        following, supply, paid, grad_a = compiled(_settle)(a, b, decay, u, v, supply, capacity, grad_a)
        yield u, v, paid, grad_a, grad_b
        u = following


def peer_match_cost(a: Tensor, b: Tensor, *, backward: bool) -> tuple[Tensor, ...]:
    _, _, paid, *grads = zip(*_rounds(planes_of(a), planes_of(b), backward=backward), strict=True)
    return torch.stack(paid).sum((0, 2)), *(each[-1].permute(1, 2, 0) for each in grads if backward)


def _expand(a: Tensor, b: Tensor, offers: Sequence[Tensor], acceptances: Sequence[Tensor]) -> Any:
    squared = differences_of(b, a)[1]
    rounds = zip(DECAYS, offers, acceptances, strict=True)
    return sum((decay * squared).exp2() * u[:, None] * v[..., None] for decay, u, v in rounds)


def peer_approx_match(a: Tensor, b: Tensor) -> Any:
    a, b = planes_of(a), planes_of(b)
    offers, acceptances, *_ = zip(*_rounds(a, b, backward=False), strict=True)
    return compiled(_expand)(a, b, offers, acceptances)


def earth_mover_cases(
    shape: tuple[int, int, int], kinds: Sequence[str], trained: Sequence[str]
) -> Iterator[Case]:
    """The limits are those of visiting all pairs, scaled from 32×2048×2048."""
    name, size = f"earth mover's {describe(shape)}", shape[0] * shape[1] * shape[2] / 2**27
    for kind in kinds:
        inputs = clouds(shape, kind)
        yield Case(
            name=f"{name}, {kind}",
            sweep="earth mover's, forward",
            ours=partial(forward, lambda a, b: [ops.match_cost(a, b)], inputs),
            peers={"compiled": partial(peer_match_cost, *inputs, backward=False)},
            tolerance=1e-2 if kind == "bfloat16" else 1e-3,
            limit_ms=0.64 * size,
            max_megabytes=20,
        )
    for kind in trained:
        inputs = clouds(shape, kind)
        yield Case(
            name=f"{name} with backward, {kind}",
            sweep="earth mover's, with backward",
            ours=partial(with_backward, ops.match_cost, inputs, torch.ones(shape[0], device="cuda")),
            peers={"compiled": partial(peer_match_cost, *inputs, backward=True)},
            tolerance=1e-2,
            limit_ms=0.85 * size,
            target_ms=0.487 if (shape, kind) == ((32, 2048, 2048), "uniform") else None,
            max_megabytes=20,
        )
    for kind in USUAL:
        inputs = clouds(shape, kind)
        yield Case(
            name=f"{name}, the match, {kind}",
            sweep="ApproxMatch",
            ours=partial(forward, lambda a, b: ops.ApproxMatch(a, b)[0], inputs),
            peers={"compiled": partial(peer_approx_match, *inputs)},
            tolerance=1e-2,
            limit_ms=0.64 * size + 4 * 2**27 * size / BYTES_PER_MS,
        )


def _price(a: Tensor, b: Tensor, match: Tensor) -> Tensor:
    return (match * differences_of(b, a)[1].sqrt()).sum(2).sum(1)


def _price_gradients(a: Tensor, b: Tensor, match: Tensor) -> tuple[Tensor, Tensor]:
    grad_a, grad_b = _pulls(*differences_of(a, b), match.mT), _pulls(*differences_of(b, a), match)
    return grad_a.permute(1, 2, 0), grad_b.permute(1, 2, 0)


def given_match_cases(shape: tuple[int, int, int], kind: str) -> Iterator[Case]:
    a, b = (each.detach() for each in clouds(shape, kind))
    match = ops.ApproxMatch(a, b)[0]
    for ours, peer in (ops.MatchCost, _price), (ops.MatchCostGrad, _price_gradients):
        yield Case(
            name=f"{ours.__name__} {describe(shape, a.dtype)}",
            sweep=ours.__name__,
            ours=partial(ours, a, b, match),
            peers={"compiled": lambda peer=peer: compiled(peer)(planes_of(a), planes_of(b), match)},
            tolerance=1e-2 if kind == "bfloat16" else 1e-3,
            limit_ms=memory_ms(match),
        )


def cases() -> Iterator[Case]:
    yield from earth_mover_cases((32, 2048, 2048), list(KINDS)[:-1], USUAL)
    yield from earth_mover_cases((32, 128, 128), USUAL, USUAL)
    for shape in (1, 2048, 2048), (32, 512, 512), (2, 8192, 2048):
        yield from earth_mover_cases(shape, USUAL, [])
    for shape in (1, 2048, 2048), (16, 2048, 2048), (32, 128, 128), (2, 8192, 1000):
        yield from given_match_cases(shape, "uniform")
    yield from given_match_cases((16, 2048, 2048), "bfloat16")
