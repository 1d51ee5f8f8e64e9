"""`kernelship run`, beside a real torch. The sources need none of its headers, so they compile fast."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import rig

from kernelship.binaries import read_library, survey
from kernelship.facts import CudaVersion, TorchVersion
from kernelship.toolchain.torch_install import TorchVariant, copy_of_torch

KERNEL = """
#include <Python.h>
#include "answer.h"
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
__global__ void fill(int* out) { *out = ANSWER; }
static int add(PyObject* module) { return PyModule_AddIntConstant(module, "answer", ANSWER + MORE); }
static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void*)add}, {0, nullptr}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plugin", nullptr, 0, nullptr, slots};
extern "C" PyObject* INIT(TORCH_EXTENSION_NAME)() { return PyModuleDef_Init(&definition); }
"""
# As real projects do, it has an empty arch list, a fixed one, an old standard and its own folder.
LOAD = """
import importlib, os, sys
from torch.utils.cpp_extension import load

def plugin(more=0):
    os.environ["TORCH_CUDA_ARCH_LIST"] = ""
    flags = [f"-DMORE={more}", "-std=c++14", "-gencode=arch=compute_35,code=sm_35"]
    module = load("plugin", ["kernel.cu"], extra_cuda_cflags=flags, build_directory=".")
    assert importlib.import_module(module.__name__) is module
    return module
"""


@pytest.fixture(scope="module")
def environment(shared_cache):
    with shared_cache.scratch() as scratch:
        variant = TorchVariant(TorchVersion(2, 11), CudaVersion(13, 0))
        yield copy_of_torch(
            shared_cache, [variant], "3.12", "", scratch / "environment", scratch / "log"
        ).path


@pytest.fixture
def project(tmp_path):
    (tmp_path / "kernel.cu").write_text(f"// {tmp_path}, so that no earlier run has compiled it.{KERNEL}")
    (tmp_path / "answer.h").write_text("#define ANSWER 42\n")
    (tmp_path / "loading.py").write_text(LOAD)
    return tmp_path


@pytest.fixture
def start(environment, project):
    """Only the first start of a test can reach the network."""

    def popen(*command, gpu="A100", **options):
        offline = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:9") if started else {}
        started.append(command)
        return subprocess.Popen(
            [
                sys.executable,
                "-m",
                "kernelship",
                "run",
                f"--env={environment}",
                f"--gpu={gpu}",
                "--",
                *command,
            ],
            cwd=project,
            env=os.environ | offline | {"PYTHONDONTWRITEBYTECODE": "1"},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )

    started = []
    return popen


def finish(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out.split(), err


def python(code):
    return "python", "-c", f"from loading import *\n{code}"


def targets(library):
    return list(map(str, survey(read_library(Path(library))).sass))


def test_builds_are_kept_by_source_flags_and_gpu(start, project):
    script = python("for more in (0, 1): print((module := plugin(more)).answer, module.__file__)")
    (answer, library, other, _), said = finish(start(*script))
    assert (answer, other, targets(library)) == ("42", "43", ["sm_80"])
    assert "asks for C++14" in said
    assert "compute_35" in said
    assert sorted(path.name for path in project.iterdir()) == ["answer.h", "kernel.cu", "loading.py"]

    built = Path(library).stat().st_mtime_ns
    (_, on_hopper), _ = finish(
        start(*python("print((module := plugin()).answer, module.__file__)"), gpu="H100")
    )
    assert targets(on_hopper) == ["sm_90"]

    (again, _, _, _), said = finish(start(*script))
    assert (again, said.count("kernelship:"), Path(library).stat().st_mtime_ns) == ("42", 0, built)

    (project / "answer.h").write_text("#define ANSWER 7\n")
    assert finish(start(*python("print(plugin().answer)")))[0] == ["7"]


def test_a_killed_build_does_not_hang_eight_ranks_which_compile_once(start, project):
    # nvcc waits at this pipe, so the build is certain to be under way.
    (project / "answer.h").unlink()
    os.mkfifo(project / "answer.h")
    killed = start(*python("plugin()"), start_new_session=True)
    with (project / "answer.h").open("w"):
        os.killpg(killed.pid, signal.SIGKILL)
        killed.wait()
    (project / "answer.h").unlink()
    (project / "answer.h").write_text("#define ANSWER 5\n")

    ranks = """
import multiprocessing
def rank(_):
    return plugin().answer
print(*multiprocessing.get_context("fork").Pool(8).map(rank, range(8), chunksize=1))
"""
    answers, said = finish(start(*python(ranks)))
    assert (answers, said.count("building plugin")) == (["5"] * 8, 1)


def test_inline_sources_of_one_name_stay_apart_and_a_compiler_error_is_raised(start):
    code = """
