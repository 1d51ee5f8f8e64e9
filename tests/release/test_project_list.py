"""A list of projects, released together. They compile nothing, so that the test is quick."""

import json
import re
import tarfile
import zipfile
from types import SimpleNamespace

import pytest
import rig

BACKEND = """\
import pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    (module,) = pathlib.Path().glob("lab_*.py")
    name, info = f"{module.stem}-1.0-py3-none-any.whl", f"{module.stem}-1.0.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write(module)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {module.stem}\\nVersion: 1.0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
    return name
"""
PATCH = "--- a/lab_git.py\n+++ b/lab_git.py\n@@ -1 +1 @@\n-ANSWER = 41\n+ANSWER = 42\n"


def write_project(folder, name, code="ANSWER = 41\n"):
    (folder / "vendor").mkdir(parents=True)
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        f"lab_{name}.py": code,
        "LICENSE": f"The licence of {name}",
        "vendor/copying.txt": "The licence of a library",
        "vendor/license_check.py": "",
    }
    for path, text in files.items():
        (folder / path).write_text(text)
    return folder


@pytest.fixture(scope="module")
def lab(tmp_path_factory, package_index):
    """Three projects that build and two that don't, released and published."""
    top = tmp_path_factory.mktemp("lab")
    write_project(top / "own/folder", "folder")
    rig.commit(repository := write_project(top / "theirs", "git"), tag="v1")
    with tarfile.open(top / "lab_sdist-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(write_project(top / "unpacked", "sdist", "import lab_git\n"), "lab_sdist-1.0")
    (top / "answer.patch").write_text(PATCH)
    (top / "lab.toml").write_text(f"""
        torch = ["2.11"]
        cuda = "cpu"
        python = "3.12"
        torch-index = "{package_index.url}/pytorch"
        published = "site"
        projects = [
          "own/folder",
          {{ source = "lab_sdist-1.0.tar.gz", test-requires = "lab-git" }},
          {{ source = "lab-git @ git+{repository.as_uri()}@v1", patches = "answer.patch" }},
          "own/missing",
          {{ source = "unpacked", patches = "answer.patch" }},
        ]
    """)

    def run(command, *flags, status=1):
        result = rig.kernelship(command, top / "lab.toml", "--json", *flags, status=status)
        return SimpleNamespace(**json.loads(result.stdout), said=result.stderr)

    first = run("release", f"--out={top / 'dist'}", "--tag=v2026.12", "--no-test")
    assert first.artifacts, first.failures
    rig.kernelship("publish", top / "dist", "--to", top / "site")
    return SimpleNamespace(top=top, run=run, first=first)


def test_the_projects_that_fail_are_named_and_the_rest_are_released(lab):
    assert [each["name"] for each in lab.first.artifacts] == ["lab_folder", "lab_git", "lab_sdist"]
    missing, unpatched = lab.first.failures
    assert (missing["name"], unpatched["name"]) == ("own/missing", "unpacked")
    assert "doesn't exist" in missing["message"]
    assert "answer.patch can't be applied" in unpatched["message"]


def test_what_is_published_is_not_planned_again(lab):
    assert lab.run("plan").matrix == {"include": []}


def test_the_plan_says_when_changed_settings_need_a_new_version(lab):
    listed = (lab.top / "lab.toml").read_text()
    said = []
    for line in ("", 'environment = { A = "1" }', 'environment = { A = "1" }\npost-release = 1'):
        (file := lab.top / "CHANGED.TOML").write_text(f"{line}\n{listed}")
        said.append(
            re.findall(r"(\w+) 1.0 was published with", rig.kernelship("plan", file, status=1).stderr)
        )
    assert said == [[], ["lab_sdist", "lab_git"], []]


def test_a_wheel_records_its_source_and_patch_and_keeps_the_licences(lab):
    rows = {each["name"]: each for each in lab.first.artifacts}
    with zipfile.ZipFile(lab.top / "dist" / rows["lab_git"]["path"]) as wheel:
        files = {name.rpartition(".dist-info/")[2]: wheel.read(name).decode() for name in wheel.namelist()}
    source = json.loads(files["source.json"])
    assert source.items() < rows["lab_git"]["source"].items()
    assert source["url"] == (lab.top / "theirs").as_uri()
    assert source["commit"] == rig.run("git", "rev-parse", "v1", cwd=lab.top / "theirs").stdout.strip()
    assert source["patches"] == [{"name": "answer.patch", "sha256": rig.sha256(lab.top / "answer.patch")}]
    assert (files["patches/1-answer.patch"], files["lab_git.py"]) == (PATCH, "ANSWER = 42\n")
    assert {name for name in files if "licenses/" in name} == {
        "licenses/source/LICENSE",
        "licenses/source/vendor/copying.txt",
    }
    assert rows["lab_sdist"]["source"]["sha256"] == rig.sha256(lab.top / "lab_sdist-1.0.tar.gz")


def test_a_package_can_be_listed_twice_only_with_one_source(lab, tmp_path):
    write_project(tmp_path / "fork", "folder", "ANSWER = 0\n")
    settings = (lab.top / "lab.toml").read_text().partition("published =")[0]
    (tmp_path / "lab.toml").write_text(f"{settings}projects = {[str(lab.top / 'own/folder')] * 2 + ['fork']}")
    result = json.loads(
        rig.kernelship("release", "lab.toml", "--json", "--no-test", cwd=tmp_path, status=1).stdout
    )
    assert [each["name"] for each in result["artifacts"]] == ["lab_folder"]
    ((name, message),) = ((each["name"], each["message"]) for each in result["failures"])
    assert (name.split()[0], "Put them in two lists" in message) == ("fork", True)


@pytest.mark.long
def test_a_project_is_load_tested_with_the_new_wheel_of_the_one_that_it_needs(lab, tmp_path):
    (unpublished := lab.top / "first.toml").write_text(
        (lab.top / "lab.toml").read_text().replace("published =", "#")
    )
    result = rig.kernelship("release", unpublished, "--json", f"--out={tmp_path}", status=1)
    assert [each["tests"][0]["status"] for each in json.loads(result.stdout)["artifacts"]] == ["passed"] * 3


@pytest.mark.long
def test_a_new_project_or_torch_costs_only_its_cells_and_a_changed_one_needs_a_new_version(lab, tmp_path):
    write_project(lab.top / "own/new", "new", "import lab_git\n")
    rig.edit(lab.top / "lab.toml", '"own/missing"', '{ source = "own/new", test-requires = "lab-git" }')
    rig.edit(lab.top / "lab.toml", '{ source = "unpacked", patches = "answer.patch" },', "")
    rig.edit(lab.top / "lab.toml", '["2.11"]', '["2.11", "2.12"]')
    plan = lab.run("plan", status=0)
    assert [each["project"] for each in plan.wheels if each["label"] == "cpu.torch2.11"] == ["new"]
    assert sum(each["label"] == "cpu.torch2.12" for each in plan.wheels) == 4

    (lab.top / "own/folder/lab_folder.py").write_text("ANSWER = 43\n")
    flags = ["--part=cpu.torch2.11-x86_64", f"--out={tmp_path}"]
    second = lab.run("release", *flags)
    assert [each["name"] for each in second.artifacts] == ["lab_new"]
    assert "Building theirs" not in second.said
    assert "Set `post-release = 1`" in second.failures[0]["message"]

    rig.edit(lab.top / "lab.toml", '"own/folder"', '{ source = "own/folder", post-release = 1 }')
    third = lab.run("release", *flags, status=0)
    assert [each["version"] for each in third.artifacts] == ["1.0.post1+cpu.torch2.11", "1.0+cpu.torch2.11"]
    rig.kernelship("publish", tmp_path, "--to", lab.top / "site")
    assert lab.run("release", *flags, status=0).artifacts == []
