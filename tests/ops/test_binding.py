"""The installed binding and kernels library, on CPU tensors."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import ops
from ops import _loader
from ops._launch import launch
from ops._version import TORCH

compiled = pytest.mark.skipif("+cu" not in ops.__version__, reason="this build of ops has no CUDA code")


def test_the_self_check_passes():
    result = subprocess.run([sys.executable, "-m", "ops"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"ops {ops.__version__}," in result.stdout
    assert "cpu      ok" in result.stdout


def test_the_self_check_fails_when_a_cuda_build_lacks_its_libraries(monkeypatch, capsys):
    from ops import __main__ as self_check

    monkeypatch.setattr(self_check, "__version__", "1.0+cu130")
    monkeypatch.setattr(_loader, "libraries", dict)
    monkeypatch.setattr(_loader, "launcher", lambda entry: _loader.load_kernels.__wrapped__())
    assert self_check.main() == 1
    output = capsys.readouterr().out
    assert "cpu      ok" in output
    assert "kernels  FAILED" in output
    assert "has no CUDA code" in output


@pytest.fixture
def broken_binding(tmp_path, monkeypatch):
    """This build, with a binding for this torch that can't be loaded."""
    file = tmp_path / _loader.binding_name()
    file.write_text("not a library")
    libraries = {**_loader.libraries(), file.name: file}
    monkeypatch.delenv("OPS_BINDING", raising=False)
    monkeypatch.setattr(torch, "__version__", "{}.{}.0+cu126".format(*TORCH))
    monkeypatch.setattr(_loader, "libraries", lambda: libraries)
    monkeypatch.setattr(_loader, "load_binding", _loader.load_binding.__wrapped__)


def test_torch_gives_the_stream_when_the_binding_does_not_load(broken_binding, monkeypatch):
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 70 + device, raising=False)
    assert _loader.stream_source()(1) == 71
    # Before torch 1.13.
    monkeypatch.delattr(torch._C, "_cuda_getCurrentRawStream")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=80 + device))
    assert _loader.stream_source()(1) == 81


def test_the_self_check_fails_when_the_binding_does_not_load(broken_binding, capsys):
    from ops import __main__ as self_check

    assert self_check.main() == 1
    assert f"could not load {_loader.binding_name()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("version", "fits"),
    [
        ("2.5.1+cu124", True),
        ("2.5.1", True),
        ("2.5.0a0+872d972e41.nv24.08", False),
        ("2.5.0.dev20240901+cu124", False),
        ("2.11.0a0+gitabcdef0", True),
    ],
)
def test_only_the_stable_binding_is_used_between_releases(monkeypatch, version, fits):
    monkeypatch.delenv("OPS_BINDING", raising=False)
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(_loader, "TORCH", tuple(map(int, version.split(".")[:2])))
    monkeypatch.setattr(_loader, "libraries", lambda: {_loader.binding_name(): None})
    assert (_loader.why_no_binding() is None) == fits


@compiled
def test_the_self_check_passes_without_a_binding():
    output = subprocess.check_output([sys.executable, "-m", "ops"], env={**os.environ, "OPS_BINDING": "0"})
    assert b"binding  not used: OPS_BINDING is 0" in output
    assert b"kernels  ok" in output


def test_the_label_says_whether_there_is_cuda_code():
    assert ("+cu" in ops.__version__) == (_loader.KERNELS in _loader.libraries())


@compiled
@pytest.mark.parametrize(("scale", "shift", "expected"), [(0.5, None, 1), (3, -7, -1), (1.0, True, 3)])
def test_each_kind_of_argument_arrives(scale, shift, expected):
    out = torch.zeros(4)
    launch("scale_and_shift", torch.tensor([2.0]).expand(2), scale, shift, out[1::2])
    assert out.tolist() == [0, expected, 0, expected]


