"""Projects that know nothing of kernelship, built beside a real torch. All but one test share its install."""

import json
import re
import shutil
import sys
import tarfile
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import rig

from kernelship.facts import CudaVersion, TorchVersion
from kernelship.toolchain.cuda import driver_stub
from kernelship.toolchain.environments import VirtualEnvironment
from kernelship.toolchain.torch_install import TorchVariant, copy_of_torch

PROJECTS = Path(__file__).with_name("extensions")
CELL = "cu130.torch2.11-py3.12"
GRID = ["--torch=2.11", "--python=3.12", "--arch-list=8.0;9.0+PTX"]


def release(project, out, *flags, grid=GRID, **options):
    result = rig.kernelship("release", project, f"--out={out}", "--json", *grid, *flags, **options)
    return SimpleNamespace(**json.loads(result.stdout), said=result.stderr)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def line_of(file, text):
    (number,) = (number for number, line in enumerate(file.read_text().splitlines(), 1) if text in line)
    return f"{file.name}:{number}"


def fresh(project):
    """Makes the source one that the cache has never seen, so that the build really runs."""
    (project / "NONCE").write_text(uuid.uuid4().hex)
    return project


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    """The project with every habit, released from a git tree that is full of stale output."""
    folder = tmp_path_factory.mktemp("workstation")
    project = fresh(shutil.copytree(PROJECTS / "workstation", folder / "my project"))
    for stale in (
        "build/lib.linux-x86_64-cpython-312/workstation/removed.py",
        "workstation/_C.cpython-38-x86_64.so",
    ):
        (project / stale).parent.mkdir(parents=True, exist_ok=True)
        (project / stale).write_text("stale")
    (folder / "ready-made.whl").write_text("built elsewhere")
    with rig.serve(folder) as site:
        (project / "kernelship.toml").write_text(
            f'environment.WORKSTATION_WHEEL_URL = "{site.url}/ready-made.whl"\n'
        )
        rig.commit(project)
        before = contents(project)
        outcome = release(project, folder / "dist")
    (artifact,) = outcome.artifacts
    return SimpleNamespace(
        **vars(outcome), project=project, dist=folder / "dist", artifact=artifact, before=before, site=site
    )


def test_the_wheel_is_labelled_and_requires_its_torch(workstation):
    assert workstation.artifact["path"].startswith(
        "wheels/workstation-0.3+cu130.torch2.11-cp312-cp312-manylinux"
    )
    assert workstation.artifact["requires_torch"] == "torch==2.11.*"
    assert workstation.artifact["toolchain"]["torch"] == "2.11.0+cu130"
    assert [test["status"] for test in workstation.artifact["tests"]] == ["passed"]


def test_the_requested_targets_replace_hard_coded_ones(workstation):
    assert (workstation.artifact["sass"], workstation.artifact["ptx"]) == (["sm_80", "sm_90"], ["compute_90"])


@pytest.mark.parametrize(
    ("code", "notice"),
    [
        ("-gencode", "passes nvcc -gencode=arch=compute_61,code=sm_61; the cell's targets were used"),
        ("-march=native", "passes -march=native"),
        ("flags = [", "asks for C++14, which torch 2.11 refuses; C++17 was used"),
        ("is_available", "calls torch.cuda.is_available()"),
        ("get_device_capability", "calls torch.cuda.get_device_capability()"),
        ("urlretrieve", "tries to download a wheel"),
    ],
)
def test_each_override_is_told_with_its_line(workstation, code, notice):
    assert f"{CELL}: {line_of(workstation.project / 'setup.py', code)} {notice}" in workstation.said


def test_no_ready_made_wheel_is_fetched(workstation):
    assert workstation.site.requests == []


def test_the_tree_is_untouched_and_its_stale_output_is_left_out(workstation):
    assert contents(workstation.project) == workstation.before
    names = [
        name for name in rig.members(workstation.dist, "0.3+cu130.torch2.11") if ".dist-info" not in name
    ]
    assert [re.sub(r"-\w+-linux-gnu", "", name) for name in names] == [
        "workstation/_C.cpython-312.so",
        "workstation/__init__.py",
    ]


def test_it_installs_from_the_index_and_uses_cublas_and_openmp(workstation, shared_cache):
    variant = TorchVariant(TorchVersion(2, 11), CudaVersion(13, 0))
    with shared_cache.scratch() as scratch:
        log = scratch / "log"
        environment = copy_of_torch(shared_cache, [variant], "3.12", "", scratch / "environment", log)
        with rig.serve(workstation.dist) as site:
            environment.install(["workstation==0.3+cu130.torch2.11"], log, index=f"{site.url}/simple")
        (scratch / "libcuda.so.1").symlink_to(driver_stub(shared_cache, variant.cuda))
        code = "import torch, workstation; print(workstation.describe())"
        result = rig.run(environment.python, "-I", "-c", code, env={"LD_LIBRARY_PATH": str(scratch)})
    assert result.stdout.strip() == "('CUDA', 80, 13, 2)"


