"""The approximate earth mover's distance between point clouds, under PointFlow's names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._checks import Checker, remembered
from ._clouds import check_clouds, check_only_clouds, empty_cloud
from ._dtypes import in_float32, result_dtype
from ._launch import launch
from ._operator import Operator
from ._reference import earth_mover as reference

__all__ = ["ApproxMatch", "MatchCost", "MatchCostGrad", "match_cost"]

# Up to these sizes, one block runs all of a cloud's rounds in less time than launching them would take.
_MOST_WHOLE_POINTS, _MOST_WHOLE_PAIRS, _BLOCKS_AT_ONCE = 1024, 3 * 2**13, 128
# The part of a match that one block prices, as in csrc/earth_mover/arguments.h.
_MATCH_ROWS, _MATCH_COLUMNS = 32, 256


def match_cost(seta: Tensor, setb: Tensor) -> Tensor:
    """The cost of moving one cloud onto the other: Σ mass · distance over `ApproxMatch`'s match.

    The match is never stored, so memory grows with N + M. Both clouds get gradients, with the match held
    constant. The result is deterministic, not normalised, and not symmetric in its arguments.

    Args:
        seta: (B,N,3), with N ≥ 1.
        setb: (B,M,3), with M ≥ 1.

    Returns:
        cost (B,).
    """
    check_only_clouds(("match_cost", "seta", "setb"), seta, setb)
    recording = torch.is_grad_enabled()
    wanted = recording and seta.requires_grad, recording and setb.requires_grad
    return _match_cost(seta, setb, *wanted, result_dtype(seta, setb))[0]


def ApproxMatch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The mass that nine rounds of offers move between each pair of points. There is no gradient.

    Returns:
        match (B,M,N), and scratch (B,2(N+M)), which is there for PointFlow's callers and means nothing.
    """
    check_only_clouds(("ApproxMatch", "a", "b"), a, b)
    return _approx_match(a, b, result_dtype(a, b))


def MatchCost(a: Tensor, b: Tensor, match: Tensor) -> Tensor:
    """The cost (B,) of any match (B,M,N): Σ match[l,k] · |a_k − b_l|. There is no gradient."""
    _check_match("MatchCost", a, b, match)
    return _given_match_cost(a, b, match, result_dtype(a, b))


def MatchCostGrad(a: Tensor, b: Tensor, match: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `MatchCost` with respect to a and b. Points that coincide add nothing."""
    _check_match("MatchCostGrad", a, b, match)
    return _given_match_grad(a, b, match, result_dtype(a, b))


@remembered
def _check_match(function: str, a: Tensor, b: Tensor, match: Tensor) -> None:
    check = Checker(function)
    check_clouds(check, a, b)
    check.tensor("match", match, ("B", "M", "N"))


def _auction_scratch(like: Tensor, batch: int, n: int, m: int) -> Tensor | None:
    if n + m <= _MOST_WHOLE_POINTS and n * m * -(-batch // _BLOCKS_AT_ONCE) <= _MOST_WHOLE_PAIRS:
        return None
    # At most 30 bytes a point, and for each cloud up to 31 points of filling, a count and alignment.
    return like.new_empty(batch * (30 * (n + m) + 1900), dtype=torch.uint8)


def _match_cost_outputs(a: Tensor, b: Tensor, want_a: bool, want_b: bool, dtype: torch.dtype) -> Any:
    return (
        a.new_empty(a.shape[0], dtype=dtype),
        empty_cloud(a, torch.float32) if want_a else None,
        empty_cloud(b, torch.float32) if want_b else None,
    )


def _match_cost_cuda(a: Tensor, b: Tensor, *options: Any) -> Any:
    batch, n, _ = a.shape
    outputs = _match_cost_outputs(a, b, *options)
    launch("match_cost", a, b, _auction_scratch(a, batch, n, b.shape[1]), *outputs)
    return outputs


def _empty_match(like: Tensor, batch: int, n: int, m: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return like.new_empty(batch, m, n, dtype=dtype), like.new_empty(batch, 2 * (n + m), dtype=dtype)


def _approx_match_cuda(a: Tensor, b: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    batch, n, _ = a.shape
    m = b.shape[1]
    weights = a.new_empty(batch, len(reference.SHARPNESS), n + m, dtype=torch.float32)
    outputs = _empty_match(a, batch, n, m, dtype)
    launch("approx_match", a, b, _auction_scratch(a, batch, n, m), weights, *outputs)
    return outputs


def _given_match_cost_cuda(a: Tensor, b: Tensor, match: Tensor, dtype: torch.dtype) -> Tensor:
    _, down, across = match.stride()
    if down < across:
        a, b, match = b, a, match.transpose(1, 2)
    batch, rows, columns = match.shape
    blocks = -(-rows // _MATCH_ROWS) * -(-columns // _MATCH_COLUMNS)
    totals = a.new_empty(batch, dtype=dtype)
    launch("price_match", b, a, match, a.new_empty(batch, blocks, dtype=torch.float32), totals)
    return totals


def _given_match_grad_cuda(a: Tensor, b: Tensor, match: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    grads = empty_cloud(a, dtype), empty_cloud(b, dtype)
    launch("pull_by_match", a, b, match, *grads)
    return grads


# The rounds have each pair's mass and distance at hand, so they add up the gradients too, where wanted.
_match_cost: Operator[tuple[Tensor, Tensor, Tensor]] = Operator(
    "match_cost(Tensor a, Tensor b, bool want_a, bool want_b, ScalarType dtype) -> (Tensor, Tensor, Tensor)",
    outputs=_match_cost_outputs,
    cpu=in_float32(reference.match_cost),
    cuda=_match_cost_cuda,
)
_approx_match = Operator(
    "approx_match(Tensor a, Tensor b, ScalarType dtype) -> (Tensor, Tensor)",
    outputs=lambda a, b, dtype: _empty_match(a, a.shape[0], a.shape[1], b.shape[1], dtype),
    cpu=in_float32(reference.approx_match),
    cuda=_approx_match_cuda,
)
_given_match_cost = Operator(
    "given_match_cost(Tensor a, Tensor b, Tensor match, ScalarType dtype) -> Tensor",
    outputs=lambda a, b, match, dtype: a.new_empty(a.shape[0], dtype=dtype),
    cpu=in_float32(reference.given_match_cost),
    cuda=_given_match_cost_cuda,
)
_given_match_grad = Operator(
    "given_match_grad(Tensor a, Tensor b, Tensor match, ScalarType dtype) -> (Tensor, Tensor)",
    outputs=lambda a, b, match, dtype: (empty_cloud(a, dtype), empty_cloud(b, dtype)),
    cpu=in_float32(reference.given_match_grad),
    cuda=_given_match_grad_cuda,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.wanted = tuple(inputs[2:4])
    ctx.save_for_backward(*inputs[:2], *output[1:])


def _gradients(ctx: Any, grad_cost: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if grad_cost is None:
        return None, None, None, None, None
    a, b, *slopes = ctx.saved_tensors
    needed = tuple(ctx.needs_input_grad[:2])
    if needed != ctx.wanted:
        # A traced graph repeats the flags that it was recorded with.
        slopes = list(_match_cost(a, b, *needed, torch.float32)[1:])
    scale = grad_cost.view(-1, 1, 1)
    return (*(scale * slope if need else None for slope, need in zip(slopes, needed)), None, None, None)


_match_cost.register_autograd(_gradients, setup_context=_save)
