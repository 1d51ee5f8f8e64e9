"""The wall time of a call so small that the GPU waits for the host, against that of an operator of torch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ops

from .case import Case, with_backward


def calls() -> Iterator[tuple[str, Callable[..., Any], Sequence[Tensor], int]]:
    """Each with the number of its first inputs that training gives a gradient."""
    rand = partial(torch.rand, device="cuda")
    image, depth, points, cloud = rand(1, 3, 8, 8), rand(1, 1, 8, 8), rand(1, 4, 64), rand(1, 8, 3)
    eye = torch.eye(4, device="cuda")[None]
    direct, coords, hypotheses = rand(8, 2, 2), rand(8, 2), rand(4, 2, 2)
    pairs = torch.ones(4, 2, 2, dtype=torch.int32, device="cuda")
    inliers = torch.zeros(4, 2, 8, dtype=torch.uint8, device="cuda")
    few, match, indices, grads = cloud[:, :2], rand(1, 8, 8), pairs.new_zeros(1, 8), rand(1, 8)
    yield "max_pool2d", lambda x: ops.max_pool2d(x, 2, 2), [image], 1
    yield "heatmap_nms", ops.heatmap_nms, [image], 0
    yield "nn_distance", ops.nn_distance, [cloud, cloud], 2
    yield "match_cost", ops.match_cost, [few, few], 2
    yield "NNDistance", ops.NNDistance, [cloud, cloud], 0
    yield "NNDistanceGrad", ops.NNDistanceGrad, [cloud, cloud, indices, indices, grads, grads], 0
    yield "ApproxMatch", ops.ApproxMatch, [few, few], 0
    yield "MatchCost", ops.MatchCost, [cloud, cloud, match], 0
    yield "MatchCostGrad", ops.MatchCostGrad, [cloud, cloud, match], 0
    yield "reprojection_loss", ops.reprojection_loss, [image, image], 1
    yield "SSIM", ops.SSIM(), [image, image], 1
    yield "BackprojectDepth", ops.BackprojectDepth(1, 8, 8), [depth, eye], 1
    yield "Project3D", ops.Project3D(1, 8, 8), [points, eye, eye], 1
    yield "warp", lambda d, x, m: ops.warp(x, d, m, m, m), [depth, image, eye], 1
    yield "generate_hypothesis", ops.generate_hypothesis, [direct, coords, pairs], 0
    yield "voting_for_hypothesis", ops.voting_for_hypothesis, [direct, coords, hypotheses, inliers, 0.9], 0


def training(function: Callable[..., Any], inputs: Sequence[Tensor], leaves: int) -> Callable[[], object]:
    inputs = [each.detach().requires_grad_(place < leaves) for place, each in enumerate(inputs)]
    result = function(*inputs)
    grad = (
        torch.ones_like(result) if isinstance(result, Tensor) else [torch.ones_like(each) for each in result]
    )
    return partial(with_backward, function, inputs, grad)


def cases() -> Iterator[Case]:
    image = torch.rand(1, 3, 8, 8, device="cuda")
    for name, function, inputs, leaves in calls():
        # A module's own call costs about 2 µs.
        pool = (
            torch.nn.MaxPool2d(2)
            if isinstance(function, torch.nn.Module)
            else lambda x: F.max_pool2d(x, 2, 2)
        )
        passes = {"forward": (partial(function, *inputs), partial(pool, image))}
        if leaves:
            passes["with backward"] = training(function, inputs, leaves), training(pool, [image], 1)
        for title, (ours, theirs) in passes.items():
            yield Case(
                name=f"eager call, {name}, {title}",
                sweep=f"eager call, {title}",
                ours=ours,
                peers={"torch's max_pool2d": theirs},
                tolerance=None,
                in_wall_time=True,
                target_ratio=0.5,
            )

    # A layer draws random numbers and then launches six kernels, so one operator is no target for it.
    mask, vertex = torch.ones_like(image[0, :1], dtype=torch.bool), torch.rand(1, 8, 8, 2, 2, device="cuda")
    yield Case(
        name="eager call of a voting layer",
        ours=partial(ops.ransac_voting_layer_v3, mask, vertex, 4),
        peers={"torch's max_pool2d": lambda: F.max_pool2d(image, 2, 2)},
        tolerance=None,
        in_wall_time=True,
        target_ratio=None,
    )