import ctypes
from torch.utils.cpp_extension import load_inline
def number(text):
    source = 'extern "C" int number() { return %s; }' % text
    return ctypes.CDLL(load_inline("same", source, is_python_module=False, no_implicit_headers=True)).number()
print(number(1), number(2))
try:
    number("mistake")
except RuntimeError as error:
    print("mistake" in str(error))
"""
    assert finish(start(*python(code)))[0] == ["1", "2", "True"]


def test_the_gate_refuses_a_library_with_an_object_for_another_gpu(start, project, cuda_toolchain):
    tools = cuda_toolchain("13.0")
    (project / "old.cu").write_text("__global__ void old() {}")
    nvcc = [tools.nvcc, "-ccbin", tools.cxx, "-c", "-Xcompiler=-fPIC", "-gencode=arch=compute_75,code=sm_75"]
    subprocess.run([*nvcc, "old.cu"], cwd=project, check=True)
    code = f'load("plugin", ["kernel.cu"], extra_cuda_cflags=["-DMORE=0"], extra_ldflags=["{project}/old.o"])'
    assert "no code for compute capability 8.0" in start(*python(code)).communicate()[1]


def test_a_makefile_gets_the_compilers(start, project):
    (project / "fill.cu").write_text("__global__ void fill() {}")
    steps = "".join(f"\tnvcc -arch=sm_52 {mode} fill.cu\n" for mode in ("-c", "-M -o fill.d", "-ptx"))
    (project / "Makefile").write_text(f"fill.o: fill.cu\n{steps}")
    assert "Makefile:2 passes nvcc -arch=sm_52" in finish(start("make"))[1]
    assert targets(project / "fill.o") == ["sm_80"]
    assert "fill.cu" in (project / "fill.d").read_text()
    assert ".target sm_80" in (project / "fill.ptx").read_text()


def test_two_runs_at_once_each_get_their_own_notices(start, project):
    (project / "fill.cu").write_text("__global__ void fill() {}")
    idle = start("sh", "-c", "echo started; read line", stdin=subprocess.PIPE)
    assert idle.stdout.readline() == "started\n"
    assert "sm_52" in finish(start("nvcc", "-arch=sm_52", "-c", "fill.cu"))[1]
    assert "sm_52" not in idle.communicate("\n")[1]


def test_a_job_that_outlives_its_run_can_still_compile(start, project):
    (project / "fill.cu").write_text("__global__ void fill() {}")
    finish(start("sh", "-c", 'rm "$KERNELSHIP_SETTINGS"; nvcc -c fill.cu'))
    assert targets(project / "fill.o") == ["sm_80"]


def test_the_commands_process_has_not_started_cuda(environment, tmp_path):
    """The real driver refuses a process whose earlier program had called cuInit and then forked."""
    source = '#include <stdio.h>\n#include <unistd.h>\nint cuInit(int flags) { dprintf(1, "%d ", getpid()); }'
    rig.run("cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    command = ["run", f"--env={environment}", "--", "sh", "-c", "echo $$"]
    probing, own = rig.kernelship(*command, env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout.split()
    assert probing != own


def test_arguments_input_variables_and_the_exit_status_pass_through(start, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("MAX_JOBS", "37")
    assert finish(start("sh", "-c", "echo $MAX_JOBS"))[0] == ["37"]
    script = (
        'read line; printf "%s|" "$line" "$CUDA_VISIBLE_DEVICES" "$PYTHONHASHSEED" "$@"; yes | true; exit 7'
    )
    process = start("sh", "-c", script, "sh", "a b", "--json", "--", "$HOME", stdin=subprocess.PIPE)
    assert process.communicate("typed\n") == ("typed|3||a b|--json|--|$HOME|", "")
    assert process.returncode == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_the_terminal_and_signals_are_the_commands_own(start, number):
    ours, theirs = pty.openpty()
    # A shell starts background jobs, such as a test run, with SIGINT ignored.
    options = {"stdin": theirs, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    process = start("sh", "-c", "test -t 0 && echo terminal && exec sleep 600", **options)
    assert process.stdout.readline() == "terminal\n"
    time.sleep(0.1)
    process.send_signal(number)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), -number)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(("command", "words"), [([], "name the command"), (["loading.py"], "python SCRIPT")])
def test_a_command_that_cannot_run_is_named(start, command, words):
    process = start(*command)
    assert words in process.communicate()[1]
    assert process.returncode == 2
