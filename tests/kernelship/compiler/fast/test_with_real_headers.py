"""The short way against the whole file, with the headers of real torch versions."""

import io
import re
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from kernelship.facts import TorchVersion, torch_releases
from kernelship.toolchain.host import host_toolchain
from kernelship.toolchain.torch_headers import torch_headers

pytestmark = pytest.mark.long

VERSIONS = {"1.13": "12.4", "2.4": "12.4", "2.10": "13.0", str(max(torch_releases())): "13.0"}
FLAGS = ["--expt-relaxed-constexpr", "-Xcompiler=-fPIC", "-w"]

BINDS = """
#define LIKE(kind, tensor) torch::kind##_like(tensor)
namespace {
template <class T> __global__ void shrink(torch::PackedTensorAccessor32<T, 1> values, T* out, T by) {
  const auto index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = std::abs(values[index]) > by ? values[index] - by : T(std::exp(values[index]));
}
}
torch::Tensor run(const torch::Tensor& values, double by) {
  TORCH_CHECK(values.dim() == 1, "one dimension, and not ", values.sizes(), " of ", values.dtype());
  const c10::OptionalDeviceGuard guard(device_of(values));
  auto out = LIKE(zeros, values);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(values.scalar_type(), "run", [&] {
    shrink<scalar_t><<<1, 32>>>(values.packed_accessor32<scalar_t, 1>(), out.data_ptr<scalar_t>(), by);
  });
  return (2 * out + values).clamp_min(0).sum({0}) / std::get<0>(at::max(out, 0));
}
PYBIND11_MODULE(binds, module) { module.def("run", &run); }
"""
# The dispatcher, autograd, a module and indexing.
NEEDS_ALL = """
struct Twice : torch::autograd::Function<Twice> {
  using Tensors = torch::autograd::variable_list;
  static at::Tensor forward(torch::autograd::AutogradContext*, at::Tensor x) { return x * 2; }
  static Tensors backward(torch::autograd::AutogradContext*, Tensors gradients) { return {gradients[0] * 2}; }
};
at::Tensor twice(at::Tensor x) {
  return Twice::apply(torch::nn::Linear(2, 2)(x.index({torch::indexing::Slice(1)})));
}
TORCH_LIBRARY(needs_all, library) { library.def("twice", &twice); }
"""


@pytest.fixture(params=VERSIONS)
def real(request, compilers, shared_cache):
    headers = torch_headers(shared_cache, TorchVersion.parse(request.param), host_toolchain(shared_cache))
    python, versions = Path(sysconfig.get_path("include")), (request.param, VERSIONS[request.param])
    return lambda fast: compilers(headers.parent, python, torch=versions[0], cuda=versions[1], fast=fast)


def device_code(made):
    return ELFFile(io.BytesIO(made.object)).get_section_by_name(".nv_fatbin").data()


def host_code(made):
    """Each function's instructions and callees. Nothing is inlined, so another overload would show."""
    Path("listed.o").write_bytes(made.object)
    listing = subprocess.check_output(
        ["cell/bin/objdump", "-dr", "--no-show-raw-insn", "listed.o"], text=True
    )
    # A constructor or a destructor has two names, and either can be listed.
    _, *parts = re.split(r"\n[0-9a-f]+ <(.*)>:\n", re.sub(r"([CD])1(?=[EI])", r"\g<1>2", listing))
    # objdump guesses a name for each address that the linker has yet to fill in.
    step = re.compile(r"^ +\w+:\t(?!nop)(\w+)|<(_Z\w+)>\n(?!\t)|R_X86_64_\w+\s+(_Z\w+)", re.M)
    functions = defaultdict(list)
    for name, code in zip(parts[::2], parts[1::2], strict=True):
        functions[name].append(["".join(groups) for groups in step.findall(code)])
    return functions


def has_same_calls(one, other):
    """Either may have more: gcc drops a clean-up if it has already seen that a callee never throws."""
    fewer, more = sorted(([step for step in code if step.startswith("_Z")] for code in (one, other)), key=len)
    remaining = iter(more)
    return all(call in remaining for call in fewer)


def assert_same_host_code(short, whole):
    """The whole file also has static functions that nothing calls."""
    short, whole = host_code(short), host_code(whole)
    differing = [(name, code) for name in short for code in short[name] if code not in whole[name]]
    assert len(differing) < len(short) / 100
    assert [
        name for name, code in differing if not any(has_same_calls(code, each) for each in whole[name])
    ] == []


def test_a_cuda_file_that_binds_with_pybind11_has_the_same_code(real):
    short, whole = (real(fast)("binds.cu", BINDS, *FLAGS) for fast in (True, False))
    assert (short.retried, short.trapped) == (False, [])
    assert device_code(short) == device_code(whole)
    assert_same_host_code(short, whole)


def test_a_file_that_needs_the_full_headers_has_the_same_code(real):
    short, whole = (real(fast)("needs_all.cpp", NEEDS_ALL) for fast in (True, False))
    assert (short.retried, short.trapped) == (False, [])
    assert_same_host_code(short, whole)
