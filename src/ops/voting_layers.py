"""RANSAC keypoint voting over whole images, under PVNet's and HybridPose's names. Neither has a gradient."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ._checks import FLOATS, Checker, remembered
from ._dtypes import in_float32
from ._launch import launch
from ._operator import Operator
from ._reference import voting_layers as reference

__all__ = ["estimate_voting_distribution_with_mean", "ransac_voting_layer_v3"]

_MASK_DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_INT32_MAX = 2**31 - 1


def ransac_voting_layer_v3(
    mask: Tensor,
    vertex: Tensor,
    round_hyp_num: int,
    inlier_thresh: float = 0.999,
    confidence: float = 0.99,
    max_iter: int = 20,
    min_num: int = 20,
    max_num: int = 30000,
    *,
    idxs: Tensor | None = None,
) -> Tensor:
    """Finds each keypoint: the least-squares meeting point of the inliers of the best hypothesis.

    Where those are all parallel, it is the hypothesis itself. Draws follow `torch.manual_seed`.

    Args:
        mask: (B,H,W), integer or bool. The foreground is where it isn't 0.
        vertex: (B,H,W,V,2), each pixel's direction towards each keypoint, as (x, y).
        round_hyp_num: How many hypotheses to draw for each keypoint.
        inlier_thresh: What the cosine between a direction and the way to a hypothesis must exceed.
        confidence: Ignored.
        max_iter: Ignored.
        min_num: An image with fewer foreground pixels gives zeros.
        max_num: A larger foreground is thinned at random to about this many pixels.
        idxs: (B,round_hyp_num,V,2) int32 or int64, in place of the draw: pairs from the row-major list of the
            foreground. An index out of range gives the hypothesis (0,0).

    Returns:
        (B,V,2) in float32, as (x, y).
    """
    check = Checker("ransac_voting_layer_v3")
    hypotheses = check.integer("round_hyp_num", round_hyp_num, least=1)
    return _elect(check, mask, vertex, None, idxs, hypotheses, inlier_thresh, min_num, max_num, 0)


def estimate_voting_distribution_with_mean(
    mask: Tensor,
    vertex: Tensor,
    mean: Tensor,
    round_hyp_num: int = 256,
    min_hyp_num: int = 4096,
    topk: int = 128,
    inlier_thresh: float = 0.99,
    min_num: int = 20,
    max_num: int = 30000,
    output_hyp: bool = False,
    *,
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The covariance of each keypoint's hypotheses about `mean`.

    A hypothesis is weighted by the share of pixels that vote for it, and dropped if that is more than 0.1
    below the best. Draws follow `torch.manual_seed`.

    Args:
        mask: (B,H,W), integer or bool. The foreground is where it is 1.
        vertex: (B,H,W,V,2), each pixel's direction towards each keypoint, as (x, y).
        mean: (B,V,2).
        round_hyp_num: The number of hypotheses, Hn, is `min_hyp_num` rounded up to a multiple of this.
        min_hyp_num: The fewest hypotheses to draw for each keypoint.
        topk: Ignored.
        inlier_thresh: What the cosine between a direction and the way to a hypothesis must exceed.
        min_num: An image with fewer foreground pixels has all its hypotheses at (0,0).
        max_num: A larger foreground is thinned at random to about this many pixels.
        output_hyp: Ignored.
        idxs: (B,Hn,V,2), as for `ransac_voting_layer_v3`.

    Returns:
        `mean` itself, and the covariances, (B,V,2,2) in float32.
    """
    check = Checker("estimate_voting_distribution_with_mean")
    step = check.integer("round_hyp_num", round_hyp_num, least=1)
    fewest = check.integer("min_hyp_num", min_hyp_num, least=1)
    hypotheses = (fewest + step - 1) // step * step
    return mean, _elect(check, mask, vertex, mean, idxs, hypotheses, inlier_thresh, min_num, max_num, fewest)


def _elect(
    check: Checker,
    mask: Tensor,
    vertex: Tensor,
    mean: Tensor | None,
    idxs: Tensor | None,
    hypotheses: int,
    threshold: float,
    min_num: int,
    max_num: int,
    min_hyp_num: int,
) -> Tensor:
    threshold = check.number("inlier_thresh", threshold)
    min_num, max_num = check.integer("min_num", min_num, least=0), check.integer("max_num", max_num, least=0)
    tensors: dict[str, Any] = {"mean": mean} if min_hyp_num else {}
    tensors.update(mask=mask, vertex=vertex)
    if idxs is not None:
        tensors["idxs"] = idxs
    _check_tensors((check.function, hypotheses, max_num, *tensors), *tensors.values())
    if idxs is not None and idxs.dtype == torch.int64:
        idxs = idxs.clamp(-1, _INT32_MAX).int()
    # One seed thins the foreground, and the other picks the pairs.
    seed = torch.randint(2**62, (2,), device=mask.device)
    return _layer(mask, vertex, mean, idxs, seed, hypotheses, threshold, min_num, max_num, min_hyp_num)


@remembered
def _check_tensors(constants: tuple[Any, ...], *tensors: Tensor) -> None:
    function, hypotheses, max_num, *names = constants
    check = Checker(function)
    rules = {
        "mask": (("B", "H", "W"), _MASK_DTYPES),
        "vertex": (("B", "H", "W", "V", 2), FLOATS),
        "mean": (("B", "V", 2), FLOATS),
        "idxs": (("B", hypotheses, "V", 2), (torch.int32, torch.int64)),
    }
    for name, tensor in zip(names, tensors):
        check.tensor(name, tensor, *rules[name])
    height, width = check.sizes["H"], check.sizes["W"]
    check.that(height <= _INT32_MAX and width <= _INT32_MAX, "H and W must each be below 2**31")
    check.that(max_num <= 2**30 or height * width <= 2**30, "max_num must be at most 2**30 for such an image")
    check.that(hypotheses <= 2**30, "there can be at most 2**30 hypotheses")


def _output(_mask: Tensor, vertex: Tensor, mean: Tensor | None, *_: object) -> Tensor:
    batch, _height, _width, keypoints, _axes = vertex.shape
    return vertex.new_empty(batch, keypoints, *((2,) if mean is None else (2, 2)), dtype=torch.float32)


def _cuda(mask: Tensor, vertex: Tensor, mean: Tensor | None, *rest: Any) -> Tensor:
    _idxs, _seed, hypotheses, _threshold, _min_num, max_num, _min_hyp_num = rest
    batch, height, width, keypoints, _ = vertex.shape
    # Thinning keeps max_num pixels on average, and more than this with a probability below 10⁻²⁰.
    capacity = min(height * width, max_num + 10 * math.isqrt(max_num) + 50)
    # A bit for each pixel, tallies of those bits, the voters, the hypotheses and their votes, and alignment.
    per_image = 5 * height * -(-width // 32) + 8 * capacity + 12 * keypoints * hypotheses + 140
    scratch = mask.new_empty(batch * per_image, dtype=torch.uint8)
    result = _output(mask, vertex, mean)
    launch("voting_layer", mask, vertex, mean, *rest, capacity, scratch, result)
    return result


_layer = Operator(
    "voting_layer(Tensor mask, Tensor vertex, Tensor? mean, Tensor? idxs, Tensor seed, SymInt hypotheses, "
    "float threshold, SymInt min_num, SymInt max_num, SymInt min_hyp_num) -> Tensor",
    outputs=_output,
    cpu=in_float32(reference.voting_layer),
    cuda=_cuda,
)
