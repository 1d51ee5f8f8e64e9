"""Wheels for Windows and Arm, built here and run under wine and qemu."""

import json
import os
import re
import shutil
import sys
import zipfile
from collections import Counter

import pytest
import rig
import uv

from kernelship import cli
from kernelship.binaries import read_libraries
from kernelship.facts import Platform, TorchVersion
from kernelship.project.snapshot import take_snapshot
from kernelship.toolchain.conda import install_prefix
from kernelship.toolchain.foreign_environment import ForeignEnvironment
from kernelship.toolchain.host import cross_toolchain, host_toolchain
from kernelship.toolchain.torch_install import TorchVariant, fresh_torch

# As in scripts/test, so that the cache has the kernels.
SLICE = ("--cuda=13.0", "--torch=2.13", "--arch-list=7.5+PTX")
ALL = ("--platform=x86_64", "--platform=aarch64", "--platform=windows")
MOCK = rig.ROOT / "tests/ops/mock_driver"
needs_wine = pytest.mark.skipif(not (shutil.which("wine64") or shutil.which("wine")), reason="needs wine")


def release(project, *flags, out, **options):
    """The artifacts by platform, and the cells that compiled device code."""
    outcome = json.loads(rig.kernelship("release", project, *flags, "--out", out, "--json", **options).stdout)
    compiled = outcome["compiled"].items()
    with_kernels = [cell for cell, steps in compiled if any(not step.endswith(" host") for step in steps)]
    return {row["platform"]: row for row in outcome["artifacts"]}, with_kernels


def outcomes(artifact):
    return [(test["status"], test["note"]) for test in artifact["tests"]]


def device_code(wheel):
    """The bytes of each fatbin in the kernels library."""
    with zipfile.ZipFile(wheel) as archive:
        [data] = (archive.read(name) for name in archive.namelist() if "kernels." in name)
    starts = (match.start() for match in re.finditer(b"\x50\xed\x55\xba\x01\x00\x10\x00", data))
    return sorted(data[at : at + 16 + int.from_bytes(data[at + 8 : at + 16], "little")] for at in starts)


def test_a_windows_wheel_of_ops_holds_the_kernels_of_linux_and_compiles_none(tmp_path):
    linux = release(rig.ROOT, *SLICE, "--no-test", out=tmp_path)[0]["x86_64"]
    # Wine is hidden, which also spares this test a download of torch.
    wheels, compiled = release(
        rig.ROOT, *SLICE, "--platform=windows", out=tmp_path, env=without_wine(tmp_path)
    )
    windows = wheels["windows"]

    assert compiled == []
    assert windows["path"] == "wheels/ops-1.0+cu130-py3-none-win_amd64.whl"
    assert (windows["requires_torch"], windows["checks"]["platform"]) == ("torch>=1.8", "passed")
    assert device_code(tmp_path / windows["path"]) == device_code(tmp_path / linux["path"]) != []
    [test] = windows["tests"]
    assert (test["status"], "wine is not installed" in test["note"]) == ("not-run", True)

    index, target = ["--index-url", (tmp_path / "simple").as_uri()], tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-deps", "--platform=win_amd64"]
    rig.run(*pip, *index, "--target", target, "ops==1.0+cu130", env={"PIP_CONFIG_FILE": os.devnull})
    assert [file.name for file in target.glob("ops/lib/*")] == ["ops_kernels.dll"]
    doctor = ["doctor", "--gpu=T4", "--os=windows", "--arch-list=2.0", "--index", tmp_path]
    assert "pip install ops==1.0+cu130" in rig.kernelship(*doctor, status=1).stdout


def test_the_parts_of_two_platforms_make_the_same_pure_wheel_and_so_can_be_gathered(tmp_path):
    parts = [tmp_path / name for name in ("cpu-x86_64", "cpu-windows")]
    for part in parts:
        release(rig.ROOT, "--cuda=cpu", "--no-test", f"--part={part.name}", out=part)
    rig.kernelship("gather", *parts, "--out", tmp_path / "dist")
    table = json.loads(rig.members(tmp_path / "dist", "1.0+cpu")["ops/_release.json"])
    assert len(table["wheels"]) > len(table["platforms"]["aarch64"]) > 0


