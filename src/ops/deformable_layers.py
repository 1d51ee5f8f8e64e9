"""Modules for deformable convolution, with the attributes and checkpoint keys of DCPose's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ._checks import Checker
from ._deformable.arguments import Pair, checked_geometry
from ._deformable.layer import Geometry
from .deformable import deform_conv, modulated_deform_conv

__all__ = ["DeformConv", "DeformConvPack", "ModulatedDeformConv", "ModulatedDeformConvPack"]


class _Layer(nn.Module):
    """What the two kinds share. Neither derives from the other, since DCPose tells them by `isinstance`."""

    if TYPE_CHECKING:  # TorchScript would read the annotation, and not understand it.
        bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair,
        groups: int,
        deformable_groups: int,
        bias: bool,
    ) -> None:
        super().__init__()
        check = Checker(type(self).__name__)
        checked_geometry(check, stride, padding, dilation, groups, deformable_groups)
        self.in_channels = check.integer("in_channels", in_channels, 1)
        self.out_channels = check.integer("out_channels", out_channels, 1)
        check.that(
            in_channels % groups == out_channels % groups == 0,
            "groups must divide in_channels and out_channels",
        )
        check.that(in_channels % deformable_groups == 0, "deformable_groups must divide in_channels")
        self.kernel_size = check.pair("kernel_size", kernel_size, 1)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups, self.deformable_groups = groups, deformable_groups
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight from ±1/√(in_channels·kh·kw), and zeroes the bias and a Pack's predictor."""
        for name, parameter in self.named_parameters():
            if name.partition(".")[0] in ("bias", "conv_offset", "conv_offset_mask"):
                nn.init.zeros_(parameter)
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        nn.init.uniform_(self.weight, -bound, bound)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "groups", "deformable_groups"
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"

    def _predictor(self, values_per_tap: int) -> nn.Conv2d:
        """A zeroed convolution with this layer's output size."""
        geometry = checked_geometry(
            Checker(type(self).__name__), self.stride, self.padding, self.dilation, 1, 1
        )
        stride, padding, dilation = Geometry(*geometry).window
        channels = values_per_tap * self.deformable_groups * math.prod(self.kernel_size)
        predictor = nn.Conv2d(self.in_channels, channels, self.kernel_size, stride, padding, dilation)
        for parameter in predictor.parameters():
            nn.init.zeros_(parameter)
        return predictor


class DeformConv(_Layer):
    """`deform_conv` with a learnt `weight`, called as `m(x, offset)`. It has no bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool = False,
    ) -> None:
        if bias:
            raise ValueError(f"{type(self).__name__}: bias must be False; the modulated layers have one")
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deformable_groups, bias
        )

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        return self._convolve(x, offset)

    def _convolve(self, x: Tensor, offset: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return deform_conv(x, offset, self.weight, *window, self.groups, self.deformable_groups)


class ModulatedDeformConv(_Layer):
    """`modulated_deform_conv` with a learnt `weight` and `bias`, called as `m(x, offset, mask)`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deformable_groups, bias
        )
        self.with_bias = bias

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return self._convolve(x, offset, mask)

    def _convolve(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return modulated_deform_conv(
            x, offset, mask, self.weight, self.bias, *window, self.groups, self.deformable_groups
        )


class DeformConvPack(DeformConv):
    """A `DeformConv` called as `m(x)`, whose `conv_offset` predicts the offsets. They start at zero."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deformable_groups, bias
        )
        self.conv_offset = self._predictor(2)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return self._convolve(x, self.conv_offset(x))


class ModulatedDeformConvPack(ModulatedDeformConv):
    """A `ModulatedDeformConv` called as `m(x)`, whose `conv_offset_mask` predicts the offsets and mask.

    The first two thirds of its channels are the offsets, and the sigmoid of the rest is the mask.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deformable_groups, bias
        )
        self.conv_offset_mask = self._predictor(3)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        predicted = self.conv_offset_mask(x)
        samples = self.deformable_groups * self.kernel_size[0] * self.kernel_size[1]
        offset, logits = predicted.split([2 * samples, samples], dim=1)
        return self._convolve(x, offset, logits.sigmoid())
