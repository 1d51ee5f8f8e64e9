"""The real cibuildwheel as the builder, with a stand-in for the container engine."""

import json
import os
import platform
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import rig
import tomlkit
from cibuildwheel.options import CommandLineArguments, Options

from kernelship.builders.container import ContainerBuilder, check_container, is_contained
from kernelship.facts import Platform
from kernelship.grid.plan import Selection, make_plan
from kernelship.project.config import parse_settings
from kernelship.system.errors import InputError

STAND_INS = Path(__file__).with_name("stand_ins")


WHOLE = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[tool.cibuildwheel]
before-all = '''
echo "for $KERNELSHIP_TORCH_VERSION with $OWN and $TEXT, after $(command -v gcc)"
grep "our own authority" "$SSL_CERT_FILE"
'''
environment = { OWN = "its own" }

[tool.kernelship]
cuda = ["cpu"]
torch = ["2.9"]
python = ["3.12"]
environment = { TEXT = "'$(echo stays)' text" }
"""
SETUP = """
import torch
from setuptools import Extension, setup

setup(name="whole", version="1.0", ext_modules=[Extension("whole", ["whole.c"])])
"""
MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "whole"};
PyMODINIT_FUNC PyInit_whole(void) { return PyModule_Create(&module); }
"""


@pytest.fixture(scope="module")
def containers(tmp_path_factory):
    """Shared, so that the toolchains in its volume are fetched once."""
    yield (folder := tmp_path_factory.mktemp("containers"))
    shutil.rmtree(folder)