def without_wine(folder):
    (folder / "bin").mkdir()
    (folder / "bin/git").symlink_to(shutil.which("git"))
    return {"PATH": str(folder / "bin")}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    return out, release(rig.ROOT, *SLICE, *ALL, "--no-test", out=out)[0]


@pytest.mark.long
@needs_wine
def test_one_command_builds_verifies_and_loads_ops_for_all_three(tmp_path):
    flags = ("--cuda=13.0", "--torch=2.9", "--arch-list=7.5+PTX")
    wheels, compiled = release(rig.ROOT, *flags, *ALL, out=tmp_path)
    assert [name for name in compiled if not name.endswith("x86_64")] == []
    assert {name: outcomes(row) for name, row in wheels.items()} == {
        "x86_64": [("passed", None)],
        "aarch64": [("passed", "under qemu")],
        "windows": [("passed", "under wine")],
    }
    first, *others = (device_code(tmp_path / row["path"]) for row in wheels.values())
    assert others == [first, first]
    rig.kernelship("verify", tmp_path)


@pytest.mark.long
def test_a_cold_build_in_another_folder_gives_the_same_bytes(dist, tmp_path):
    source = take_snapshot(rig.ROOT, tmp_path / "source", []).folder
    cache = {"KERNELSHIP_CACHE_DIR": str(tmp_path / "some where/else")}
    again, _ = release(source, *SLICE, *ALL[1:], "--no-test", out=tmp_path / "dist", env=cache)
    shutil.rmtree(tmp_path / "some where")
    assert {name: row["sha256"] for name, row in again.items()} == {
        name: dist[1][name]["sha256"] for name in ("aarch64", "windows")
    }


def bytes_read(wheel, cuobjdump, folder):
    """By kernel, the offset and size of each part of its argument that its PTX loads."""
    with zipfile.ZipFile(wheel) as archive:
        ptx = rig.run(cuobjdump, "-ptx", archive.extract("ops/lib/libops_kernels.so", folder)).stdout
    kernels = {body.partition("(")[0].strip(): sorted(set(loads(body))) for body in ptx.split(".entry ")[1:]}
    return kernels | {"memset": [(0, 8)]}


def loads(body):
    """Follows pointers at a fixed distance from the argument. A vector's unused lane may be padding."""
    places, uses = {re.search(r"\w+_param_0", body)[0]: 0}, Counter(re.findall(r"%\w+", body))
    for register, base, step in re.findall(r"(?:mov|add)\.\w64\s+(%rd\d+), (%?\w+)(?:, (-?\d+))?;", body):
        if base in places:
            places[register] = places[base] + int(step or 0)
    for bits, lanes, base, step in re.findall(r"ld\.param\S*?(\d+)\s([^\[]*)\[(%?\w+)(?:\+(-?\d+))?\]", body):
        for lane, register in enumerate(re.findall(r"%\w+", lanes)):
            if base in places and uses[register] > 1:
                yield places[base] + int(step or 0) + lane * int(bits) // 8, int(bits) // 8


@pytest.fixture(scope="module")
def replay(dist, shared_cache, cuda_toolchain, tmp_path_factory):
    """What a mock driver sees when a Python makes the calls that the operators' tests make on Linux."""
    folder = tmp_path_factory.mktemp("replay")
    calls, reads = folder / "calls", folder / "reads.json"
    record = ["-m", "pytest", "tests/ops", "-k", "cuda_side_in_python", "-p", "record_calls"]
    rig.run(sys.executable, *record, cwd=rig.ROOT, env={"PYTHONPATH": str(MOCK), "OPS_CALLS": str(calls)})
    linux = dist[0] / dist[1]["x86_64"]["path"]
    reads.write_text(json.dumps(bytes_read(linux, cuda_toolchain("13.0").cuobjdump, folder)))

    def run(python, platform):
        host = host_toolchain(shared_cache)
        host = cross_toolchain(shared_cache, host, platform) if platform.is_foreign else host
        name = "nvcuda.dll" if platform == "windows" else "libcuda.so.1"
        link = ["-static"] if platform == "windows" else [f"-Wl,-soname,{name}"]
        rig.run(host.tool("g++"), "-shared", "-fPIC", *link, MOCK / "recorder.cpp", "-o", folder / name)
        arguments = [MOCK / "replay.py", folder / name, calls, reads]
        return rig.run(python, *arguments, env={"OPS_BINDING": "0"}).stdout.splitlines()

    return run


