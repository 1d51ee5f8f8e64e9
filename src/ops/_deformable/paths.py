"""Runs a pass on CUDA by the fastest path. If that would take too much memory, the columns take over."""

from __future__ import annotations

import functools
from typing import Protocol

import torch
from torch import Tensor

from .._checks import alert_nondeterministic
from . import columns, costs, fused, planes
from .column_plan import plan_of
from .layer import Gradients, Layer, Operands
from .scratch import NoRoomError

# The fused kernels take much less memory, so they win a close race.
_FAVOUR = 1.1


class Path(Protocol):
    def forward(self, layer: Layer, operands: Operands, bias: Tensor | None, output: Tensor) -> None: ...

    def backward(self, layer: Layer, operands: Operands, grad_output: Tensor, grads: Gradients) -> None: ...


def forward(layer: Layer, operands: Operands, bias: Tensor | None, output: Tensor) -> None:
    if not layer.lacks_room:
        try:
            return fastest(layer).forward(layer, operands, bias, output)
        except NoRoomError:
            layer.lacks_room = True
    return columns.forward(layer, operands, bias, output)


def backward(layer: Layer, operands: Operands, grad_output: Tensor, grads: Gradients) -> None:
    path = fastest(layer)
    if torch.are_deterministic_algorithms_enabled():
        if grads.input is not None or grads.weight is not None:
            alert_nondeterministic("The backward pass of ops.deform_conv")
        # The fused backward pass adds even the gradients of the offset and the mask atomically.
        if path is fused:
            path = columns
    if not layer.lacks_room:
        try:
            return path.backward(layer, operands, grad_output, grads)
        except NoRoomError:
            layer.lacks_room = True
    return columns.backward(layer, operands, grad_output, grads)


@functools.lru_cache(maxsize=1024)
def fastest(layer: Layer) -> Path:
    if planes.suits(layer):
        return planes
    sooner = fused.can_run(layer) and costs.fused_time(layer) <= _FAVOUR * plan_of(layer).microseconds
    return fused if sooner else columns
