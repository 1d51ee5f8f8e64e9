"""`plan --conda`, and the errors of [tool.kernelship.conda]."""

import json
import platform

import pytest

from kernelship.cli import main

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the cells are for x86-64")

GRID = 'split = true\ncuda = ["11.1", "12.8", "12.9", "cpu"]\ntorch = ["1.9", "2.10+"]\narch-list = "all"'
CELLS = """cells = [
  { cuda = "11.1", torch = "1.9.1" },
  { cuda = "12.6", torch = "2.5.1", python = ["3.11", "3.12"] },
  { cuda = "12.9", torch = "2.10" },
  { cuda = "cpu" },
]"""
OLD, NEW, CPU = "conda-cu111.torch1.9.1", "conda-cu129.torch2.10", "conda-cpu"
PY311, PY312 = "conda-cu126.torch2.5.1-py3.11", "conda-cu126.torch2.5.1-py3.12"


@pytest.fixture
def plan(tmp_path, capsys):
    """Returns the JSON, or with `status` the error."""
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/meta.yaml").touch()

    def run(*flags, grid=GRID, conda=CELLS, status=0):
        table = f"[tool.kernelship.conda]\n{conda}"
        (tmp_path / "pyproject.toml").write_text(f"[tool.kernelship]\n{grid}\n{table}\n")
        assert main(["plan", str(tmp_path), *flags, *([] if status else ["--json"])]) == status
        output = capsys.readouterr()
        return " ".join(output.err.split()) if status else json.loads(output.out)

    return run


@pytest.mark.parametrize(
    ("flags", "packages", "wheels"),
    [
        ("", [OLD, PY311, PY312, NEW, CPU], ["cu111", "cu128", "cu129", "cpu"]),
        ("--cuda=cpu", [CPU], ["cpu"]),
        ("--cuda=12.9 --cuda=12.8", [NEW], ["cu128", "cu129"]),
        ("--torch=1.9", [OLD, CPU], ["cu111", "cu128", "cu129", "cpu"]),
        # These versions are in the conda cells alone.
        ("--cuda=12.6", [PY311, PY312], []),
        ("--cuda=12.6 --cuda=12.8", [PY311, PY312], ["cu128"]),
        ("--torch=2.5", [PY311, PY312, CPU], []),
        ("--python=3.12", [OLD, PY312, NEW, CPU], []),
    ],
)
def test_the_flags_narrow_packages_and_wheels_alike(plan, flags, packages, wheels):
    planned = plan("--conda", *flags.split())
    assert [row["name"] for row in planned["conda"]] == packages
    assert [row["label"] for row in planned["wheels"]] == wheels


def test_a_pair_that_only_conda_forge_has_can_be_asked_for(plan):
    grid = 'cuda = ["12.4", "12.6"]\ntorch = ["2.5", "2.6"]\npython = ["3.11"]'
    planned = plan("--conda", "--cuda=12.6", "--torch=2.5", "--python=3.11", grid=grid)
    assert ([row["name"] for row in planned["conda"]], planned["wheels"]) == ([PY311], [])
    assert "torch 2.5 was released for CUDA" in planned["left_out"][0]["reason"]


def test_a_package_has_the_arch_list_of_its_wheel(plan):
    planned = plan("--conda", "--cuda=11.1")
    assert planned["conda"][0]["targets"] == planned["cells"][0]["targets"]
    assert {"sm_35", "sm_86", "compute_86"} <= set(planned["conda"][0]["targets"])


def test_a_cell_that_can_compile_none_of_an_arch_list_is_left_out(plan):
    planned = plan("--conda", "--arch-list=9.0")
    assert {row["name"]: row["arch_list"] for row in planned["conda"]} == {
        **dict.fromkeys([PY311, PY312, NEW], "9.0"),
        CPU: None,
    }
    assert OLD in [row["what"] for row in planned["left_out"]]


def test_each_package_is_a_part_of_the_matrix_only_with_the_flag(plan):
    without, with_conda = (
        [row["part"] for row in plan(*flags)["matrix"]["include"]] for flags in ([], ["--conda"])
    )
    assert with_conda == without + [f"{name}-x86_64" for name in (OLD, PY311, PY312, NEW, CPU)]


def test_a_cell_for_another_platform_goes_to_its_own_runner(plan):
    planned = plan("--conda", conda='cells = [{ cuda = "12.9", torch = "2.10", platform = "aarch64" }]')
    assert (planned["conda"], planned["left_out"]) == ([], [{"what": NEW, "reason": "it is for aarch64"}])
    assert planned["matrix"]["include"][-1] == {"part": f"{NEW}-aarch64", "runner": "ubuntu-24.04-arm"}


def test_a_cell_that_is_planned_for_one_platform_is_not_also_told_as_left_out(plan):
    cells = ", ".join(f'{{ cuda = "12.9", platform = "{name}" }}' for name in ("aarch64", "windows"))
    grid = f'{GRID}\nwithout-binding = ["aarch64", "windows"]'
    planned = plan("--conda", "--platform=windows", "--cuda=12.9", grid=grid, conda=f"cells = [{cells}]")
    assert ([row["platform"] for row in planned["conda"]], planned["left_out"]) == (["windows"], [])


def test_without_cells_another_platform_gets_its_wheels_and_the_reason(plan):
    planned = plan("--conda", "--platform=aarch64", "--cuda=12.9", conda="")
    assert (planned["conda"], [row["label"] for row in planned["wheels"]]) == ([], ["cu129"])
    assert "they need a recipe and its `cells`" in planned["left_out"][-1]["reason"]


def test_flags_that_fit_no_cell_list_the_cells(plan):
    assert f"The cells are: {OLD}, " in plan("--conda", "--cuda=12.8", status=2)


@pytest.mark.parametrize(
    ("conda", "message"),
    [
        ('depends = ["scipy>=1"]', 'Write it like "scipy >=1.10"'),
        ("cells = []", "one table or more"),
        ('cells = ["cpu"]', "cell 1: 'cpu' must be a table"),
        ('cell = [{ cuda = "cpu" }]', "Did you mean 'cells'?"),
        ('cells = [{ cuda = "cpu" }, { torch = "2.10" }]', "cell 2: it needs a `cuda`"),
        ('cells = [{ cuda = "12.9" }]', "it needs the `torch`"),
        ('cells = [{ cuda = "12.9", pytorch = "2.10" }]', "Did you mean 'torch'?"),
        ('cells = [{ cuda = "12.9", torch = 2.10 }]', 'Write it in quotes: "2.10"'),
        ('cells = [{ cuda = "12.9", torch = "2.10+" }]', "must be one version of pytorch"),
        ('cells = [{ cuda = "12.9", torch = "2.99" }]', "unknown torch version"),
        ('cells = [{ cuda = "12.7", torch = "2.10" }]', "unknown CUDA version"),
        ('cells = [{ cuda = "cpu", python = 3.10 }]', 'Write it in quotes: "3.10"'),
        ('cells = [{ cuda = "cpu", platform = "arm" }]', "unknown platform"),
        (f'channel = "../lab"\n{CELLS}', "must be a name of lowercase letters"),
        (f'channel = "conda-forge"\n{CELLS}', "a name that conda has taken"),
        (f'recipe = "../recipe"\n{CELLS}', "must be a folder within the project"),
        (f'recipe = "conda"\n{CELLS}', "meta.yaml doesn't exist"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(plan, conda, message):
    assert message in plan("--conda", conda=conda, status=2)
