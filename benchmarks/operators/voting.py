"""HybridPose's voting. The peers are compiled, and list one image's pixels for the whole batch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ops

from .case import INSTRUCTIONS_PER_MS, Case, compiled, describe, memory_ms

KEYPOINTS, THRESHOLD, INSTRUCTIONS_PER_VOTE = 8, 0.99, 6


def scene(batch: int, rows: int, columns: int, noise: float) -> tuple[Tensor, Tensor]:
    """An object of that size in each image, and noisy directions laid out as a network gives them."""
    mask = torch.zeros(batch, 480, 640, dtype=torch.int64, device="cuda")
    mask[:, 200 : 200 + rows, 270 : 270 + columns] = 1
    across, down = torch.rand(2, batch, KEYPOINTS, 1, 1, device="cuda")
    dx = 270 + columns * across - torch.arange(640, device="cuda")
    dy = 200 + rows * down - torch.arange(480, device="cuda")[:, None]
    angle = torch.atan2(dy, dx)
    angle += noise * torch.randn_like(angle)
    return mask, torch.stack([angle.cos(), angle.sin()], dim=2).permute(0, 3, 4, 1, 2)


def _intersection(*two_rays: Tensor) -> tuple[Tensor, Tensor]:
    x, y, dx, dy, X, Y, DX, DY = two_rays
    determinant = dx * DY - dy * DX
    along, meets = ((X - x) * DY - (Y - y) * DX) / determinant, determinant.abs() >= 1e-6
    return torch.where(meets, x + along * dx, 0), torch.where(meets, y + along * dy, 0)


def _meet(rays: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Rays are x, y, dx and dy, each (B,V,T). Pairs are (B,Hn,V,2)."""
    first, second = (rays.gather(3, pairs[..., i].mT.long().expand(4, -1, -1, -1)) for i in range(2))
    return _intersection(*first, *second)


def _inliers(rays: Tensor, hx: Tensor, hy: Tensor) -> Tensor:
    """(B,V,Hn,T)."""
    x, y, dx, dy = rays[..., None, :]
    wx, wy = hx[..., None] - x, hy[..., None] - y
    return (wx * dx + wy * dy) * ((wx * wx + wy * wy) * (dx * dx + dy * dy)).rsqrt() > THRESHOLD


def _votes(rays: Tensor, hx: Tensor, hy: Tensor) -> Tensor:
    return _inliers(rays, hx, hy).sum(3, dtype=torch.int32)


def _fit(rays: Tensor, hx: Tensor, hy: Tensor, votes: Tensor) -> Tensor:
    best = votes.argmax(2, keepdim=True)
    x, y, dx, dy = rays * _inliers(rays, hx.gather(2, best), hy.gather(2, best))[:, :, 0]
    distance = dy * x - dx * y
    xx, xy, yy, bx, by = (each.sum(2) for each in (dy * dy, -dx * dy, dx * dx, dy * distance, -dx * distance))
    return torch.stack([yy * bx - xy * by, xx * by - xy * bx], 2) / (xx * yy - xy * xy)[..., None]


def _spread(hx: Tensor, hy: Tensor, votes: Tensor, mean: Tensor, pixels: int) -> Tensor:
    shares = votes / pixels
    weights = torch.where(shares >= shares.amax(2, keepdim=True) - 0.1, shares, 0)
    x, y = hx - mean[..., :1], hy - mean[..., 1:]
    xx, xy, yy = ((weights * each).sum(2) / (weights.sum(2) + 1e-3) for each in (x * x, x * y, y * y))
    return torch.stack([xx, xy, xy, yy], 2).unflatten(2, (2, 2))