def test_an_sdist_for_another_run_compiles_nothing_again(workstation, tmp_path):
    """Its folders, and torch's, have other names than in the first run."""
    with tarfile.open(tmp_path / "workstation-0.3.tar.gz", "w:gz") as sdist:
        sdist.add(
            workstation.project,
            "workstation-0.3",
            filter=lambda member: None if ".git" in member.name else member,
        )
        sdist.add(__file__, "workstation-0.3/PKG-INFO.txt")
    again = release(tmp_path / "workstation-0.3.tar.gz", tmp_path / "dist", "--no-test")
    assert f"Building {CELL}" in again.said
    assert again.compiled == {}
    version = workstation.artifact["version"]
    first, second = (rig.members(dist, version) for dist in (workstation.dist, tmp_path / "dist"))
    # Only an sdist's wheel says where its source came from.
    differing = {Path(name).name for name in first | second if first.get(name) != second.get(name)}
    assert differing == {"source.json", "RECORD"}


def test_a_cmake_project_in_a_subdirectory_makes_one_abi3_wheel_with_its_tag_as_version(tmp_path):
    project = fresh(shutil.copytree(PROJECTS / "with_cmake", tmp_path / "project"))
    rig.commit(project, tag="v2.5")
    outcome = release(project, tmp_path / "dist", "--python=3.13")
    (artifact,) = outcome.artifacts
    assert artifact["path"].startswith("wheels/with_cmake-2.5+cu130.torch2.11-cp310-abi3-manylinux")
    assert (artifact["python"], artifact["requires_torch"]) == (None, "torch==2.11.*")
    assert (artifact["sass"], artifact["ptx"]) == (["sm_80", "sm_90"], ["compute_90"])
    assert [test["status"] for test in artifact["tests"]] == ["passed"]
    assert any(".libs/libxxhash" in name for name in rig.members(tmp_path / "dist", artifact["version"]))
    assert f"{line_of(project / 'native/CMakeLists.txt', 'CUDA_ARCHITECTURES')} passes nvcc" in outcome.said
    assert "the project requires torch<2.2; the wheel requires torch 2.11" in outcome.said


KERNEL = "__global__ void fill(int* out) {\n  *out = 1;\n}\n"
SETUP = """\
import os, subprocess
from setuptools import Extension, setup
objects = []
if os.environ.get("WITH_CUDA", "1") == "1":
    subprocess.run(["nvcc", "-c", "-Xcompiler=-fPIC", "src/kernel.cu", "-o", "kernel.o", *FLAGS], check=True)
    objects = ["kernel.o"]
extension = Extension("small._ops", ["src/ops.cpp"], extra_objects=objects, libraries=["cudart"])
setup(name="small", version="1", packages=["small"], ext_modules=[extension])
"""


def small(folder, *, kernel=KERNEL, host="", flags=(), config="", setup=SETUP):
    """A project that doesn't import torch to build, and so takes a few seconds."""
    files = {"src/kernel.cu": kernel, "src/ops.cpp": host, "small/__init__.py": "", "kernelship.toml": config}
    for name, text in (files | {"setup.py": setup.replace("FLAGS", repr(flags))}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return fresh(folder)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            {"kernel": KERNEL.replace("1;", "one + two;")},
            'the build failed: src/kernel.cu(2): error: identifier "one" is undefined',
        ),
        (
            {"setup": "import os\nimport absent_package\n"},
            "setup.py:2: ModuleNotFoundError: No module named 'absent_package'. The project's build imports",
        ),
        (
            {"config": 'environment.WITH_CUDA = "0"'},
            "never called nvcc: it chose the CPU alone, another compiler or a ready-made binary. "
            'See setup.py:4 (if os.environ.get("WITH_CUDA"',
        ),
        (
            {"host": "void absent();\nvoid call() { absent(); }\n"},
            "linux-gnu.so: OSError: undefined symbol: _Z6absentv",
        ),
        (
            {"flags": ["-arch=sm_75"], "config": "override-arch-flags = false"},
            "lacks sm_80, sm_90, compute_90 for fill (its PTX is compute_75). Look for flags that override "
            "the arch list, or declare an exception. See setup.py:5",
        ),
    ],
    ids=["compiler", "setup.py", "cpu-only", "never-imported-library", "own-targets"],
)
def test_a_fault_is_named_with_its_cell_and_no_traceback(tmp_path, fault, message):
    outcome = release(small(tmp_path / "small", **fault), tmp_path / "dist", status=1)
    (failure,) = outcome.failures
    assert failure["name"] == CELL
    assert message in failure["message"]
    assert "Traceback" not in outcome.said
    assert not list(tmp_path.glob("dist/**/*.whl"))