@pytest.mark.long
@pytest.mark.parametrize(
    ("platform", "torch"),
    [pytest.param("windows", torch, marks=needs_wine) for torch in ("2.1", "2.16")] + [("aarch64", "2.9")],
)
def test_pip_installs_a_wheel_that_passes_the_tests_and_launches_as_on_linux(
    dist, replay, shared_cache, tmp_path, monkeypatch, platform, torch
):
    # Under an emulator, compiling torch's Python takes minutes, and each subprocess would do it again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    variant, log = TorchVariant(TorchVersion.parse(torch), None, Platform(platform)), tmp_path / "log"
    with shared_cache.scratch() as scratch, rig.serve(dist[0]) as site:
        environment = fresh_torch(shared_cache, [variant], "3.11", "", scratch / "environment", log)
        environment.install([environment.torch_pin, *variant.requirements, "numpy", "pip", "pytest"], log)
        python = environment.python
        pip = [python, "-m", "pip", "--isolated", "install", "--index-url", f"{site.url}/simple"]
        rig.run(*pip, "ops==1.0+cu130")
        assert "kernels  ok" in rig.run(python, "-m", "ops").stdout

        expected = replay(sys.executable, Platform("x86_64"))
        assert len({line.split()[0] for line in expected}) > 20
        assert [line for line in expected if line.startswith("error:")] == []
        assert replay(python, variant.platform) == expected
        print(len(expected), "launches")
        suite = ["-m", "pytest", "tests/ops", "-pno:cacheprovider", "--durations=10"]
        print(rig.run(python, *suite, cwd=rig.ROOT).stdout)


@pytest.mark.long
@pytest.mark.parametrize(
    ("platform", "cuda", "torch", "targets"),
    [
        pytest.param("windows", "11.1", "1.8", {"sm_37", "sm_86"}, marks=needs_wine),
        ("aarch64", "12.6", "1.8", {"sm_87", "sm_90"}),
        ("aarch64", "13.0", "2.16", {"sm_87", "sm_90", "sm_110", "sm_121"}),
    ],
)
def test_a_whole_arch_list_is_built_and_loads_under_the_oldest_or_the_newest_torch(
    small_ops, platform, cuda, torch, targets
):
    flags = [f"--platform={platform}", f"--cuda={cuda}", f"--torch={torch}"]
    wheel = release(small_ops, *flags, out=small_ops / "dist")[0][platform]
    assert (wheel["missing_targets"], targets - set(wheel["sass"])) == ([], set())
    assert outcomes(wheel) == [("passed", "under wine" if platform == "windows" else "under qemu")]


def add_mock_pytorch(channel, site_packages, runtime):
    """A conda package that leads to PyPI's torch in `site_packages`."""
    record = {
        "name": "pytorch",
        "version": "2.9",
        "build": "cuda129_0",
        "build_number": 0,
        "subdir": "noarch",
    }
    record |= {"noarch": "python", "depends": ["python 3.11.* *_cpython", runtime]}
    files = {"info/index.json": json.dumps(record), "site-packages/torch.pth": str(site_packages)}
    files["info/files"] = "site-packages/torch.pth"
    for name, text in files.items():
        (channel / "mock" / name).parent.mkdir(parents=True, exist_ok=True)
        (channel / "mock" / name).write_text(text)
    package = channel / "noarch/pytorch-2.9-cuda129_0.tar.bz2"
    rig.run("tar", "-cjf", package, *files, cwd=channel / "mock")
    repodata = {"info": {"subdir": "noarch"}, "packages": {package.name: record}}
    (channel / "noarch/repodata.json").write_text(json.dumps(repodata))


