"""What counts as a project's source."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kernelship.install.sources import find_sources
from kernelship.project.snapshot import take_snapshot
from kernelship.project.source_files import source_files
from kernelship.system.errors import InputError


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "setup.py").touch()
    (folder / ".gitignore").write_text(".env\n")
    (folder / ".env").write_text("TOKEN=1")
    for command in ("init", "add .", "-c user.name=t -c user.email=t@invalid commit -m Start"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def test_logs_and_links_to_data_are_no_edit(project, tmp_path):
    before = take_snapshot(project, tmp_path / "before", [])
    for name in ("project/build.log", "project/nohup.out"):
        (tmp_path / name).write_text("output")
    (project / "data").symlink_to(tmp_path / "before")
    after = take_snapshot(project, tmp_path / "after", [])
    assert (after.digest, after.dirty) == (before.digest, False)
    assert sorted(path.name for path in after.folder.iterdir()) == [".gitignore", "setup.py"]


def test_a_new_file_is_an_edit(project, tmp_path):
    (project / "kernel.cu").touch()
    snapshot = take_snapshot(project, tmp_path / "copy", [])
    assert snapshot.dirty
    assert (snapshot.folder / "kernel.cu").exists()


def test_a_repository_that_git_cannot_read_is_not_taken_for_a_plain_folder(project, tmp_path):
    (project / ".git/index").write_text("damaged")
    with pytest.raises(InputError, match="git can't read"):
        take_snapshot(project, tmp_path / "copy", [])


def sparse(project, files):
    for name, megabytes in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        with (project / name).open("wb") as file:
            file.truncate(megabytes * 10**6)


@pytest.mark.parametrize("in_git", [True, False])
def test_data_sets_and_checkpoints_are_left_out_and_are_no_edit(project, tmp_path, capsys, in_git):
    if not in_git:
        shutil.rmtree(project / ".git")
    before = take_snapshot(project, tmp_path / "before", [])
    sparse(project, {f"data/coco/{name}.jpg": 40 for name in "abc"} | {"best.pth": 3000})
    after = take_snapshot(project, tmp_path / "after", [])
    assert (after.digest, after.dirty) == (before.digest, False)
    assert "Left out of the copy, as data: *.pth, data/" in capsys.readouterr().err


def test_code_and_what_a_package_may_ship_are_never_data(project):
    kept = {
        "net/__init__.py": 0,
        "net/weights/small.pth": 150,
        "data/get.py": 0,
        "lib/libbig.a": 500,
        "a.txt": 1,
    }
    sparse(project, kept | {"net/imagenet/all.tar": 9000, "data/train.h5": 200})
    source = source_files(project)
    assert source.files.keys() == {*kept, "setup.py", ".gitignore"}
    assert source.data_sets == ["data/*.h5", "net/imagenet/"]


@pytest.fixture
def listed_data(project, tmp_path, monkeypatch):
    """Links a data set of 100 folders into the project, and records which of them are listed."""
    monkeypatch.setattr("kernelship.project.data_sets._MOST_LINKED_FILES", 10)
    sparse(tmp_path / "imagenet", {f"class{number}/{name}.jpg": 0 for number in range(100) for name in "ab"})
    (project / "data").symlink_to(tmp_path / "imagenet")
    listed, scandir = set(), os.scandir

    def recording(folder):
        if not isinstance(folder, int) and Path(folder).name.startswith("class"):
            listed.add(Path(folder).name)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", recording)
    return listed


@pytest.mark.parametrize("in_git", [True, False])
def test_linked_code_is_listed_to_its_end_and_linked_data_is_not(project, tmp_path, listed_data, in_git):
    sparse(tmp_path / "library", {f"include/{number}.h": 0 for number in range(20)} | {"NOTES": 0})
    (project / "library").symlink_to(tmp_path / "library")
    subprocess.run(["git", "add", "."], cwd=project, check=True)
    if not in_git:
        shutil.rmtree(project / ".git")
    source = source_files(project)
    assert source.data_sets == ["data/"]
    assert [name.partition("/")[0] for name in source.files].count("library") == 21
    assert not any(name.startswith("data/") for name in source.files)
    assert len(listed_data) == 6


@pytest.mark.parametrize("script", [None, "setup()", "setup(ext_modules=[CUDAExtension()])"])
def test_install_searches_no_linked_data_set_for_scripts(project, listed_data, script):
    shutil.rmtree(project / ".git")
    (project / "setup.py").write_text(script) if script else (project / "setup.py").unlink()
    if script and "CUDA" in script:
        assert len(find_sources([str(project)], None, None, None, None)) == 1
    else:
        with pytest.raises(InputError, match=r"nothing to build|compiles nothing"):
            find_sources([str(project)], None, None, None, None)
    assert len(listed_data) == 6


def test_a_linked_folder_with_a_part_that_is_someone_elses_is_data(project, tmp_path, monkeypatch):
    shutil.rmtree(project / ".git")
    sparse(tmp_path / "shared", {"private/a.jpg": 0})
    (project / "data").symlink_to(tmp_path / "shared")
    scandir = os.scandir

    def refusing(folder):
        if Path(folder).name == "private":
            raise PermissionError
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    assert source_files(project).data_sets == ["data/"]


def test_a_source_that_is_too_large_even_so_is_named(project, tmp_path):
    sparse(project, {"prebuilt/libhuge.a": 2500})
    with pytest.raises(InputError, match="project/prebuilt"):
        take_snapshot(project, tmp_path / "copy", [])
