"""Finds and loads the compiled parts, at first use: the kernels, and a binding if one fits this torch."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

import torch

from . import _advice, _checks
from ._errors import CudaError
from ._version import TORCH

KERNELS = "ops_kernels.dll" if sys.platform == "win32" else "libops_kernels.so"
_STABLE_BINDING = "libops_torch_stable.so"
# In the order of DType, in csrc/launcher/tensor.h.
_DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64, torch.bool, torch.bfloat16),
)


def libraries() -> dict[str, Path]:
    """The compiled files of this build, by name. An editable install spreads the package over two folders."""
    folders = sys.modules["ops"].__path__
    pattern = f"*{Path(KERNELS).suffix}"
    return {path.name: path for folder in folders for path in sorted(Path(folder, "lib").glob(pattern))}


def binding_name() -> str:
    if TORCH >= (2, 10):
        return _STABLE_BINDING
    return f"libops_torch{TORCH[0]}.{TORCH[1]}_abi{int(torch.compiled_with_cxx11_abi())}.so"


def why_no_binding() -> str | None:
    """None if there is a binding to use."""
    if os.environ.get("OPS_BINDING") == "0":
        return "OPS_BINDING is 0"
    if binding_name() not in libraries():
        return f"this build has none for torch {torch.__version__}"
    # Between two releases, torch's C++ may differ from both in ways that loading doesn't reveal.
    if TORCH < (2, 10) and not re.fullmatch(r"[\d.]+(\.post\d+)?(\+(cu\d+|cpu))?", torch.__version__):
        return f"torch {torch.__version__} is not one of PyTorch's releases"
    return None


def _open(path: Path) -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL(str(path))
    except OSError as error:
        raise CudaError(_advice.unloadable(path.name, error)) from error


@functools.lru_cache(maxsize=None)
def load_kernels() -> ctypes.PyDLL:
    path = libraries().get(KERNELS)
    if path is None:
        raise CudaError(_advice.no_kernels())
    kernels = _open(path)
    kernels.ops_targets.restype = ctypes.c_char_p
    return kernels


@functools.lru_cache(maxsize=None)
def load_binding() -> Callable[[int], int]:
    """Returns the function that gives a device's current stream, and registers `torch.ops.ops._sum`."""
    current_stream = _open(libraries()[binding_name()]).ops_current_stream
    current_stream.restype = ctypes.c_int64
    return current_stream


def stream_source() -> Callable[[int], int]:
    """What gives a device's current stream: the binding if one fits, and otherwise torch's Python."""
    if why_no_binding() is None:
        with suppress(CudaError):
            return load_binding()
    # From torch 1.13. It makes no Stream object.
    raw: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda device: int(torch.cuda.current_stream(device).cuda_stream))


def targets() -> list[str]:
    """What the kernels were compiled for, such as `sm_90` and `compute_90`."""
    text: bytes = load_kernels().ops_targets()
    return text.decode().split()


@functools.lru_cache(maxsize=None)
def launcher(entry: str) -> Callable[[tuple[object, ...]], bytes | None]:
    """A function that calls the entry with a tuple of arguments, and returns its error message, if any."""
    kernels = _connected_kernels()
    function = getattr(kernels, f"ops_entry_{entry}", None)
    if function is None:
        raise RuntimeError(f"the kernels library of ops has no entry named {entry}")
    call: Callable[..., bytes | None] = kernels.ops_function(ctypes.py_object(_address(function)))
    return call


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


@functools.lru_cache(maxsize=None)
def _connected_kernels() -> ctypes.PyDLL:
    """Gives csrc/launcher/python.cpp what it needs to read arguments."""
    kernels = load_kernels()
    is_negated = getattr(torch.Tensor, "is_neg", lambda _: False)
    dlpack = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    given = (None, int, float, torch.Tensor, _DTYPES, is_negated, stream_source(), torch.nn.Parameter, dlpack)
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(
        lambda name: _address(ctypes.pythonapi[name.decode()])
    )
    kernels.ops_connect.restype = kernels.ops_function.restype = ctypes.py_object
    _checks.quick_traits = kernels.ops_connect(find, ctypes.py_object(given))
    return kernels