@pytest.mark.long
@pytest.mark.parametrize("pytorch", ["conda-forge", "mock"])
@pytest.mark.parametrize(
    ("platform", "under", "runtime"),
    [pytest.param("windows", "wine", "vc14_runtime", marks=needs_wine), ("aarch64", "qemu", "libstdcxx")],
)
def test_a_conda_package_is_installed_and_loads(
    small_ops, shared_cache, tmp_path, monkeypatch, capsys, platform, under, runtime, pytorch
):
    """Many a mirror of conda-forge has no pytorch for these platforms."""

    def install_beside_the_mock(*arguments, channel, **options):
        variant = TorchVariant(TorchVersion(2, 9), None, Platform(platform))
        environment = fresh_torch(shared_cache, [variant], "3.11", "", tmp_path / "torch", tmp_path / "log")
        add_mock_pytorch(channel, environment.site_packages, runtime)
        install_prefix(*arguments, channel=channel, **options)

    if pytorch == "mock":
        monkeypatch.setattr("kernelship.loadtest.conda.pytorch_builds", lambda _: [("2.9", "cuda129_0")])
        monkeypatch.setattr("kernelship.loadtest.conda.install_prefix", install_beside_the_mock)
        monkeypatch.setattr("kernelship.loadtest.conda.kept_result", lambda run, name, key, test: test())
    flags = ["--conda", f"--part=conda-cu129-{platform}", "--arch-list=8.0", f"--out={tmp_path}/dist"]
    assert cli.main(["release", str(small_ops), *flags, "--json"]) == 0
    [package] = json.loads(capsys.readouterr().out)["artifacts"]
    [(status, note)] = outcomes(package)
    if status == "not-run" and f"has no pytorch for {Platform(platform).conda_subdir}" in note:
        pytest.skip(note)
    assert (status, note) == ("passed", f"under {under}")


@pytest.mark.long
def test_a_toolkit_without_target_folders_builds_for_other_platforms(tiny, tiny_env, tmp_path):
    parts = ("cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm")
    pip = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", tmp_path]
    rig.run(*pip, *(f"nvidia-{name}==13.0.*" for name in parts))
    rig.configure(
        tiny, f'cuda-home."13.0" = "{tmp_path}/nvidia/cu13"\nwithout-binding = ["aarch64", "windows"]'
    )
    wheels, _ = release(tiny, "--cuda=13.0", *ALL[1:], "--no-test", out=tiny / "dist", env=tiny_env)
    assert [wheel["sass"] for wheel in wheels.values()] == [["sm_80", "sm_90"]] * 2


@pytest.mark.long
def test_a_split_project_gets_its_bindings_for_arm(tiny, tiny_env):
    flags = ["--cuda=13.0", "--torch=2.9", "--platform=aarch64", "--no-test"]
    wheel = release(tiny, *flags, out=tiny / "dist", env=tiny_env)[0]["aarch64"]
    assert (wheel["cells"], wheel["requires_torch"]) == (["cu130", "torch2.9-abi1"], "torch==2.9.*")
    assert [each.linkage.machine for each in read_libraries(tiny / "dist" / wheel["path"])] == ["aarch64"] * 2


@pytest.mark.long
def test_an_extension_from_pypi_is_built_for_arm_and_loads_under_qemu(tmp_path):
    sdist = rig.download_sdist("spatial-correlation-sampler==0.5.0", tmp_path)
    flags = ["--platform=aarch64", "--torch=2.11", "--python=3.12", "--arch-list=9.0+PTX"]
    wheel = release(sdist, *flags, out=tmp_path / "dist")[0]["aarch64"]
    assert re.search(r"\+cu130\.torch2\.11-cp312-cp312-manylinux.*_aarch64\.whl", wheel["path"])
    assert (wheel["sass"], outcomes(wheel)) == (["sm_90"], [("passed", "under qemu")])


