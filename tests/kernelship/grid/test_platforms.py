"""`plan --platform`: what each platform gets, and what is said of the rest."""

import json
from pathlib import Path

import pytest

OPS = Path(__file__).parents[3]
SPLIT = 'split = true\ncuda = ["11.8", "13.0", "cpu"]\ntorch = ["2.1", "2.9", "2.10+"]\n'
UNBOUND = SPLIT + 'without-binding = ["windows", "aarch64"]\n'


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELSHIP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")

    def run(settings, flags, command="plan"):
        (tmp_path / "pyproject.toml").write_text(f"[tool.kernelship]\n{settings}")
        return cli(command, OPS if settings is None else tmp_path, *flags.split())

    return run


@pytest.fixture
def plan(run):
    return lambda settings, flags: json.loads(run(settings, f"{flags} --json").out)


def wheels(plan):
    return [(wheel["platform"], wheel["label"]) for wheel in plan["wheels"]]


def test_without_the_flag_only_the_workflow_builds_for_other_platforms(plan):
    planned = plan(None, "--cuda=12.6")
    assert wheels(planned) == [("x86_64", "cu126")]
    assert planned["matrix"]["include"] == [
        {"part": f"cu126-{name}", "runner": "ubuntu-24.04"} for name in ("x86_64", "aarch64", "windows")
    ]
    assert planned["load_matrix"]["include"] == [{"runner": "ubuntu-24.04-arm"}, {"runner": "windows-2025"}]


@pytest.mark.parametrize("platform", ["windows", "aarch64"])
def test_a_wheel_of_ops_without_a_binding_serves_every_torch_however_the_tests_are_narrowed(plan, platform):
    [wheel] = plan(None, f"--platform={platform} --cuda=12.6 --torch=2.9")["wheels"]
    assert (wheel["cells"], wheel["requires_torch"]) == (["cu126"], "torch>=1.8")


def test_ops_on_arm_has_code_for_gh200_gb10_orin_and_thor(plan):
    [cell] = plan(None, "--platform=aarch64 --cuda=13.0")["cells"]
    assert {"sm_90", "sm_121", "sm_87", "sm_110"} <= set(cell["targets"])


def test_windows_has_the_arch_list_of_x86_64(plan):
    windows, linux = (plan(None, f"--platform={name} --cuda=12.6") for name in ("windows", "x86_64"))
    assert windows["cells"][0]["targets"] == linux["cells"][0]["targets"]


@pytest.mark.parametrize(("settings", "hint"), [("", False), (SPLIT, True)])
def test_code_that_links_to_torch_is_left_out_of_windows(run, plan, settings, hint):
    planned = plan(settings, "--platform=x86_64 --platform=windows")
    assert {platform for platform, _ in wheels(planned)} == {"x86_64"}
    [left_out] = planned["left_out"]
    assert "MSVC" in left_out["reason"]
    assert ("without-binding" in left_out["reason"]) == hint

    alone = run(settings, "--platform=windows")
    assert (alone.status, "MSVC" in alone.out) == (0, True)
    refused = run(settings, "--platform=windows", command="release")
    assert (refused.status, "MSVC" in refused.err) == (2, True)


def test_windows_in_the_configuration_is_explained_without_the_flag(run, plan):
    settings = 'platforms = ["x86_64", "windows"]'
    assert "MSVC" in run(settings, "").out
    assert [each["what"] for each in plan(settings, "")["left_out"]] == ["the wheels for windows"]
    assert plan(settings, "--platform=x86_64")["left_out"] == []


def test_a_platform_that_the_flags_leave_nothing_is_left_out_unless_it_is_the_only_one(run, plan):
    planned = plan(UNBOUND, "--platform=windows --platform=aarch64 --cuda=11.8")
    assert wheels(planned) == [("windows", "cu118")]
    assert "aarch64 from CUDA 12.6" in planned["left_out"][0]["reason"]
    assert run(UNBOUND, "--platform=aarch64 --cuda=11.8").status == 2


def test_arm_gets_only_the_pairs_that_pytorch_built_for_it(plan):
    planned = plan('cuda = ["12.8", "12.9"]\ntorch = ["2.8"]', "--platform=aarch64")
    assert wheels(planned) == [("aarch64", "cu129.torch2.8")]
    assert planned["left_out"][0]["reason"] == "torch 2.8 was released on aarch64 for CUDA 12.9"
    assert wheels(plan("", "--platform=aarch64 --torch=2.8")) == [("aarch64", "cu129.torch2.8")]


def test_the_default_arch_list_on_arm_is_torchs_there_and_the_jetsons(plan):
    [cell] = plan("", "--platform=aarch64 --torch=2.9 --cuda=12.6")["cells"]
    assert cell["arch_list"] == "8.0;8.7;9.0+PTX"


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ("", "--platform=window", "Did you mean 'windows'?"),
        ("", "--platform=macos", "The choices are: x86_64, aarch64, windows."),
        ('without-binding = "windows"', "", "is for a split project"),
    ],
)
def test_a_mistake_is_named(run, settings, flags, message):
    result = run(settings, flags)
    assert (result.status, message in result.err) == (2, True)


def test_the_text_names_each_platform(run):
    text = run(UNBOUND, "--platform=aarch64 --platform=windows").out
    assert text.index("For Linux on aarch64:") < text.index("For Windows on x86_64:")
    assert "The CUDA wheels have no binding" in text


def test_conda_cells_go_with_their_platform(plan):
    planned = plan(None, "--conda --platform=windows --cuda=12.9")
    assert [(each["name"], each["platform"]) for each in planned["conda"]] == [("conda-cu129", "windows")]
    assert {"part": "conda-cu129-windows", "runner": "ubuntu-24.04"} in planned["matrix"]["include"]
