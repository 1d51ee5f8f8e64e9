"""`kernelship install` from end to end, with real compilers, beside a stand-in for torch."""

import json
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest
import rig
from install_testing import KERNELS, MODULE, Environment, contents, write

from kernelship.index.dist import update_dist
from kernelship.install.destination import find_destination
from kernelship.install.stages import plan_install
from kernelship.install.wheels import build_wheel

FILES = {
    "net/__init__.py": "",
    "net/ops/__init__.py": "from . import scale_cuda\n",
    "net/ops/scale.cu": """
#include <Python.h>
__global__ void scale(float* x) { x[threadIdx.x] *= FACTOR; }
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "scale_cuda", nullptr, -1, nullptr};
PyMODINIT_FUNC PyInit_scale_cuda() {
  PyObject* made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "factor", FACTOR);
  return made;
}
""",
    "net/ops/setup.py": """
import os, subprocess, torch
from setuptools import Extension, setup
flags = ["-arch=sm_52", "-DFACTOR=" + os.environ.get("SCALE_FACTOR", "2"), "-Xcompiler=-fPIC"]
subprocess.run(["nvcc", "-c", "scale.cu", "-o", "scale.o", *flags], check=True)
libraries = ["cudart_static", "rt"]
module = Extension("scale_cuda", [], extra_objects=["scale.o"], libraries=libraries, language="c++")
requires = ["torch==1.0", "yacs", "torchvision"]
setup(name="scale", version="1.0", ext_modules=[module], install_requires=requires)
""",
    "fit/Makefile": "wrapper.so: wrapper.c\n\tgcc -shared -fPIC -o wrapper.so wrapper.c\n",
    "fit/wrapper.c": "int fit(void) { return 5; }\n",
    "fit/wrapper.so": "left by an earlier make",
    "broken/Makefile": "all:\n\tgcc -shared -fPIC -o broken.so broken.c\n",
    "broken/broken.c": "#include <absent.h>\n",
    "train.py": "import ctypes\nfrom net.ops import scale_cuda\n"
    "print(scale_cuda.factor * ctypes.CDLL('wrapper.so').fit())\n",
    "evaluate.py": "import torch\nx = torch.solve(1, 2)\n",
}
THREE = {"SCALE_FACTOR": "3"}
FACTOR = "import scale_cuda; print(scale_cuda.factor)"


def install(environment, *arguments, env=(), **options):
    variables = {"VIRTUAL_ENV": str(environment.prefix), **dict(env)}
    return rig.kernelship("install", "--gpu=A100", *arguments, env=variables, **options)


@pytest.fixture
def environment(tmp_path):
    return Environment.create(tmp_path / "env")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    root, environment = write(folder / "my clone", FILES), Environment.create(folder / "my env")
    rig.commit(root)
    before = contents(environment.prefix), contents(root)
    result = install(environment, cwd=root, env=THREE)
    return SimpleNamespace(root=root, environment=environment, before=before, result=result)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The CUDA extension as a repository of its own, and in an sdist with the same files."""
    folder = tmp_path_factory.mktemp("alone")
    files = {name: FILES[f"net/ops/{name}"] for name in ("setup.py", "scale.cu")}
    root = write(folder / "scale", files)
    with tarfile.open(
        write(folder / "pypi/scale", {"index.html": ""}) / "scale-1.0.tar.gz", "w:gz"
    ) as archive:
        archive.add(root, "scale-1.0")
    write(folder / "pypi/scale", {"index.html": '<a href="scale-1.0.tar.gz">scale-1.0.tar.gz</a>'})
    rig.commit(root)
    return root


def test_the_projects_own_code_runs_and_the_checkout_is_clean(clone):
    assert clone.environment.run("train.py", cwd=clone.root) == "15"
    assert contents(clone.root) == clone.before[1]
    assert not subprocess.check_output(["git", "status", "--porcelain", "--ignored"], cwd=clone.root)


def test_nothing_that_the_environment_had_is_changed(clone):
    after = contents(clone.environment.prefix)
    assert {name: after[name] for name in clone.before[0]} == clone.before[0]
    assert clone.environment.names == ["my_clone_fit", "scale", "torch"]
    assert not list(clone.environment.site.glob("torch/**/__pycache__"))


def test_it_says_what_it_did_and_what_is_left_to_do(clone):
    for text in (
        "Installed scale 1.0 (scale_cuda).",
        "that a driver loads its kernels on the A100",
        "Not installed: broken, a library without CUDA",
        "pip install torchvision yacs torch==2.11.0+cu130 --extra-index-url https://download.pytorch.org/whl/cu130",
        "torch.solve: evaluate.py:2",
        "kernelship run --legacy",
    ):
        assert text in clone.result.stdout
    assert "net/ops reads SCALE_FACTOR from your environment" in clone.result.stderr


def test_the_library_has_code_for_the_named_gpu_and_a_second_run_changes_nothing(clone):
    before = contents(clone.environment.prefix)
    result = install(clone.environment, "net/ops", "fit", "--json", cwd=clone.root, env=THREE)
    installed = json.loads(result.stdout)["installed"]
    assert [row["changed"] for row in installed] == [False, False]
    assert "Building" not in result.stderr
    assert contents(clone.environment.prefix) == before
    inspected = rig.kernelship("inspect", installed[0]["libraries"][0]).stdout
    assert "sm_80" in inspected
    assert "sm_52" not in inspected


def test_a_file_that_needs_the_instructions_of_one_gpu_keeps_its_suffix(environment, tmp_path):
    on_any_gpu = KERNELS.with_name("ptx-only.so").read_bytes()
    write(environment.site, {"torch/lib/libtorch_cuda.so": on_any_gpu})
    hopper = 'asm volatile("wgmma.fence.sync.aligned;");'
    files = {
        "setup.py": FILES["net/ops/setup.py"].replace("sm_52", "sm_90a"),
        "scale.cu": FILES["net/ops/scale.cu"].replace("x[threadIdx.x] *= FACTOR;", hopper),
    }
    root = write(tmp_path / "hopper", files)
    result = rig.kernelship("install", "--gpu=H100", f"--env={environment.prefix}", "--json", root)
    (installed,) = json.loads(result.stdout)["installed"]
    assert "sm_90a" in rig.kernelship("inspect", *installed["libraries"]).stdout
    assert "passes nvcc" not in result.stderr


def test_every_call_of_setup_is_installed(environment, tmp_path):
    before = (
        'import setuptools\nsetuptools.setup(name="api", version="3", py_modules=["api"], scripts=["a.sh"])'
    )
    after = """