def peer_distribution(mask: Tensor, vertex: Tensor, mean: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    rays = rays_of(mask, vertex)
    hypotheses = compiled(_meet)(rays, pairs)
    return mean, compiled(_spread)(*hypotheses, compiled(_votes)(rays, *hypotheses), mean, rays.shape[3])


def peer_layer(mask: Tensor, vertex: Tensor, pairs: Tensor) -> Tensor:
    """In three graphs, so that the one that counts does nothing else."""
    rays = rays_of(mask, vertex)
    hypotheses = compiled(_meet)(rays, pairs)
    return compiled(_fit)(rays, *hypotheses, compiled(_votes)(rays, *hypotheses))


def rays_of(mask: Tensor, vertex: Tensor) -> Tensor:
    y, x = mask[0].nonzero().unbind(1)
    dx, dy = vertex[:, y, x].float().permute(3, 0, 2, 1)
    return torch.stack([x.expand_as(dx), y.expand_as(dx), dx, dy]).contiguous()


def draw(batch: int, hypotheses: int, pixels: int) -> Tensor:
    return torch.randint(pixels, (batch, hypotheses, KEYPOINTS, 2), dtype=torch.int32, device="cuda")


def layer_cases(batch: int, rows: int, columns: int, hypotheses: int) -> Iterator[Case]:
    pairs = draw(batch, hypotheses, rows * columns)
    for kind, noise in {"trained": 0.05, "untrained": 3.0, "bfloat16 channels_last": 0.05}.items():
        mask, vertex = scene(batch, rows, columns, noise)
        vertex = vertex.bfloat16().contiguous() if "bfloat16" in kind else vertex
        votes = batch * KEYPOINTS * hypotheses * rows * columns
        name = f"voting layer {describe((batch, rows * columns, hypotheses))}, {kind}"
        limit = memory_ms(mask) + votes * INSTRUCTIONS_PER_VOTE / INSTRUCTIONS_PER_MS
        points = partial(ops.ransac_voting_layer_v3, mask, vertex, hypotheses, THRESHOLD, idxs=pairs)
        # Where the directions are noise, one vote within rounding of the threshold changes the winner.
        tolerance = 0.1 if kind == "untrained" else 1e-2
        yield Case(
            name=f"{name}, points",
            sweep="voting layer, points",
            ours=points,
            peers={"compiled": partial(peer_layer, mask, vertex, pairs)},
            tolerance=tolerance,
            limit_ms=limit,
        )
        inputs = mask, vertex, points()
        yield Case(
            name=f"{name}, covariances",
            sweep="voting layer, covariances",
            ours=partial(ops.estimate_voting_distribution_with_mean, *inputs, 1, hypotheses, idxs=pairs),
            peers={"compiled": partial(peer_distribution, *inputs, pairs)},
            tolerance=tolerance,
            limit_ms=limit,
        )


def _mark(function: Callable[..., None], *tensors: Tensor) -> Tensor:
    function(*tensors, THRESHOLD)
    return tensors[-1]


def _peer_mark(rays: Tensor, points: Tensor, inliers: Tensor) -> Tensor:
    """The points are (2,1,V,Hn)."""
    return inliers.masked_fill_(_inliers(rays, points[0], points[1])[0].transpose(0, 1), 1)


def _peer_mark_vanishing(rays: Tensor, points: Tensor, inliers: Tensor) -> Tensor:
    (x, y, dx, dy), (X, Y, Z) = rays[..., None, :], points[..., None]
    wx, wy = X - Z * x, Y - Z * y
    squared = wx * wx + wy * wy
    near = (wx * dx + wy * dy) * (squared * (dx * dx + dy * dy)).rsqrt() > THRESHOLD
    return inliers.masked_fill_(
        (near & (wx * dx >= 0) & (wy * dy >= 0) & (squared >= 1e-12))[0].transpose(0, 1), 1
    )


def _pairs_of_rays(direct: Tensor, coords: Tensor, pairs: Tensor) -> Iterator[Tensor]:
    keypoints = torch.arange(direct.shape[1], device=direct.device)
    for pixels in pairs.unbind(2):
        yield from (*coords[pixels].unbind(2), *direct[pixels, keypoints].unbind(2))


def _peer_generate(direct: Tensor, coords: Tensor, pairs: Tensor) -> Tensor:
    return torch.stack(_intersection(*_pairs_of_rays(direct, coords, pairs)), 2)


def _peer_generate_vanishing(direct: Tensor, coords: Tensor, pairs: Tensor) -> Tensor:
    """In float64 as ops is, since the signs of differences that cancel decide the result."""
    x, y, dx, dy, X, Y, DX, DY = (each.double() for each in _pairs_of_rays(direct, coords, pairs))
    first, second = dx * y - dy * x, DX * Y - DY * X
    px, py, pz = first * DX - second * dx, first * DY - second * dy, dx * DY - dy * DX
    ax, ay, bx, by = dx * (px - pz * x), dy * (py - pz * y), DX * (px - pz * X), DY * (py - pz * Y)
    sign = torch.where((ax < 0) & (ay < 0) & (bx < 0) & (by < 0), -1, 1) * ((ax * bx >= 0) & (ay * by >= 0))
    return torch.stack([(sign * each).float() for each in (px, py, pz)], 2)


STEPS: list[tuple[Callable[..., Any], ...]] = [
    (ops.generate_hypothesis, _peer_generate, ops.voting_for_hypothesis, _peer_mark),
    (
        ops.generate_hypothesis_vanishing_point,
        _peer_generate_vanishing,
        ops.voting_for_hypothesis_vanishing_point,
        _peer_mark_vanishing,
    ),
]


def step_cases(rows: int, columns: int, hypotheses: int) -> Iterator[Case]:
    rays, pairs = rays_of(*scene(1, rows, columns, 0.05)), draw(1, hypotheses, rows * columns)[0]
    direct, coords = rays[2:, 0].permute(2, 1, 0).contiguous(), rays[:2, 0, 0].T.contiguous()
    for generate, peer_generate, vote, peer_vote in STEPS:
        points = generate(direct, coords, pairs)
        inliers = torch.zeros(hypotheses, KEYPOINTS, rows * columns, dtype=torch.uint8, device="cuda")
        yield Case(
            name=f"{generate.__name__} {describe(inliers.shape)}",
            sweep=generate.__name__,
            ours=partial(generate, direct, coords, pairs),
            peers={"compiled": partial(compiled(peer_generate), direct, coords, pairs)},
            # Float32 loses digits where lines are nearly parallel, and those meet farthest away.
            tolerance=5e-2,
            limit_ms=memory_ms(pairs, points),
        )
        planes = points.permute(2, 1, 0)[:, None].contiguous()
        yield Case(
            name=f"{vote.__name__} {describe(inliers.shape)}",
            sweep=vote.__name__,
            ours=partial(_mark, vote, direct, coords, points, inliers),
            peers={"compiled": partial(compiled(peer_vote), rays, planes, inliers.clone())},
            tolerance=1e-2,
            limit_ms=memory_ms(inliers),
        )


def cases() -> Iterator[Case]:
    for sizes in (1, 20, 25, 128), (1, 50, 100, 512), (1, 150, 200, 512), (10, 50, 100, 4096):
        yield from layer_cases(*sizes)
    for sizes in (20, 25, 512), (49, 101, 512), (150, 200, 512), (30, 40, 4096):
        yield from step_cases(*sizes)
    mask, vertex = scene(10, 50, 100, 0.05)

    def both_layers() -> tuple[Tensor, Tensor]:
        mean = ops.ransac_voting_layer_v3(mask, vertex, 512, inlier_thresh=THRESHOLD)
        return ops.estimate_voting_distribution_with_mean(mask, vertex, mean)

    yield Case(name="both voting layers", ours=both_layers, target_ms=0.7, limit_ms=0.38, max_megabytes=190)
