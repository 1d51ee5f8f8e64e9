"""One run of a small recipe, whose cells go wrong in different ways."""

import json
import shutil

import pytest
import rig

from kernelship.binaries.reading import members

pytestmark = pytest.mark.long

PYPROJECT = """
[project]
name = "probe"
version = "2.0"

[tool.kernelship]
cuda = ["cpu"]
torch = ["2.9"]
arch-list = "7.5;8.0"
environment = { FEATURE = 'a-private-value "$HOME"' }

[tool.kernelship.conda]
channel = "other-name"
cells = [
  { cuda = "13.0", torch = "2.9.99" },
  { cuda = "13.0", torch = "2.10" },
  { cuda = "13.0", torch = "2.11" },
  { cuda = "13.0", torch = "2.12" },
]
"""
RECIPE = """
package: {name: probe, version: "{{ GIT_DESCRIBE_TAG if pytorch != '2.12' else '1.9' }}"}
source: {path: ..}
build:
  string: cuda{{ cuda_compiler_version | replace(".", "") }}_torch{{ pytorch }}
  script:
    - test "$(printf %s "$FEATURE" | wc -c)" = 23
    - cp prebuilt.fatbin "$PREFIX/probe.fatbin"  # [pytorch == "2.10"]
    - '"$CUDACXX" -fatbin probe.cu -o "$PREFIX/probe.fatbin"'  # [pytorch != "2.10"]
requirements:
  build:
    - {{ stdlib("c") }}  # [pytorch == "2.11"]
  host:
    - pytorch {{ pytorch }}  # [pytorch == "2.9.99"]
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return tmp_path_factory.mktemp("dist")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, dist):
    project = tmp_path_factory.mktemp("probe")
    (project / "recipe").mkdir()
    (project / "recipe/meta.yaml").write_text(RECIPE)
    (project / "pyproject.toml").write_text(PYPROJECT)
    (project / "probe.cu").write_text("__global__ void fill(float* out) { *out = 1; }\n")
    # It has sm_80 and sm_90.
    shutil.copy(rig.ROOT / "tests/kernelship/binaries/formats/probe.fatbin", project / "prebuilt.fatbin")
    rig.commit(project, tag="2.0")
    flags = ["--conda", "--cuda=13.0", "--tag=2.0", f"--out={dist}", "--json"]
    result = rig.kernelship("release", project, *flags, status=1)
    return json.loads(result.stdout)


def failure(outcome, name):
    (message,) = (row["message"] for row in outcome["failures"] if row["name"] == name)
    return message


def test_a_cell_that_cannot_be_solved_is_named_with_the_solvers_reason(outcome):
    message = failure(outcome, "conda-cu130.torch2.9.99")
    assert "can't be solved: pytorch =2.9.99" in message
    assert "does not exist" in message


def test_a_package_that_lacks_a_target_never_reaches_the_channel(outcome, dist):
    message = failure(outcome, "conda-cu130.torch2.10")
    assert message.startswith("refused by the gate")
    assert "sm_75" in message
    assert not list(dist.rglob("*torch2.10*"))
    assert not any("torch2.10" in file.read_text() for file in dist.rglob("*.json"))


def test_a_package_whose_version_is_not_the_tags_is_refused(outcome):
    assert failure(outcome, "conda-cu130.torch2.12") == "the recipe's version is 1.9, but the tag is for 2.0"


def test_the_other_cells_go_on(outcome):
    (package,) = outcome["artifacts"]
    assert package["path"] == "conda/other-name/linux-64/probe-2.0-cuda130_torch2.11.conda"
    assert package["sass"] == ["sm_75", "sm_80"]
    assert [(t["status"], t["note"]) for t in package["tests"]] == [
        ("not-run", "the recipe has no test section")
    ]


def test_the_configured_environment_stays_out_of_the_package(outcome, dist):
    package = dist / outcome["artifacts"][0]["path"]
    contents = {member.name: member.stream.read(member.size) for member in members(package)}
    assert b"FEATURE" in contents["info/recipe/meta.yaml"]
    assert not [name for name, data in contents.items() if b"a-private-value" in data]