@pytest.mark.long
def test_a_cmake_project_is_built_for_arm_with_the_libraries_of_torch_and_conda(tmp_path):
    project = shutil.copytree(rig.ROOT / "tests/release/extensions/with_cmake", tmp_path / "project")
    # Python needs bzip2, so every mirror that serves Arm has it.
    for file, old, new in [
        ("kernelship.toml", "xxhash", "bzip2"),
        ("native/CMakeLists.txt", "xxhash", "bz2"),
        ("native/module.cpp", "xxhash.h", "bzlib.h"),
        ("native/module.cpp", 'XXH32("", 0, 0)', "*BZ2_bzlibVersion()"),
        ("check.py", "0x02CC5D05", "ord('1')"),
    ]:
        rig.edit(project / file, old, new)
    rig.commit(project, tag="v1.0")
    flags = ["--platform=aarch64", "--torch=2.11", "--python=3.12", "--arch-list=8.7"]
    wheel = release(project, *flags, out=tmp_path / "dist")[0]["aarch64"]
    assert (wheel["sass"], outcomes(wheel)) == (["sm_87"], [("passed", "under qemu")])
    assert any("libs/libbz2" in name for name in rig.members(tmp_path / "dist", wheel["version"]))


@pytest.fixture
def on_windows(shared_cache, tmp_path):
    """Runs kernelship under wine, in `tmp_path`, and returns all its output."""

    def run(*arguments, status=0):
        variables = {"KERNELSHIP_CACHE_DIR": "cache", "PYTHONPATH": "", "PIP_COMPILE": "0"}
        command = [environment.path / "bin/kernelship", *arguments]
        result = rig.run(*command, cwd=tmp_path, env=variables, status=status)
        return result.stdout + result.stderr

    with shared_cache.scratch() as scratch:
        environment = ForeignEnvironment(scratch / "environment", platform=Platform("windows"))
        environment.create_with(shared_cache, "3.11")
        environment.install([rig.ROOT / "ci"], tmp_path / "log")
        yield run


@pytest.mark.long
@needs_wine
def test_a_windows_runner_loads_ops_beside_the_torch_of_pypi(dist, on_windows):
    output = on_windows("test", dist[0], "--no-gpu", f"--project={rig.ROOT}")
    assert "passed   ops==1.0+cu130" in output
    assert "1 passed, 2 skipped" in output


@pytest.mark.long
@needs_wine
def test_kernelship_runs_on_windows_and_gathers_the_same_bytes(tiny, tiny_env, on_windows, tmp_path):
    for name, flags in {"a": ["--cuda=13.0", "--torch=2.9"], "b": ["--cuda=12.4", "--torch=2.6"]}.items():
        rig.kernelship("release", tiny, *flags, "--no-test", "--out", tmp_path / name, env=tiny_env)
    rig.kernelship("gather", "a", "b", "--out=expected", cwd=tmp_path, env=tiny_env)

    on_windows("gather", "a", "b", "--out=dist")
    made, expected = (rig.artifacts(tmp_path / name) for name in ("dist", "expected"))
    assert [row["sha256"] for row in made.values()] == [row["sha256"] for row in expected.values()]
    wheel = f"dist/{made['1.0+cu130']['path']}"
    assert "sm_90" in on_windows("inspect", wheel)
    on_windows("verify", wheel)
    on_windows("doctor", wheel, "--gpu=T4", "--os=linux", status=1)
    on_windows("publish", "dist", "--to=site", "--allow-partial")
    rig.assert_whole(tmp_path / "site")
    assert json.loads(on_windows("cache", "prune", "--all", "--json"))["removed"]["entries"] > 0
    assert not list((tmp_path / "cache/work").iterdir())
    for command in (["release", tiny.name], ["install", tiny.name], ["run", "--", "python"]):
        assert "Use WSL" in on_windows(*command, status=2)
