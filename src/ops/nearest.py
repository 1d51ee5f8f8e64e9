"""Nearest-neighbour (Chamfer) distances between point clouds, under PointFlow's names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._checks import Checker, alert_nondeterministic, remembered
from ._clouds import check_clouds, check_only_clouds, empty_cloud
from ._dtypes import in_float32, result_dtype
from ._launch import launch
from ._operator import Operator
from ._reference import nearest as reference

__all__ = ["NNDistance", "NNDistanceGrad", "nn_distance"]

# Up to both of these, every pair is compared in one launch, which needs no scratch space.
_FEW_POINTS, _FEW_PAIRS = 2048, 2**24


def nn_distance(seta: Tensor, setb: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distance from each point to the nearest point of the other cloud.

    Both clouds get gradients. On CUDA they are added atomically, so the backward pass raises under
    `torch.use_deterministic_algorithms`. As in `torch.min`, a NaN distance counts as the smallest.

    Args:
        seta: (B,N,3), with N ≥ 1.
        setb: (B,M,3), with M ≥ 1.

    Returns:
        dist1 (B,N) and dist2 (B,M).
    """
    check_only_clouds(("nn_distance", "seta", "setb"), seta, setb)
    backward = (seta.requires_grad or setb.requires_grad) and torch.is_grad_enabled()
    dist1, _, dist2, _ = _forward(seta, setb, backward, result_dtype(seta, setb))
    return dist1, dist2


def NNDistance(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`nn_distance` without autograd, returning dist1, idx1, dist2 and idx2.

    The indices are int32 and name the nearest points, the lowest on ties.
    """
    check_only_clouds(("NNDistance", "a", "b"), a, b)
    if a.requires_grad or b.requires_grad:
        a, b = a.detach(), b.detach()
    return _forward(a, b, True, result_dtype(a, b))


def NNDistanceGrad(
    a: Tensor, b: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of a and b, given `NNDistance`'s indices. An index out of range adds nothing."""
    _check_gradients("NNDistanceGrad", a, b, idx1, idx2, grad_dist1, grad_dist2)
    grad_a, grad_b = _backward(a, b, idx1, idx2, grad_dist1, grad_dist2)
    dtype = result_dtype(a, b)
    return (grad_a, grad_b) if dtype == torch.float32 else (grad_a.to(dtype), grad_b.to(dtype))


@remembered
def _check_gradients(
    function: str, a: Tensor, b: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> None:
    check = Checker(function)
    check_clouds(check, a, b)
    check.tensor("idx1", idx1, ("B", "N"), (torch.int32,))
    check.tensor("idx2", idx2, ("B", "M"), (torch.int32,))
    check.tensor("grad_dist1", grad_dist1, ("B", "N"))
    check.tensor("grad_dist2", grad_dist2, ("B", "M"))


def _empty_results(like: Tensor, batch: int, n: int, m: int, with_indices: bool, dtype: torch.dtype) -> Any:
    dist1, dist2 = like.new_empty(batch, n, dtype=dtype), like.new_empty(batch, m, dtype=dtype)
    if not with_indices:
        return dist1, None, dist2, None
    return (
        dist1,
        torch.empty_like(dist1, dtype=torch.int32),
        dist2,
        torch.empty_like(dist2, dtype=torch.int32),
    )


def _forward_cuda(a: Tensor, b: Tensor, with_indices: bool, dtype: torch.dtype) -> Any:
    batch, n, _ = a.shape
    m = b.shape[1]
    outputs = _empty_results(a, batch, n, m, with_indices, dtype)
    scratch = None
    if n > _FEW_POINTS or m > _FEW_POINTS or batch * n * m > _FEW_PAIRS:
        # 22.1 bytes a point, and for each cloud a partly filled leaf, two partly filled boxes and alignment.
        scratch = a.new_empty(batch * (23 * (n + m) + 900), dtype=torch.uint8)
    launch("nn_distance", a, b, scratch, *outputs)
    return outputs


def _backward_outputs(a: Tensor, b: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    """In float32, since many pairs may add to a point. Autograd rounds them to the clouds' dtypes."""
    return empty_cloud(a, torch.float32), empty_cloud(b, torch.float32)


def _backward_cuda(a: Tensor, b: Tensor, *rest: Tensor | None) -> tuple[Tensor, Tensor]:
    alert_nondeterministic("The backward pass of ops.nn_distance")
    grads = _backward_outputs(a, b)
    launch("nn_distance_backward", a, b, *rest, *grads)
    return grads


_forward: Operator[tuple[Tensor, Tensor, Tensor, Tensor]] = Operator(
    "nn_distance(Tensor a, Tensor b, bool with_indices, ScalarType dtype) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    outputs=lambda a, b, *options: _empty_results(a, a.shape[0], a.shape[1], b.shape[1], *options),
    cpu=lambda a, b, *_: reference.nn_distance(a.float(), b.float()),
    cuda=_forward_cuda,
)
_backward = Operator(
    "nn_distance_backward(Tensor a, Tensor b, Tensor idx1, Tensor idx2, Tensor? grad_dist1, "
    "Tensor? grad_dist2) -> (Tensor, Tensor)",
    outputs=_backward_outputs,
    cpu=in_float32(reference.nn_distance_backward),
    cuda=_backward_cuda,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    # Otherwise autograd fills a tensor with zeros for each index and each unused distance.
    ctx.set_materialize_grads(False)
    ctx.has_indices = inputs[2]
    ctx.save_for_backward(*inputs[:2], output[1], output[3])


def _gradients(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    a, b, idx1, idx2 = ctx.saved_tensors
    if not ctx.has_indices:
        # A traced graph repeats the flags that it was recorded with.
        _, idx1, _, idx2 = _forward(a, b, True, torch.float32)
    return (*_backward(a, b, idx1, idx2, grads[0], grads[2]), None, None)


_forward.register_autograd(_gradients, setup_context=_save)