import distutils.core
for name in ("one", "two"):
    distutils.core.setup(
        name=name, ext_modules=[Extension(name, [name + ".c"])], py_modules=[], install_requires=["scale"],
        scripts=[name + ".sh"], entry_points={"console_scripts": [f"Say-{name} = api:main"]},
    )
"""
    files = {
        "setup.py": before + FILES["net/ops/setup.py"] + after,
        "scale.cu": FILES["net/ops/scale.cu"],
        "api.py": "def main(): pass",
        **{f"{name}.sh": "#!/bin/sh\n" for name in ("a", "one", "two")},
        **{f"{name}.c": MODULE.replace("NAME", name).replace("VALUE", "7") for name in ("one", "two")},
    }
    result = install(environment, write(tmp_path / "several", files), "--json")
    assert "setup() for each of api, scale, one, two; all were packed into the wheel api" in result.stderr
    assert json.loads(result.stdout)["missing_requirements"] == ["torchvision", "yacs"]
    assert environment.names == ["api", "torch"]
    script = "import api, one, two, scale_cuda; print(one.value * two.value * scale_cuda.factor)"
    assert environment.run("-c", script) == "98"
    commands = {file.name for file in (environment.prefix / "bin").iterdir()}
    assert commands >= {"a.sh", "one.sh", "two.sh", "Say-one", "Say-two"}


def test_a_failed_build_names_its_line_and_keeps_what_was_installed(clone, tmp_path):
    root = shutil.copytree(clone.root / "net/ops", tmp_path / "ops")
    write(root, {"scale.cu": "__global__ void k() { undefined(); }"})
    before = contents(clone.environment.prefix)
    result = install(clone.environment, root, status=1)
    assert 'scale.cu(1): error: identifier "undefined" is undefined' in result.stderr
    assert "the environment was not changed" in result.stderr
    assert contents(clone.environment.prefix) == before


def test_a_git_url_an_sdist_and_a_name_install_one_package(alone, environment):
    install(environment, f"git+{alone.as_uri()}")
    assert environment.run("-c", FACTOR) == "2"
    install(environment, alone.parent / "pypi/scale/scale-1.0.tar.gz")
    with rig.serve(alone.parent / "pypi") as site:
        install(environment, "scale", env={"UV_DEFAULT_INDEX": site.url})
    assert (environment.names, environment.run("-c", FACTOR)) == (["scale", "torch"], "2")


def test_a_published_wheel_that_fits_comes_before_a_build(alone, environment, tmp_path):
    destination = find_destination(environment.prefix, ["A100"], None)
    with plan_install([str(alone)], destination, index=None, config=None, jobs=1) as plan:
        update_dist(tmp_path / "site", [build_wheel(plan.sources[0][1], destination)], set())
    with rig.serve(tmp_path / "site") as site:
        for source in ("scale", alone):
            result = install(environment, source, "--index", f"{site.url}/simple/", "--json")
            assert [row["published"] for row in json.loads(result.stdout)["installed"]] == [True]
            assert environment.run("-c", FACTOR) == "2"
    edited = write(shutil.copytree(alone, tmp_path / "edited"), {"scale.cu": "// edited"})
    result = install(environment, edited, "--index", tmp_path / "site", "--dry-run")
    assert "its wheels are of another version of the source" in result.stderr
    patch = "--- /dev/null\n+++ b/new.h\n@@ -0,0 +1 @@\n+// new\n"
    write(tmp_path, {"new.patch": patch, "patched.toml": 'patches = "new.patch"'})
    flags = ["--index", tmp_path / "site", "--config", tmp_path / "patched.toml", "--dry-run"]
    assert "your patches change its source" in install(environment, alone, *flags).stderr
    environment.add_torch("2.12.0+cu130", "13.0")
    assert (
        "none of its wheels fits"
        in install(environment, alone, "--index", tmp_path / "site", "--dry-run").stderr
    )
