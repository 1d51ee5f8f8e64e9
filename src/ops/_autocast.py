"""Autocast, as each torch spells it."""

from __future__ import annotations

from typing import ContextManager, TypeVar

import torch
from torch import Tensor

from ._version import TORCH

_Value = TypeVar("_Value")


def autocast_enabled(device_type: str) -> bool:
    if TORCH >= (2, 4):
        return device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type)
    if device_type == "cuda":
        return torch.is_autocast_enabled()
    return device_type == "cpu" and TORCH >= (1, 10) and torch.is_autocast_cpu_enabled()


def autocast_disabled(device_type: str) -> ContextManager[object]:
    if TORCH >= (1, 10):
        return torch.autocast(device_type, enabled=False)
    return torch.cuda.amp.autocast(enabled=False)


def autocast_to_float32(value: _Value) -> _Value:
    """Under autocast, widens a float16 or bfloat16 tensor. Anything else is returned as it is."""
    if (
        isinstance(value, Tensor)
        and value.dtype in (torch.float16, torch.bfloat16)
        and autocast_enabled(value.device.type)
    ):
        return value.float()  # type: ignore[return-value]
    return value
