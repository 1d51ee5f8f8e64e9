"""The projects from PyPI, each with a call of its main function. Only those calls import torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

WITH_PYTHON, WITH_ATEN = "torch/extension.h", "ATen's headers"


@dataclass(frozen=True)
class Project:
    headers: str
    """What its `.cu` files include."""
    call: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    variables: Mapping[str, str] = field(default_factory=dict)


def soft_rank(values: Any) -> Any:
    import torchsort

    return torchsort.soft_rank(values)


def correlation(first: Any, second: Any) -> Any:
    from spatial_correlation_sampler import spatial_correlation_sample

    return spatial_correlation_sample(first, second, patch_size=5)


def nearest(first: Any, second: Any) -> Any:
    from chamferdist.chamfer import knn_points

    # Its gradients are added up in an order that changes from run to run.
    return knn_points(first.detach(), second.detach(), K=3).dists


def discounted_sum(values: Any) -> Any:
    from torch_discounted_cumsum import discounted_cumsum_right

    return discounted_cumsum_right(values, 0.9)


def assignment(cost: Any) -> Any:
    from torch_linear_assignment import _backend

    return _backend.batch_linear_assignment(cost.detach())[0]


def look_up(bits: Any, tables: Any) -> Any:
    import efd_cuda

    return efd_cuda.forward(bits, bits.argsort()[:10, :4].int().contiguous(), tables)


def variance(values: Any) -> Any:
    from inplace_abn import _backend

    return _backend.statistics(values.detach())[1]


PROJECTS = {
    "torchsort-0.1.10": Project(WITH_PYTHON, soft_rank, [(16, 200)]),
    "spatial_correlation_sampler-0.5.0": Project(WITH_ATEN, correlation, [(2, 8, 17, 23)] * 2),
    "torch_linear_assignment-0.1.0": Project(
        WITH_PYTHON, assignment, [(8, 30, 40)], {"TLA_BUILD_LEGACY_CUDA": "1"}
    ),
    "torch_discounted_cumsum-1.1.0": Project(WITH_PYTHON, discounted_sum, [(16, 1000)]),
    "chamferdist-1.0.3": Project(WITH_ATEN, nearest, [(2, 500, 3), (2, 700, 3)]),
    # These two were picked after all tuning.
    "torch_dwn-1.1.1": Project(WITH_PYTHON, look_up, [(32, 40), (10, 16)]),
    "inplace-abn-1.1.0": Project(WITH_ATEN, variance, [(4, 16, 9, 9)]),
}