def test_a_wheel_that_turns_out_abi3_is_built_once_and_may_need_a_gpu_to_import(tmp_path):
    options = 'options=dict(bdist_wheel=dict(py_limited_api="cp310")), name='
    # The library lies at the top of the wheel, and is no module that could be imported.
    project = small(tmp_path / "small", setup=SETUP.replace("name=", options).replace("small._ops", "libops"))
    (project / "small/__init__.py").write_text("import torch\ntorch.cuda.get_device_capability()\n")
    outcome = release(project, tmp_path / "dist", "--python=3.13")
    (artifact,) = outcome.artifacts
    assert "-cp310-abi3-" in artifact["path"]
    assert "3.13" not in outcome.said
    assert (
        artifact["tests"][0]["note"]
        == "small can't be imported without a GPU, so only its libraries were loaded"
    )


@pytest.mark.parametrize(
    ("argument", "flags", "runs"),
    [
        ("", [], [False]),
        ("", ["--no-fast-build"], [False, False]),
        ('setup_requires=["six"],', [], [False, True]),
    ],
    ids=["fast", "switched off", "setup_requires"],
)
def test_setup_py_runs_a_second_time_only_if_it_has_to(tmp_path, argument, flags, runs):
    setup = f"""import importlib.util
with open({str(tmp_path / "runs")!r}, "a") as runs:
    print(bool(importlib.util.find_spec("six")), file=runs)
{SETUP.replace("name=", f"{argument} name=")}"""
    release(small(tmp_path / "small", setup=setup), tmp_path / "dist", "--no-test", *flags)
    assert (tmp_path / "runs").read_text().split() == list(map(str, runs))


def test_a_package_that_was_swept_in_from_a_larger_one_fails_no_wheel(tmp_path):
    project = small(tmp_path / "small", setup=SETUP.replace('["small"]', '["small", "modules"]'))
    (project / "modules").mkdir()
    (project / "modules/__init__.py").write_text("from ..functions import attention\n")
    ((test,),) = (artifact["tests"] for artifact in release(project, tmp_path / "dist").artifacts)
    assert test["status"] == "passed"
    assert test["note"].startswith("modules is written as a part of another package")


@pytest.mark.long
def test_nvcc_12_compiles_the_pybind11_of_an_old_torch(tmp_path):
    setup = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extensions = [CUDAExtension("small._ops", ["src/kernel.cu"])]
setup(name="small", packages=["small"], ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
"""
    kernel = f"#include <torch/extension.h>\n{KERNEL}PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {{}}\n"
    project = small(tmp_path / "small", setup=setup, kernel=kernel)
    (artifact,) = release(project, tmp_path / "dist", grid=["--torch=2.2", "--arch-list=8.0"]).artifacts
    assert (artifact["version"], artifact["tests"][0]["status"]) == ("0.0.0+cu121.torch2.2", "passed")


def test_a_variant_that_pypi_lacks_comes_from_the_torch_index(tmp_path):
    """Against a stand-in for torch, in a cache that holds no real one."""
    rig.write_torch_index(tmp_path / "index/cpu", ["2.11.0+cpu", "2.11.1+cpu"])
    env = {"KERNELSHIP_CACHE_DIR": str(tmp_path / "cache")}
    setup = SETUP.replace('"WITH_CUDA", "1") == "1"', '"FORCE_CUDA")').replace('["cudart"]', "[]")
    with rig.serve(tmp_path / "index") as site:
        project = small(tmp_path / "small", setup=setup, config=f'torch-index = "{site.url}"')
        outcome = release(project, tmp_path / "dist", "--cuda=cpu", grid=GRID[:2], env=env)
    (artifact,) = outcome.artifacts
    assert (artifact["version"], artifact["variant"]) == ("1+cpu.torch2.11", "cpu")
    assert artifact["toolchain"]["torch"] == "2.11.0+cpu"
    assert [(test["status"], test["torch"]) for test in artifact["tests"]] == [("passed", "2.11.0+cpu")]
    assert outcome.said.count("Installing torch 2.11+cpu for Python 3.12: done") == 1
    shutil.rmtree(tmp_path / "cache")


def test_torchvision_alone_comes_from_the_index_of_a_torch_variant(tmp_path, monkeypatch):
    for index, vision, other in (("pypi", "0.26.0", "2"), ("cpu", "0.26.0+cpu", "1")):
        rig.write_empty_package(tmp_path / index, "torchvision", vision)
        rig.write_empty_package(tmp_path / index, "other", other)
    with rig.serve(tmp_path) as site:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{site.url}/pypi")
        environment = VirtualEnvironment(tmp_path / "environment", f"{site.url}/cpu")
        environment.create(Path(sys.executable), tmp_path / "log")
        environment.install(["torchvision", "other"], tmp_path / "log")
    assert environment.packages == ["other-2", "torchvision-0.26.0+cpu"]