@compiled
@pytest.mark.parametrize(
    ("entry", "middle", "message"),
    [
        ("absent", (), "no entry named absent"),
        ("scale_and_shift", (1.0,), "expected 4 arguments, not 3"),
        ("scale_and_shift", (None, 1), "argument 2 must be a number"),
        ("scale_and_shift", (1.0, 1.5), "argument 3 must be an integer"),
        ("scale_and_shift", (1.0, 2**31), "argument 3 does not fit in 32 bits"),
    ],
)
def test_a_call_that_does_not_fit_its_entry_raises(entry, middle, message):
    with pytest.raises(RuntimeError, match=message) as caught:
        launch(entry, torch.zeros(1), *middle, torch.zeros(1))
    assert not isinstance(caught.value, ops.CudaError)


@compiled
@pytest.mark.parametrize(
    ("scale", "error"), [(2**64, OverflowError), (object(), TypeError), ("a", TypeError)]
)
def test_an_argument_that_python_cannot_convert_raises_its_own_error(scale, error):
    with pytest.raises(error):
        launch("scale_and_shift", torch.zeros(1), scale, None, torch.zeros(1))


@compiled
@pytest.mark.skipif(TORCH < (1, 11), reason="needs torch 1.11")
def test_a_tensor_that_does_not_hold_its_values_is_read_as_torch_reads_it():
    out = torch.ones(2)
    launch("scale_and_shift", torch.tensor([1j, 2j]).conj().imag, 1.0, None, out)
    assert out.tolist() == [-1, -2]
    launch("scale_and_shift", torch._efficientzerotensor(2), 1.0, 5, out)
    assert out.tolist() == [5, 5]


class Subclass(torch.Tensor):
    """It is asked through Python, as every tensor is where torch lacks DLPack's exchange API."""


@compiled
@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
def test_a_tensor_is_described_alike_in_both_ways(kind):
    out = torch.zeros(2)
    launch("scale_and_shift", torch.arange(6.0)[1::3].as_subclass(kind), 1.0, None, out)
    assert out.tolist() == [1, 4]
    for dtype in (*_loader._DTYPES, torch.complex64):
        name = "other dtype" if dtype.is_complex else str(dtype)[len("torch.") :]
        with pytest.raises(RuntimeError, match=f"not a 2-D {name}$"):
            launch("scale_and_shift", torch.zeros(1, 2, dtype=dtype).as_subclass(kind), 1.0, None, out)
    with pytest.raises(RuntimeError, match="too many dimensions"):
        launch("scale_and_shift", torch.zeros([1] * 9).as_subclass(kind), 1.0, None, out)


@compiled
def test_a_passed_check_still_refuses_any_other_tensor_once_the_kernels_are_loaded():
    launch("scale_and_shift", torch.zeros(1), 1.0, None, torch.zeros(1))
    a = torch.zeros(2, 4, 3)
    ops.nn_distance(a, a)
    others = a[:1], a[..., None], a.view(2, 3, 4), a.int(), a.double(), a.to("meta"), a.to_sparse(), None
    for wrong in others * 2:
        with pytest.raises((TypeError, ValueError), match="setb"):
            ops.nn_distance(a, wrong)


@compiled
def test_a_call_keeps_no_reference_to_its_tensors():
    values = torch.zeros(1)
    before = sys.getrefcount(values), sys.getrefcount(torch.float32)
    launch("scale_and_shift", values, 1.0, None, values)
    after = sys.getrefcount(values), sys.getrefcount(torch.float32)
    assert before == after


@compiled
def test_the_first_call_can_be_captured_in_a_graph(cuda):
    if not hasattr(torch.cuda, "graph"):
        pytest.skip("needs torch 1.10")
    script = """
import torch, ops
a, b, graph = torch.zeros(1, 1, 3).cuda(), torch.ones(1, 1, 3).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    distance, _ = ops.nn_distance(a, b)
graph.replay()
print(distance.item())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "3.0"
