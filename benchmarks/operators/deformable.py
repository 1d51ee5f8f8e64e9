"""Modulated deformable convolution against torchvision's, on layers of published models and on random ones.

The benchmark's `--seed` also draws the random layers, so a new seed gives layers that no tuning has seen.
"""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

import ops

from .case import INSTRUCTIONS_PER_MS, LAYOUTS, Case, forward, memory_ms, with_backward
from .measure import peak_megabytes

RANDOM_LAYERS = 60
# The peak memory may pass torchvision's by this much.
SLACK_MEGABYTES = 2**20 / 1e6
# An H100's multiplications in a millisecond. Exact float32 takes a TF32 and a bfloat16 instruction.
PRODUCTS_PER_MS = {"float32": 102e9, "tf32": 204e9, "float16": 400e9, "bfloat16": 400e9}


@dataclass(frozen=True, kw_only=True)
class Layer:
    name: str = ""
    batch: int
    inputs: int
    outputs: int
    height: int
    width: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    offset_groups: int = 1
    precision: str = "float32"
    layout: str = "contiguous"

    @property
    def output_size(self) -> tuple[int, int]:
        return (self.height - 1) // self.stride + 1, (self.width - 1) // self.stride + 1

    @property
    def samples(self) -> int:
        height, width = self.output_size
        return self.batch * height * width * self.inputs * self.kernel**2

    @property
    def window(self) -> tuple[int, int, int]:
        return self.stride, self.kernel // 2 * self.dilation, self.dilation

    def __str__(self) -> str:
        return self.name.replace(",", "") or (
            f"{self.batch}×{self.inputs}×{self.height}×{self.width} to {self.outputs} kernel {self.kernel} "
            f"stride {self.stride} groups {self.groups}/{self.offset_groups} {self.precision} {self.layout}"
        )

    def tensors(self) -> list[Tensor]:
        """Input, offset, mask, weight and bias, and then the result's gradient."""
        normal, taps = partial(torch.randn, device="cuda"), self.offset_groups * self.kernel**2
        weight = normal(self.outputs, self.inputs // self.groups, self.kernel, self.kernel)
        tensors = [
            normal(self.batch, self.inputs, self.height, self.width),
            # At whole-numbered positions the gradient jumps, and rounding would decide each peer's side.
            (normal(self.batch, 2 * taps, *self.output_size) * 2 * 256).floor().add(0.5) / 256,
            normal(self.batch, taps, *self.output_size).sigmoid(),
            weight / weight[0].numel() ** 0.5,
            normal(self.outputs),
            normal(self.batch, self.outputs, *self.output_size),
        ]
        dtype = getattr(torch, self.precision, torch.float32)
        layouts = {1: torch.contiguous_format, 4: LAYOUTS[self.layout]}
        return [each.to(dtype).contiguous(memory_format=layouts[each.dim()]) for each in tensors]


def model_layers() -> list[Layer]:
    return [
        Layer(**each) for each in json.loads(Path(__file__).with_name("deformable_models.json").read_text())
    ]


def random_layers(seed: int) -> Iterator[Layer]:
    draw = random.Random(seed)
    while True:
        inputs = draw.choice([16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 320, 512, 1024])
        height = round(2 ** draw.uniform(3.8, 7.8))
        layer = Layer(
            batch=draw.choice([1, 1, 2, 2, 3, 4, 8, 16, 32]),
            inputs=inputs,
            outputs=int(inputs * draw.choice([0.5, 1, 1, 1, 2])),
            height=height,
            width=round(height * draw.uniform(0.7, 1.8)),
            kernel=draw.choice([1, 3, 3, 3, 3, 3, 5, 7]),
            stride=draw.choice([1, 1, 1, 2]),
            dilation=draw.choice([1, 1, 1, 2, 3]),
            groups=draw.choice([1, 1, 1, 1, 1, 2, 4, 32]),
            offset_groups=draw.choice([1, 1, 1, 1, 2, 4, 8, 16, inputs]),
            precision=draw.choice(["float32", "float32", "tf32", "float16", "bfloat16"]),
            layout=draw.choice(["contiguous", "contiguous", "channels_last"]),
        )
        divides = inputs % layer.groups == layer.outputs % layer.groups == inputs % layer.offset_groups == 0
        # The range of the models' layers.
        if divides and 1e6 <= layer.samples <= 1.6e8:
            yield layer


def with_ops(layer: Layer, *tensors: Tensor) -> Tensor:
    input, offset, mask, weight, bias = tensors
    return ops.modulated_deform_conv(
        input, offset, mask, weight, bias, *layer.window, layer.groups, layer.offset_groups
    )


def with_torchvision(layer: Layer, *tensors: Tensor) -> Tensor:
    from torchvision.ops import deform_conv2d

    # It has no bfloat16 kernel. This is what it does under autocast.
    if layer.precision == "bfloat16":
        input, offset, mask, weight, bias = (each.float() for each in tensors)
        return deform_conv2d(input, offset, weight, bias, *layer.window, mask).bfloat16()
    input, offset, mask, weight, bias = tensors
    return deform_conv2d(input, offset, weight, bias, *layer.window, mask)


def in_precision(layer: Layer, run: Callable[[], object]) -> object:
    if layer.precision != "tf32":
        return run()
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        return run()
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def layer_cases(sweep: str, layer: Layer) -> Iterator[Case]:
    *inputs, grad = layer.tensors()
    inputs = [each.requires_grad_() for each in inputs]
    arithmetic = max(
        layer.samples * layer.outputs / layer.groups / PRODUCTS_PER_MS[layer.precision],
        layer.samples * 4 / INSTRUCTIONS_PER_MS,
    )
    limit = max(arithmetic, memory_ms(*inputs, grad))
    passes = [
        ("forward", partial(forward, inputs=inputs), 2, limit),
        ("with backward", partial(with_backward, inputs=inputs, grad=grad), 2.5, 3 * limit),
    ]
    for title, run, target, limit_ms in passes:
        ours, peer = (
            partial(in_precision, layer, partial(run, partial(each, layer)))
            for each in (with_ops, with_torchvision)
        )
        yield Case(
            name=f"Deformable {layer}, {title}",
            sweep=f"Deformable convolution, {sweep}, {title}",
            ours=ours,
            peers={"torchvision": peer},
            # In float16, torchvision rounds the positions themselves, by up to a tenth of a pixel here.
            tolerance={"float32": 1e-4, "tf32": 3e-3, "bfloat16": 2e-2, "float16": None}[layer.precision],
            in_wall_time=True,
            target_mean=target,
            limit_ms=limit_ms,
            max_megabytes=peak_megabytes(peer) + SLACK_MEGABYTES,
        )


def cases() -> Iterator[Case]:
    for layer in model_layers():
        yield from layer_cases("models", layer)
    for layer in islice(random_layers(torch.initial_seed()), RANDOM_LAYERS):
        yield from layer_cases("random", layer)
