"""Becomes ONNX's DeformConv, under each of torch's two exporters."""

from __future__ import annotations

import functools
from typing import Any, Sequence

import torch
from torch import Tensor

from .._version import TORCH
from .layer import Geometry

_OPSET = 19


def _attributes(geometry: Geometry) -> dict[str, Any]:
    stride, padding, dilation = map(list, geometry.window)
    return {
        "strides": stride,
        "pads": padding * 2,
        "dilations": dilation,
        "group": geometry.groups,
        "offset_group": geometry.deformable_groups,
    }


def node(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Sequence[int],
) -> Tensor:
    """For the exporter that reads `torch.export`."""
    if TORCH < (2, 8):
        raise RuntimeError("To export a deformable convolution, use torch 2.8 or later, or pass dynamo=False")
    return torch.onnx.ops.symbolic(
        "DeformConv",
        (input, weight, offset, bias, mask),
        _attributes(Geometry(*geometry)),
        dtype=input.dtype,
        shape=(input.shape[0], weight.shape[0], *offset.shape[2:]),
        version=_OPSET,
    )


@functools.lru_cache(maxsize=None)
def register_translation(name: str) -> None:
    """For the exporter that reads TorchScript. This imports torch.onnx, so it waits until there is any."""
    from torch.onnx import register_custom_op_symbolic  # type: ignore[attr-defined]
    from torch.onnx.symbolic_helper import parse_args

    register_custom_op_symbolic(name, parse_args(*"vvvvv", "is", "is", "is", "i", "i")(_translate), 9)


def _translate(
    graph: Any,
    input: Any,
    offset: Any,
    mask: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    deformable_groups: int,
) -> Any:
    if graph.opset < _OPSET:
        raise ValueError(f"ONNX has deformable convolution from opset {_OPSET}: pass opset_version={_OPSET}")
    attributes = _attributes(Geometry._make([*stride, *padding, *dilation, groups, deformable_groups]))
    integers = {f"{key}_i": value for key, value in attributes.items()}
    return graph.op("DeformConv", input, weight, offset, bias, mask, **integers)
