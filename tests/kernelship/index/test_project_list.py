"""The front page of an index with several projects, in a real Chromium."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from index_testing import artifact, conda_artifact, follow_links, make_dist

from kernelship.catalog.manifest import Manifest
from kernelship.index.dist import update_dist
from kernelship.index.front import render_front


def wheels(name, *labels, version="1.0", pythons=("3.11", "3.12"), **changes):
    return [
        artifact(f"{version}+{label}", name=name, python=each, **changes)
        for label in labels
        for each in pythons
    ]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return make_dist(
        tmp_path_factory.mktemp("www") / "lab",
        *wheels("ancient", "cu111.torch1.9", pythons=["3.9"], archs="3.7;6.1"),
        *wheels("conv", "cu126.torch2.8", "cu128.torch2.8", "cu130.torch2.11"),
        *wheels("conv", "cu128.torch2.8", version="0.9"),
        *wheels("host", "cpu.torch2.8", "cpu.torch2.11"),
        *wheels("scatter", "cu126.torch2.8", pythons=["3.11"]),
        *wheels("split", "cu126", "cu130", pythons=[None]),
    )


def tick(page, *projects):
    for project in projects:
        page.check(f"#projects [value={project}]")
    return [shlex.split(line) for line in page.text_content("#command").splitlines()]


def test_it_opens_on_the_list_and_not_on_a_refusal(visit, lab):
    page = visit(lab)
    assert page.locator("#projects strong").all_text_contents() == [
        "ancient",
        "conv",
        "host",
        "scatter",
        "split",
    ]
    assert page.locator("#projects").bounding_box()["y"] < page.locator("#machine").bounding_box()["y"]
    assert page.inner_text("#headline") == "Tick the projects that you need."


def test_the_ticked_projects_get_one_command_for_a_torch_and_python_that_they_share(visit, lab):
    page = visit(lab)
    assert tick(page, "conv")[1][2:-2] == ["conv==1.0+cu130.torch2.11"]
    torch, install = tick(page, "scatter", "split", "host")
    assert torch == [
        "pip",
        "install",
        "torch==2.8.*",
        "--index-url",
        "https://download.pytorch.org/whl/cu126",
    ]
    pins = [
        "conv==1.0+cu126.torch2.8",
        "host==1.0+cpu.torch2.8",
        "scatter==1.0+cu126.torch2.8",
        "split==1.0+cu130",
    ]
    assert install == ["pip", "install", *pins, "--extra-index-url", f"{lab.as_uri()}/simple"]
    assert page.input_value("#python") == "3.11"
    again = visit(page.url)
    assert (again.inner_text("main"), again.is_visible("#unknown")) == (page.inner_text("main"), False)


def test_the_one_command_installs_them_in_a_real_shell(visit, tmp_path):
    dist = make_dist(tmp_path / "dist", *(artifact(name=name) for name in ("one", "two", "three")))
    page = visit(dist)
    page.click("text=Tick all")
    variables = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": tmp_path.as_uri(),
        "PIP_TARGET": f"{tmp_path}/got",
    }
    line = page.text_content("#command").splitlines()[-1]
    subprocess.run(f"{shlex.quote(sys.executable)} -m {line}", shell=True, check=True, env=variables)
    assert sorted(file.stem for file in tmp_path.glob("got/*.py")) == ["one", "three", "two"]


def test_a_project_that_does_not_fit_is_left_out_and_says_why(visit, lab):
    page = visit(lab)
    assert tick(page, "ancient", "conv")[1][2:-2] == ["conv==1.0+cu130.torch2.11"]
    assert page.inner_text("#headline") == "1 of 2 projects can be installed"
    assert "Left out: ancient" in page.inner_text("#notes")
    assert "has code for this GPU (sm_89)" in page.inner_text("li:has([value=ancient]) .status")
    page.uncheck("[value=conv]")
    assert "run kernelship install" in page.inner_text("#notes")


def test_a_link_may_spell_a_project_as_the_list_shows_it(visit, tmp_path):
    dist = make_dist(tmp_path / "dist", *(artifact(name=name) for name in ("My_Ext", "two", "three")))
    page = visit(f"{dist.as_uri()}/index.html#project=My_Ext,%20two&project=Four_4")
    assert tick(page)[1][2:-2] == ["My_Ext==1.0+cu128", "two==1.0+cu128"]
    assert page.inner_text("#unknown") == "The link names the project “Four_4”, which this page doesn't have."


def test_a_project_that_is_ticked_alone_says_that_it_has_no_conda_package(visit, tmp_path):
    dist = make_dist(tmp_path / "dist", conda_artifact(), artifact(name="two"))
    page = visit(f"{dist.as_uri()}/index.html#project=two&tool=conda")
    assert page.inner_text("#headline") == "What you ticked has no conda package for Linux on x86_64."
    assert page.inner_text("#notes") == "There is a wheel for this machine. Choose pip or uv to install it."


def test_each_project_has_a_page_with_its_versions_and_a_way_back(visit, lab):
    page = visit(lab, viewport={"width": 320, "height": 640}, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.click("[aria-label='Builds of conv']")
    page.select_option("#version", "0.9")
    assert tick(page)[1][2:] == ["conv==0.9+cu128.torch2.8", "--extra-index-url", f"{lab.as_uri()}/simple"]
    page.click("text=All projects")
    assert page.inner_text("h1") == "5 prebuilt projects"
    assert follow_links(lab)


def test_the_projects_pages_go_when_one_project_is_left(tmp_path):
    dist = make_dist(tmp_path / "dist", artifact(name="one"), artifact(name="two"))
    assert (dist / "projects/two/index.html").is_file()
    update_dist(dist, [], {Manifest.read(dist).artifacts[1].sha256})
    assert not (dist / "projects").exists()


@pytest.mark.long
def test_forty_projects_stay_under_a_megabyte_and_are_answered_without_a_request(visit, tmp_path):
    labels = [
        f"{cuda}.torch{torch}" for torch in ("2.9", "2.10", "2.11") for cuda in ("cu126", "cu128", "cu130")
    ]
    lists = ["7.5;8.0;9.0+PTX", "8.0;8.6;8.9", "8.0+PTX", "7.5;8.6+PTX", "9.0"]
    rows = [
        replace(row, summary="Operators for research. " * 5)
        for number in range(40)
        for version in ("1.0", "1.1", "1.2")
        for row in wheels(f"project{number}", *labels[number % 4 :], version=version, archs=lists[number % 5])
    ]
    (tmp_path / "index.html").write_text(render_front(Manifest(tuple(rows))))
    assert (tmp_path / "index.html").stat().st_size < 10**6
    page = visit(tmp_path)
    page.click("text=Tick all")
    assert len(tick(page)[1][2:-2]) == 32
