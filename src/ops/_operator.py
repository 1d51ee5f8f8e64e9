"""Joins an operator's CPU and CUDA implementations, and makes them known to autograd and torch.compile."""

from __future__ import annotations

import re
from typing import Any, Callable, Generic, TypeVar

import torch
from torch import Tensor

from ._autocast import autocast_disabled, autocast_enabled
from ._first_order import first_order_only
from ._launch import launch
from ._version import TORCH, is_compiling

_Result = TypeVar("_Result")
_REGISTERS = TORCH >= (2, 4)
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


class Operator(Generic[_Result]):
    """A function of checked arguments, the first of them a tensor. From torch 2.4 it is `torch.ops.ops.*`.

    torch.compile sees one opaque node and traces `outputs` alone, so `cpu` and `cuda` are free to loop,
    branch on data, allocate scratch space and load libraries. They run without autograd or autocast.

    Args:
        schema: In torch's notation, without defaults. Mark an argument that is written to as `Tensor(a!)`.
        outputs: Allocates the results, dense and uninitialised: a tensor, a tuple of them, or None. A
            result that isn't wanted may be None in the tuple. It becomes an empty tensor when it is traced.
        cpu: The reference. It returns new tensors, never its arguments or views of them. They are given
            the dtypes and strides of `outputs`.
        cuda: By default, calls the entry named as the schema with the arguments and then the outputs.
        onnx: The same in torch's own operators, for the ONNX exporters.
    """

    def __init__(
        self,
        schema: str,
        *,
        outputs: Callable[..., _Result],
        cpu: Callable[..., _Result],
        cuda: Callable[..., _Result] | None = None,
        onnx: Callable[..., _Result] | None = None,
    ) -> None:
        self.name = schema[: schema.index("(")]
        self._outputs = outputs
        self._cpu = cpu
        self._cuda = cuda or self._launch
        self._onnx = onnx
        self._apply: Callable[..., _Result] | None = None
        parameters = schema[len(self.name) + 1 : schema.index(") ->")].split(", ")
        self._tensors = [place for place, each in enumerate(parameters) if each.startswith("Tensor")]
        if _REGISTERS:
            self._definition = torch.library.custom_op(
                f"ops::{self.name}",
                _without_none(self._run),
                schema=schema[len(self.name) :],
                mutates_args=re.findall(r"Tensor\(\w+!\)\?? (\w+)", schema),
            )
            self._definition.register_fake(_without_none(outputs))
            self._registered: Callable[..., _Result] = getattr(torch.ops.ops, self.name).default

    def register_autograd(self, backward: Callable[..., Any], *, setup_context: Callable[..., None]) -> None:
        """As `torch.library.register_autograd`, on every torch. Without it, the results have no gradient.

        `setup_context(ctx, inputs, output)` saves what `backward(ctx, *grads)` needs. torch.compile traces
        both, so `backward` reaches its kernels through another Operator.
        """

        # An autograd function may return None from torch 1.9.
        run = self._run if TORCH >= (1, 9) else _without_none(self._run)

        def forward(ctx: Any, *arguments: Any) -> _Result:
            output = run(*arguments)
            setup_context(ctx, arguments, output)
            return output

        backward = first_order_only(self.name, backward)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self.name, (torch.autograd.Function,), methods)
        self._apply = _quickly_applied(function)
        if _REGISTERS:
            self._definition.register_autograd(backward, setup_context=setup_context)

    def __call__(self, *arguments: Any) -> _Result:
        # Going through the dispatcher doubles the cost of a small call, so only tracing does.
        if _REGISTERS and (is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()):
            return self._trace(*arguments)
        wants_grad = False
        for place in self._tensors:
            each = arguments[place]
            if each is None:
                continue
            # Any other type may have no memory behind it.
            if _REGISTERS and type(each) not in _PLAIN_TENSORS:
                return self._trace(*arguments)
            if each.requires_grad:
                wants_grad = True

        if not (wants_grad and torch.is_grad_enabled()):
            return self._run(*arguments)
        if self._apply is not None:
            return self._apply(*arguments)
        with torch.no_grad():
            return self._run(*arguments)

    def _trace(self, *arguments: Any) -> _Result:
        if self._onnx is not None and torch.onnx.is_in_onnx_export():
            return self._onnx(*arguments)
        if self._apply is not None:
            return self._registered(*arguments)
        # torch.jit.trace doesn't record no_grad, and torch.export can't save one that has no result.
        return self._registered(*map(_detached, arguments))

    def _run(self, *arguments: Any) -> _Result:
        if not arguments[0].is_cuda:
            return self._run_off_gpu(*arguments)
        if not _REGISTERS and torch._C._get_tracing_state():
            raise RuntimeError(f"{self.name}: torch.jit.trace can record ops on CUDA only from torch 2.4")
        # Without a device, these two mean CUDA. The context manager would cost as much as a small call.
        if not torch.is_autocast_enabled():
            return self._cuda(*arguments)
        torch.set_autocast_enabled(False)
        try:
            return self._cuda(*arguments)
        finally:
            torch.set_autocast_enabled(True)

    def _run_off_gpu(self, *arguments: Any) -> _Result:
        device = arguments[0].device.type
        if autocast_enabled(device):
            with autocast_disabled(device):
                return self._run_off_gpu(*arguments)
        if device == "cpu":
            result: _Result = _conformed(self._cpu(*arguments), self._outputs(*arguments))
            return result
        if device == "meta":
            return self._outputs(*arguments)
        raise ValueError(f"{self.name}: tensors must be on the CPU or a CUDA GPU, not on {device}")

    def _launch(self, *arguments: Any) -> _Result:
        result = self._outputs(*arguments)
        written: Any = (result,) if isinstance(result, Tensor) else result or ()
        launch(self.name, *arguments, *written)
        return result


def _quickly_applied(function: Any) -> Callable[..., Any]:
    """`function.apply`, without the microseconds that its Python spends on a `torch.func` not in use."""
    if not _REGISTERS:
        return function.apply  # type: ignore[no-any-return]
    plainly = super(torch.autograd.Function, function).apply
    transformed = torch._C._are_functorch_transforms_active
    return lambda *arguments: (function.apply if transformed() else plainly)(*arguments)


def _detached(argument: Any) -> Any:
    return argument.detach() if isinstance(argument, Tensor) and argument.is_floating_point() else argument


def _without_none(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """A registered operator's results are all tensors."""

    def filled(*arguments: Any) -> Any:
        result = function(*arguments)
        if not isinstance(result, tuple):
            return result
        return tuple(arguments[0].new_empty(0) if each is None else each for each in result)

    return filled


def _conformed(result: Any, like: Any) -> Any:
    """Compiled code relies on the dtypes and strides that `outputs` gave."""
    if not isinstance(like, Tensor):
        return like and tuple(map(_conformed, result, like))
    return result if (result.dtype, result.stride()) == (like.dtype, like.stride()) else like.copy_(result)
