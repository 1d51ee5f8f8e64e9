"""The approximate earth mover's distance."""

from __future__ import annotations

from typing import Iterator, Tuple

import torch
from torch import Tensor

from .clouds import difference, pieces, squared_distances

# The λ of each round.
SHARPNESS = tuple(4.0**power for power in range(7, -2, -1))

# A slice of the batch, a slice of a's points, their squared distances to b, and the mass moved along each.
_Piece = Tuple[slice, slice, Tensor, Tensor]


def match_cost(a: Tensor, b: Tensor, want_a: bool, want_b: bool) -> tuple[Tensor, Tensor, Tensor]:
    cost, grad_a, grad_b = _price(a, b, _auction(a, b), with_grads=want_a or want_b)
    return cost, grad_a if want_a else a.new_empty(0), grad_b if want_b else b.new_empty(0)


def approx_match(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    match = a.new_empty(a.shape[0], b.shape[1], a.shape[1])
    for clouds, rows, _, mass in _auction(a, b):
        match[clouds, :, rows] = mass.transpose(1, 2)
    return match, a.new_zeros(a.shape[0], 2 * (a.shape[1] + b.shape[1]))


def given_match_cost(a: Tensor, b: Tensor, match: Tensor) -> Tensor:
    return _price(a, b, _split(a, b, match), with_grads=False)[0]


def given_match_grad(a: Tensor, b: Tensor, match: Tensor) -> tuple[Tensor, Tensor]:
    return _price(a, b, _split(a, b, match), with_grads=True)[1:]


def _distances(a: Tensor, b: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    for clouds, rows in pieces(a, b):
        yield clouds, rows, squared_distances(a[clouds, rows], b[clouds])


def _affinity(distances: Tensor, sharpness: float) -> Tensor:
    # Underflow is many times slower than the rest, so what is below 1e-26 never reaches exp.
    exponent = distances * -sharpness
    negligible = exponent < -60
    return exponent.clamp_(min=-60).exp_().masked_fill_(negligible, 0)


def _rounds(a: Tensor, b: Tensor) -> Iterator[tuple[float, Tensor, Tensor]]:
    """Each round's λ, offers u (B,N) and acceptances v (B,M). It moves u·v·exp(−λd) along each pair."""
    n, m = a.shape[1], b.shape[1]
    supply, capacity = a.new_full(a.shape[:2], max(1, m // n)), b.new_full(b.shape[:2], max(1, n // m))
    for sharpness in SHARPNESS:
        u, offered = torch.empty_like(supply), torch.zeros_like(capacity)
        for clouds, rows, distances in _distances(a, b):
            affinity = _affinity(distances, sharpness)
            u[clouds, rows] = supply[clouds, rows] / (1e-9 + (affinity * capacity[clouds, None]).sum(2))
            offered[clouds] += (affinity * u[clouds, rows, None]).sum(1)
        offered *= capacity
        v = capacity * (capacity / (offered + 1e-9)).clamp(max=1)
        capacity = (capacity - offered).clamp(min=0)
        for clouds, rows, distances in _distances(a, b):
            taken = u[clouds, rows] * (_affinity(distances, sharpness) * v[clouds, None]).sum(2)
            supply[clouds, rows] = (supply[clouds, rows] - taken).clamp(min=0)
        yield sharpness, u, v


def _auction(a: Tensor, b: Tensor) -> Iterator[_Piece]:
    rounds = list(_rounds(a, b))
    for clouds, rows, distances in _distances(a, b):
        mass = torch.zeros_like(distances)
        for sharpness, u, v in rounds:
            mass += _affinity(distances, sharpness).mul_(u[clouds, rows, None]).mul_(v[clouds, None])
        yield clouds, rows, distances, mass


def _split(a: Tensor, b: Tensor, match: Tensor) -> Iterator[_Piece]:
    for clouds, rows, distances in _distances(a, b):
        yield clouds, rows, distances, match[clouds, :, rows].transpose(1, 2)


def _price(
    a: Tensor, b: Tensor, match: Iterator[_Piece], *, with_grads: bool
) -> tuple[Tensor, Tensor, Tensor]:
    costs, grad_a, grad_b = a.new_empty(a.shape[:2]), a.new_zeros(a.shape), b.new_zeros(b.shape)
    for clouds, rows, distances, mass in match:
        costs[clouds, rows] = (distances.sqrt() * mass).sum(2)
        if with_grads:
            weight = distances.clamp(min=1e-20).rsqrt_().mul_(mass)
            for axis in range(3):
                pull = difference(a[clouds, rows], b[clouds], axis).mul_(weight)
                grad_a[clouds, rows, axis] = pull.sum(2)
                grad_b[clouds, :, axis] -= pull.sum(1)
    return costs.sum(1), grad_a, grad_b
