"""`kernelship test`, with real environments and wheels, and stand-ins for the driver and torch."""

import ctypes
import hashlib
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import rig
from gpu_testing import mock_driver, torch_files
from index_testing import artifact, conda_artifact, listening, make_dist
from install_testing import KERNELS, Environment, contents, write

from kernelship import compat
from kernelship.catalog.manifest import GpuTest, Manifest
from kernelship.facts import Capability, CudaVersion, Platform, Target, TorchVersion, architectures
from kernelship.gputest.bench import Bench
from kernelship.gputest.plan import WorkingTorch, suits, torch_to_fetch, why_not
from kernelship.index.dist import update_dist
from kernelship.loadtest.loading import Sandbox
from kernelship.system.cache import Cache, Kind
from kernelship.system.files import file_digest
from kernelship.wheel.archive import WheelTree, read_metadata

CHECK = ["python", "-c", "import demo; assert demo.ANSWER == 42"]


@pytest.fixture(scope="module")
def driver(tmp_path_factory, shared_cache):
    return mock_driver(tmp_path_factory.mktemp("driver"), shared_cache)


@pytest.fixture
def machine(driver, tmp_path, monkeypatch):
    """One sm_80, an active environment with torch 2.11, and an index that has nothing."""
    environment = Environment.create(tmp_path / "my env", torch=None)
    environment.add("torch", "2.11.0+cu130", torch_files("2.11.0+cu130", "13.0"))
    library, real = ctypes.CDLL(f"{driver['LD_LIBRARY_PATH']}/libcuda.so.1"), ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *more: library if name == "libcuda.so.1" else real(name))
    monkeypatch.setattr("kernelship.doctor.local.hardware._ask_nvml", lambda remarks: ([], "580.178.04"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "index").mkdir()
    with rig.serve(tmp_path / "index") as index:
        variables = {"VIRTUAL_ENV": environment.prefix, "KERNELSHIP_CACHE_DIR": tmp_path / "cache"}
        for name, value in (driver | variables | {"UV_DEFAULT_INDEX": index.url}).items():
            monkeypatch.setenv(name, str(value))
        index.environment = environment
        yield index


def pack(folder, name, version, files, tag="py3-none-any", requires=()):
    info = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
    files = files | {
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    file = WheelTree(write(folder / "tree", files)).pack(folder)
    shutil.rmtree(folder / "tree")
    return file


def release(version="1.0+cu130", code="ANSWER = 42", requires=(), name="demo", **changes):
    """Add a wheel with real kernels to dist/."""
    row = artifact(version, name=name, **{"archs": "8.0;8.6", "test_command": CHECK} | changes)
    files = {f"{name}/__init__.py": code, f"{name}/kernels": KERNELS.read_bytes()}
    file = pack(Path("built"), name, version, files, row.file_name[:-4].split("-", 2)[2], requires)
    metadata = hashlib.sha256(read_metadata(file)).hexdigest()
    update_dist(Path("dist"), [(file, replace(row, sha256=file_digest(file), metadata_sha256=metadata))])


def recorded(folder="dist"):
    return [test for each in Manifest.read(Path(folder)).artifacts for test in each.gpu_tests]


def results(result):
    return [(row["status"], row["note"]) for row in result.json()["results"]]


def test_a_wheel_passes_without_the_network_and_its_record_is_published(cli, machine):
    machine.environment.add("demo", "0.1", {"demo/__init__.py": "ANSWER = 'an installed copy'"})
    before = contents(machine.environment.prefix)
    release(requires=["torch", "absent; python_version < '3'"])
    assert cli("publish", "dist", "--to", "site").status == 0

    result = cli("test", "dist")

    assert result.status == 0, result.err
    assert "passed   demo==1.0+cu130 under torch 2.11.0+cu130: loaded " in result.out
    [test] = recorded()
    assert (test.status, test.gpu, test.capability, test.driver) == ("passed", "Mock 80", "8.0", "580.178.04")
    assert (test.torch, test.command, test.modules > 0) == ("2.11.0+cu130", CHECK, True)
    assert (machine.requests, contents(machine.environment.prefix)) == ([], before)
    assert "its tests on GPUs were added" in cli("publish", "dist", "--to", "site").out
    assert recorded("site") == [test]


@pytest.mark.parametrize(
    ("code", "load", "words"),
    [
        ("ANSWER = 41", 0, "assert demo.ANSWER == 42'` failed"),
        ("ANSWER = 42", 218, "the driver refuses the kernels of kernels with CUDA_ERROR (218)"),
        ("import demo._C", 0, "No module named 'demo._C'"),
        ("ANSWER = 42", -1, "the driver did not finish loading"),
        ("raise OSError('no CUDA-capable device')", 0, "import demo: OSError: no CUDA-capable"),
    ],
)
def test_a_failure_is_recorded_and_keeps_the_release_from_being_published(
    cli, machine, monkeypatch, code, load, words
):
    monkeypatch.setenv("MOCK_LOAD", str(load))
    release(code=code)
    result = cli("test", "dist")
    assert (result.status, words in result.out, [test.status for test in recorded()]) == (1, True, ["failed"])
    release(code=code)
    refused = cli("publish", "dist", "--to", "site", "--allow-partial")
    assert (refused.status, "failed on the Mock 80" in refused.err, Path("site").exists()) == (1, True, False)
    release(code="ANSWER = 6 * 7")
    assert cli("publish", "dist", "--to", "site").status == 0


def test_the_projects_that_did_not_fail_can_be_published_without_the_one_that_did(cli, machine):
    release(gpu_tests=[result_on("T4", "2026-01-01T00:00:00Z", "failed")])
    release("1.0+cpu")
    alone = cli("publish", "dist", "--to", "site", "--skip-failed")
    assert (alone.status, "--skip-failed" in alone.err) == (1, False)
    release(name="other")
    refused = cli("publish", "dist", "--to", "site")
    assert (refused.status, "pass --skip-failed" in refused.err, Path("site").exists()) == (1, True, False)
    rows = cli("publish", "dist", "--to", "site", "--skip-failed", "--json").json()["files"]
    assert [row["action"] for row in rows] == ["added", "skipped", "skipped"]
    assert [each.name for each in Manifest.read(Path("site")).artifacts] == ["other"]


def test_a_wheel_gets_the_wheels_that_it_needs_from_the_release_or_the_published_index(cli, machine):
    release("1.0+cpu.torch2.11", "ANSWER = 42", name="host")
    release("1.0+cpu.torch2.12", "ANSWER = 0", name="host")
    assert cli("publish", "dist", "--to", "site").status == 0
    shutil.rmtree("dist")
    release("1.0+cu130.torch2.11", "from host import ANSWER", ["host", "demo"], name="scatter")
    release("1.0+cu130.torch2.11", "from scatter import ANSWER", ["Scatter>=1", "absent; extra == 'all'"])
    write(Path(), {"lab.toml": 'published = "site"\nprojects = ["source"]', "source/setup.py": ""})
    result = cli("test", "dist", "--project", "lab.toml", "--json")
    assert (results(result), machine.requests) == ([("passed", None)] * 2, []), result.err


def test_a_list_needs_neither_its_sources_nor_its_index_where_all_is_at_hand(cli, machine):
    machine.environment.add("numpy", "2.0", {"numpy/__init__.py": ""})
    release(name="other", test_command=["true"], requires=["torch", "numpy", "absent; python_version < '3'"])
    release(requires=["other"])
    with listening(BaseHTTPRequestHandler) as broken:
        write(Path(), {"lab.toml": f'published = "{broken}"\nprojects = ["demo==1.0", "other==1.0"]'})
        result = cli("test", "dist", "--project", "lab.toml", "--json")
        assert (results(result), machine.requests) == ([("passed", None)] * 2, []), result.err
        release(requires=["other", "third"])
        result = cli("test", "dist", "--project", "lab.toml", "--only", "demo")
    assert (result.status, "the server answered 501" in result.out, machine.requests) == (2, True, [])


def test_only_takes_a_name_in_any_spelling(cli, machine):
    release(name="my_Ext", test_command=[])
    release()
    result = cli("test", "dist", "--only", "My-ext", "--json")
    assert results(result) == [("loaded", None)], result.err


@pytest.mark.parametrize("sources", [["source", "gone"], ["gone"]])
def test_a_listed_source_that_is_not_at_hand_keeps_only_its_own_wheel_from_being_tested(
    cli, machine, sources
):
    release()
    release(name="other", test_command=["ls", "{project}"])
    write(Path(), {"lab.toml": f"projects = {sources}", "source/setup.py": ""})
    result = cli("test", "dist", "--project", "lab.toml")
    assert "not-run  other==1.0+cu130: the test of other uses {project}" in result.out
    assert ("The source of gone" in result.err, [test.status for test in recorded()]) == (True, ["passed"])


def test_a_command_that_hangs_is_stopped_and_a_later_result_replaces_its_failure(cli, machine, monkeypatch):
    release(code="import from_the_checkout", test_command=[])
    real = Sandbox.run_command
    with monkeypatch.context() as patch:
        # Only the command gets the short limit, so that a busy machine can't fail an earlier step.
        patch.setattr(Sandbox, "run_command", lambda self, *more: real(replace(self, seconds=0.2), *more))
        result = cli("test", "dist", "--command", "sh -c 'sleep 600 & sleep 600'")
    assert (result.status, "had not ended after 0.2 s" in result.out) == (1, True)
    result = cli("test", "dist")
    assert (result.status, "no test-command" in result.out, "from_the_checkout" in result.out) == (
        0,
        True,
        True,
    )
    assert [test.status for test in recorded()] == ["loaded"]


def test_each_model_of_gpu_is_tested_alone_among_those_that_a_scheduler_gave(cli, machine, monkeypatch):
    monkeypatch.setenv("MOCK_GPUS", "7580868075")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3,4")
    monkeypatch.setenv("GH_TOKEN", "hunter2")
    release(test_command=["sh", "-c", f"echo $CUDA_VISIBLE_DEVICES $GH_TOKEN >> '{Path.cwd()}/seen'"])
    result = cli("test", "dist", "--json")
    assert results(result) == [("passed", None), ("passed", None), ("skipped", "it has no code for sm_75")]
    assert Path("seen").read_text().split() == ["1,3", "2"]
    assert [test.gpu for test in recorded()] == ["Mock 80", "Mock 86"]


def test_the_command_gets_its_source_the_scripts_at_hand_and_only_what_is_missing(cli, machine):
    entry_points = {"tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main"}
    tool = "import runpy, sys\ndef main(): runpy.run_path(sys.argv[1])"
    machine.environment.add("tool", "1", {"tool.py": tool} | entry_points)
    for version, requires in {"1": "torch==2.11.*", "2": "torch==2.12.*"}.items():
        pack(
            Path("index/vision"),
            "vision",
            version,
            {"vision.py": f"V = {version}"},
            requires=[requires, "tool"],
        )
    release(requires=["vision"], test_command=["tool", "{project}/check.py"], test_requires=["tool>=1"])
    check = "import demo, vision, importlib.metadata as m\n"
    check += "assert vision.V == 1 and m.distribution('tool').entry_points"
    write(Path("source"), {"setup.py": "", "check.py": check})

    for folder in (".", "source"):
        os.chdir(folder)
        result = cli("test", Path(machine.environment.prefix).with_name("dist"))
        assert (result.status, "Name it with --project" in result.err) == (2, True)
    result = cli("test", "../dist", "--project", ".")
    assert (result.status, [test.status for test in recorded("../dist")]) == (0, ["passed"]), result.err
    assert machine.environment.names == ["tool", "torch"]


def test_another_torch_comes_from_the_cache_or_the_index_unless_an_environment_is_named(cli, machine):
    for minor in (11, 12, 13, 14):
        release(f"1.0+cu130.torch2.{minor}")
    with Cache.open(Path("cache").absolute()) as cache:

        def fill(folder):
            kept = Environment.create(folder / "environment", torch=None)
            kept.add("torch", "2.12.0", torch_files("2.12.0+cu130", "13.0"))

        cache.entry(Kind.ENVIRONMENTS, "torch-2.12", None, fill)
    pack(Path("index/torch"), "torch", "2.13.0", torch_files("2.13.0+cu130", "13.0"))

    named = cli("test", "dist", "--env", machine.environment.prefix, "--only", "torch2.12", "--json")
    assert (named.status, [status for status, _ in results(named)], machine.requests) == (2, ["not-run"], [])
    result = cli("test", "dist", "--json")
    assert (result.status, [status for status, _ in results(result)]) == (0, ["passed"] * 3 + ["not-run"])
    assert [test.torch for test in recorded()] == [f"2.{minor}.0+cu130" for minor in (11, 12, 13)]


@pytest.mark.parametrize(
    ("variable", "flags", "words"),
    [
        ("MOCK_GPUS=", "", "there is no GPU"),
        ("MOCK_GPUS=90", "", "has no code for sm_90"),
        ("MOCK_DRIVER=12080", "", "needs a driver for CUDA 13.0"),
        ("MOCK_LOAD=2", "", "its memory is full"),
        ("CUDA_BROKEN=1", "--env 'my env'", "can't use the Mock 80"),
        ("A=", "--only cu118", "has 'cu118' in its name"),
        ("A=", "--timeout nan", "--timeout must be"),
        ("A=", "--command \\'", "can't be split"),
    ],
)
def test_what_could_not_run_neither_passes_nor_fails(cli, machine, monkeypatch, variable, flags, words):
    monkeypatch.setenv(*variable.split("="))
    release()
    result = cli("test", "dist", *shlex.split(flags))
    assert (result.status, words in result.out + result.err, recorded()) == (2, True, [])


def test_a_wheel_that_changed_after_the_gate_is_not_run(cli, machine):
    release()
    with zipfile.ZipFile(next(Path("dist/wheels").glob("*.whl")), "a") as wheel:
        wheel.writestr("more.py", "")
    result = cli("test", "dist")
    assert (result.status, "not the file that passed the gate" in result.err, recorded()) == (1, True, [])


def test_two_nodes_record_in_one_folder_and_keep_what_they_do_not_know(machine):
    release()
    document = json.loads(Path("dist/release.json").read_text())
    earlier = result_on("T4", "2026-01-01T00:00:00Z").to_json() | {"later": 1}
    document["artifacts"][0] |= {"gpu_tests": [earlier], "later": 2}
    Path("dist/release.json").write_text(json.dumps(document))
    command = [sys.executable, "-m", "kernelship", "test", "dist"]
    nodes = [subprocess.Popen(command, env=os.environ | {"MOCK_GPUS": gpu}) for gpu in ("80", "86")]
    assert [node.wait() for node in nodes] == [0, 0]
    [row] = json.loads(Path("dist/release.json").read_text())["artifacts"]
    assert [test["gpu"] for test in row["gpu_tests"]] == ["Mock 80", "Mock 86", "T4"]
    assert (row["later"], row["gpu_tests"][2]) == (2, earlier)


def result_on(gpu, time, status="passed"):
    return GpuTest(
        status=status, gpu=gpu, capability="7.5", driver="580", torch="2.9", python="3.12", time=time
    )


def test_gather_joins_the_results_of_copies(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELSHIP_CACHE_DIR", str(tmp_path / "cache"))
    old, new = result_on("T4", "2026-01-01T00:00:00Z"), result_on("T4", "2026-01-02T00:00:00Z", "failed")
    other = result_on("RTX 2080", old.time)
    copies = [[new], [old, other]]
    parts = [make_dist(tmp_path / str(len(tests)), artifact(gpu_tests=tests)) for tests in copies]
    assert cli("gather", *parts, "--out", tmp_path / "out").status == 0
    assert recorded(tmp_path / "out") == [other, new]


def bench(capability="8.0", level="13.0"):
    return Bench(
        gpu="",
        capability=Capability.parse(str(capability)),
        driver="",
        level=CudaVersion.parse(level),
        platform=Platform("x86_64"),
        tags=frozenset(["manylinux_2_17_x86_64"]),
        variables={},
    )


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (conda_artifact(), "conda"),
        (artifact("1.0+cpu"), "no GPU code"),
        (artifact(yanked=""), "yanked"),
        (artifact(platform="aarch64"), "is for manylinux_2_17_aarch64"),
    ],
)
def test_a_file_that_is_not_for_a_gpu_here_is_skipped(row, words):
    assert words in why_not(row, bench())


def test_exactly_the_wheels_that_the_rule_says_will_run_are_tested():
    chance = random.Random(0)
    for _ in range(200):
        row = artifact(f"1.0+{chance.choice(['cu111', 'cu126', 'cu128', 'cu130', 'cu128.sm90'])}")
        gpu, level = chance.choice(list(architectures())), chance.choice(["11.4", "12.2", "12.8", "13.0"])
        if (last := compat.last_driver([gpu])) and last < CudaVersion.parse(level):
            continue  # That driver wouldn't show the GPU at all.
        code = compat.planned(map(Target.parse, row.sass + row.ptx), CudaVersion.parse(row.cuda))
        rule = compat.coverage([code], gpu, CudaVersion.parse(level))
        assert (why_not(row, bench(gpu, level)) is None) == (rule.support != "none"), (
            row.version,
            gpu,
            level,
        )


def test_a_torch_must_suit_the_wheel_the_gpu_and_the_driver():
    wheel = artifact("1.0+cu126.torch2.6", python="3.12")
    pips = WorkingTorch(release="", version=TorchVersion(2, 6), cuda=CudaVersion(12, 6), cxx11_abi=True)
    others = [replace(pips, cxx11_abi=False), replace(pips, cuda=CudaVersion(12, 4))]
    assert [suits(wheel, bench(), torch, "3.12") for torch in (pips, *others)] == [True, False, False]
    assert not suits(wheel, bench(), pips, "3.11")
    setup = torch_to_fetch(wheel, bench(), "3.11")
    assert (str(setup.variants[0]), setup.python) == ("2.6+cu126", "3.12")
    assert torch_to_fetch(artifact("1.0+cu126"), bench("7.0", "12.2"), "3.11").variants[0].cuda.major == 12