@pytest.fixture
def engine(containers):
    (containers / "images").unlink(missing_ok=True)
    path = os.pathsep.join([str(STAND_INS), str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PATH": path, "STAND_IN_ROOT": str(containers)}


def test_cibuildwheel_builds_an_ops_wheel_that_passes_the_gate(small_ops, engine, containers, tmp_path):
    # A setting that is new each time keeps the cells from being served from the cache.
    env = engine | {"CIBW_BEFORE_TEST": f"true {tmp_path}"}
    flags = ["--cuda=13.0", "--cuda=cpu", "--torch=2.10", "--arch-list=9.0", "--no-test", "--json"]
    result = rig.kernelship(
        "release", small_ops, "--builder=cibuildwheel", *flags, "--out", tmp_path / "dist", env=env
    )
    cpu, cuda = json.loads(result.stdout)["artifacts"]
    assert (cuda["version"], cuda["sass"], cuda["cells"]) == (
        "1.0+cu130",
        ["sm_90"],
        ["cu130", "torch2.10+-abi1"],
    )
    assert {"cibuildwheel", "nvcc", "gcc"} <= set(cuda["toolchain"])
    assert "cibuildwheel" not in cpu["toolchain"]
    images = (containers / "images").read_text().split()
    assert len(images) == 2
    assert all("manylinux_2_28" in image for image in images)
    rig.kernelship("verify", tmp_path / "dist" / cuda["path"], "--arch-list=9.0")


@pytest.mark.long
def test_a_project_that_is_not_split_is_built_with_its_own_settings_after_ours(engine, tmp_path):
    (project := tmp_path / "whole").mkdir()
    for name, text in {"pyproject.toml": WHOLE, "setup.py": SETUP, "whole.c": MODULE}.items():
        (project / name).write_text(text)
    (tmp_path / "ca.pem").write_text("# our own authority\n")
    rig.write_torch_index(tmp_path / "index/cpu", ["2.9.0+cpu"])
    env = engine | {
        "CURL_CA_BUNDLE": str(tmp_path / "ca.pem"),
        "KERNELSHIP_CACHE_DIR": str(tmp_path / "cache"),
    }
    with rig.serve(tmp_path / "index") as index:
        rig.configure(project, f'torch-index = "{index.url}"\nconda-packages = ["python 3.10.*"]')
        result = rig.kernelship(
            "release", "--builder=cibuildwheel", "--no-test", "--json", cwd=project, env=env
        )
    [wheel] = json.loads(result.stdout)["artifacts"]
    # The stand-in's image has the Python that runs the tests, which is never 3.10.
    assert wheel["path"].startswith(f"wheels/whole-1.0+cpu.torch2.9-cp3{sys.version_info.minor}-")
    assert "cibuildwheel" in wheel["toolchain"]
    log = "".join(file.read_text() for file in tmp_path.glob("cache/logs/*/*.log"))
    assert "for 2.9 with its own and '$(echo stays)' text, after /opt/kernelship/cell/bin/gcc" in log
    assert "# our own authority\n" in log


def test_an_image_is_for_its_processor_and_a_killed_runs_container_goes(tiny, tiny_env, engine, containers):
    images = ", ".join(f'{name} = "example.invalid/{name}"' for name in ("x86_64", "aarch64"))
    rig.configure(tiny, f'cuda-image = {{ "13.0" = {{ {images} }} }}')
    command = [sys.executable, "-m", "kernelship", "release", "--cuda=13.0", "--torch=2.9", "--no-test"]
    env = os.environ | tiny_env | engine

    def left_after(number):
        before = set(containers.glob("cibuildwheel-*"))
        with subprocess.Popen(
            command, cwd=tiny, env=env | {"STAND_IN_CREATE": "hangs"}, process_group=0
        ) as run:
            while not {file.parent for file in containers.glob("*/labels")} - before:
                assert run.poll() is None
                time.sleep(0.1)
            time.sleep(0.2)
            os.killpg(run.pid, number) if number == signal.SIGKILL else run.send_signal(number)
        return len(list(containers.glob("cibuildwheel-*")))

    assert [left_after(signal.SIGKILL), left_after(signal.SIGTERM)] == [1, 0]
    assert set((containers / "images").read_text().split()) == {f"example.invalid/{platform.machine()}"}


@pytest.mark.parametrize("seed", range(20))
def test_whatever_a_project_sets_cibuildwheel_takes_our_steps_first_and_keeps_its_own(tmp_path, seed):
    chance = random.Random(seed)
    own = {
        "before-all": chance.choice(["echo all", ["true", "echo all"]]),
        "before-build": "echo build",
        "environment": chance.choice(["OWN=1", {"OWN": "1"}]),
        "repair-wheel-command": "false",
        "manylinux-aarch64-image": "theirs",
    }
    own = dict(chance.sample(sorted(own.items()), 3))
    table = chance.choice([own, {"linux": own}, {"overrides": [own | {"select": "cp312-*"}]}])
    (tmp_path / "pyproject.toml").write_text(tomlkit.dumps({"tool": {"cibuildwheel": table}}))
    images = {"x86_64": "for-intel", "aarch64": "for-arm"}
    config = parse_settings({"torch": "2.9", "cuda": "12.8", "cuda-image": {"12.8": images}}, "")
    processor = Platform(chance.choice(list(images)))
    [cell] = make_plan(config, Selection(platform=processor, running_python="3.12")).cells
    builder = ContainerBuilder(SimpleNamespace(config=config, build_root=tmp_path), cell)
    (tmp_path / "merged.toml").write_text(tomlkit.dumps(builder._settings(["CC"], [])))

    arguments = replace(
        CommandLineArguments.defaults(), package_dir=tmp_path, config_file=str(tmp_path / "merged.toml")
    )
    taken = Options("linux", arguments, {}).build_options(f"cp312-manylinux_{processor}")

    assert taken.before_all.endswith("echo all" if "before-all" in own else "provision")
    assert "in_container provision" in taken.before_all
    assert "install-torch" in taken.before_build.partition("echo build")[0]
    assert taken.before_build.endswith("echo build") == ("before-build" in own)
    variables = taken.environment.as_dictionary({"KERNELSHIP_SET_CC": "ours"})
    assert (variables["CC"], "OWN" in variables) == ("ours", "environment" in own)
    assert "in_container repair" in taken.repair_command
    assert taken.manylinux_images[processor] == images[processor]


def test_a_python_that_cibuildwheel_has_dropped_is_not_given_to_it(capsys):
    settings = {"torch": "2.4", "cuda": "12.1", "python": ["3.8", "3.12"]}
    plan = make_plan(parse_settings(settings, ""), Selection(platform="x86_64", running_python="3.11"))
    run = SimpleNamespace(config=parse_settings(settings, ""), builder="cibuildwheel")
    assert [is_contained(run, cell) for cell in plan.cells] == [False, True]
    check_container(run, plan.cells[0])
    assert "so the native builder makes cu121.torch2.4-py3.8" in capsys.readouterr().err
    run.config = parse_settings(settings | {"cuda-image": {"12.1": "image"}}, "")
    with pytest.raises(InputError, match=r"can't build for Python 3\.8"):
        check_container(run, plan.cells[0])


def test_a_missing_engine_is_named_before_any_build(release_slice, tmp_path):
    result = release_slice("--builder=cibuildwheel", status=2, env={"PATH": str(tmp_path)})
    assert "needs docker, which is not on PATH" in result["error"]
