import shutil
import tarfile
from http.server import BaseHTTPRequestHandler

import pytest
from index_testing import listening, served

from kernelship.release.project_list import load_projects
from kernelship.system.files import file_digest


@pytest.fixture
def listing(tmp_path, monkeypatch):
    """Writes lab.toml beside two projects."""
    monkeypatch.setenv("KERNELSHIP_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("a", "b"):
        (tmp_path / "lab" / name).mkdir(parents=True)
        (tmp_path / "lab" / name / "setup.py").write_text("CUDAExtension('k', ['k.cu'])")

    def write(text):
        (tmp_path / "lab/lab.toml").write_text(text)
        return tmp_path / "lab/lab.toml"

    return write


def test_a_projects_keys_replace_the_shared_ones_but_add_to_the_environment(listing):
    file = listing("""
        torch = "2.9"
        environment = { A = "1" }
        [[projects]]
        source = "a"
        [[projects]]
        source = "./b"
        torch = "2.8"
        environment = { B = "2" }
    """)
    found = [
        (each.name, str(each.config.torch[0]), each.config.environment)
        for each in load_projects(file, None, {})
    ]
    assert found == [("a", "2.9", {"A": "1"}), ("b", "2.8", {"A": "1", "B": "2"})]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("projects = []", "the list is empty"),
        ('projects = ["a", { torch = "2.9" }]', "project 2: it needs a `source`"),
        ('projects = [{ source = "a", pathces = "x" }]', "project 1: unknown key 'pathces'. Did you mean"),
        ('projects = [{ source = "a", projects = "b" }]', "unknown key 'projects'"),
        ('[[projects]]\nsource = "a"\npublished = "site"', "Move it to the top of the file"),
        ('patches = "x"\nprojects = "a"', "`patches` can't be shared"),
        ('projects = [{ source = "a", post-release = "1" }]', "must be a whole number"),
        ('published = "lab.example.org/wheels"\nprojects = "a"', "an address without https://"),
    ],
)
def test_a_mistake_in_the_list_is_refused_before_anything_is_fetched(cli, listing, text, words):
    result = cli("plan", listing(text))
    assert (result.status, words in result.err) == (2, True), result.err


def test_a_mistyped_folder_is_not_looked_for_on_pypi_and_stops_no_other(cli, listing):
    result = cli(
        "plan", listing('projects = ["a", "bb", { source = "b", torch = "2.9", cuda = "11.8" }]'), "--json"
    )
    typo, impossible = result.json()["failures"]
    assert (result.status, [each["project"] for each in result.json()["wheels"]]) == (1, ["a"])
    assert "write NAME==VERSION" in typo["message"]
    assert (impossible["name"], "is impossible" in impossible["message"]) == ("b", True)


def test_a_project_without_cuda_code_is_built_for_the_cpu_whatever_the_shared_cuda(cli, listing, tmp_path):
    file = listing('torch = "2.9"\ncuda = "12.8"\nprojects = ["a", "b", "~nobody-here/c"]')
    (tmp_path / "lab/b/setup.py").write_text("CppExtension('k', ['k.cpp'])")
    plan = cli("plan", file, "--json").json()
    assert [each["label"] for each in plan["wheels"]] == ["cu128.torch2.9", "cpu.torch2.9"]
    assert "doesn't exist" in plan["failures"][0]["message"]


def test_flags_that_are_outside_one_projects_grid_leave_it_out(cli, listing):
    file = listing('torch = ["2.8", "2.9"]\nprojects = ["a", { source = "b", torch = "2.8" }]')
    result = cli("plan", file, "--torch=2.9")
    assert (result.status, "Left out: b: torch 2.9 is not in" in result.err) == (0, True)
    assert cli("plan", file, "--torch=2.7").status == 2


def test_a_project_keeps_its_wheels_if_conda_forge_lacks_its_torch(cli, listing, monkeypatch):
    builds = [("2.8.0", "cuda129_mkl_py312_h0123abc_300")]
    monkeypatch.setattr("kernelship.release.planning.pytorch_builds", lambda platform: builds)
    entries = '{ source = "b", conda = { recipe = "gone" } }, "a", { source = "b", torch = "2.9" }'
    file = listing(f'torch = "2.8"\npython = "3.12"\nprojects = [{entries}]')
    plan = cli("plan", file, "--conda", "--json").json()
    assert [each["project"] for each in plan["wheels"]] == ["a", "b (2)"]
    assert [each["project"] for each in plan["conda"]] == ["a"]
    assert "conda-forge has no pytorch 2.9" in plan["left_out"][-1]["reason"]
    assert [each["name"] for each in plan["failures"]] == ["b"]


def test_an_sdist_comes_from_the_package_index_or_its_address_and_is_recorded_without_a_password(
    listing, tmp_path, monkeypatch
):
    (tmp_path / "index/a").mkdir(parents=True)
    with tarfile.open(sdist := tmp_path / "index/a/a-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "lab/a", "a-1.0")
    with served(tmp_path / "index") as url:
        monkeypatch.setenv("UV_DEFAULT_INDEX", secret := url.replace("://", "://me:hunter2@"))
        file = f"{secret}/a/a-1.0.tar.gz"
        sources, failures = ["a==1.0", file, "a==2.0", f"{file}#sha256={'0' * 64}"], {}
        found = load_projects(listing(f"projects = {sources}"), None, failures)
    assert [each.name for each in found] == ["a-1.0", "a-1.0 (2)"]
    assert {(each.origin.url, each.origin.sha256) for each in found} == {
        (f"{url}/a/a-1.0.tar.gz", file_digest(sdist))
    }
    assert len(failures) == 2
    assert "hunter2" not in str(failures)


def test_an_sdist_may_be_written_as_pip_or_a_download_button_gives_it(listing, tmp_path):
    with tarfile.open(sdist := tmp_path / "both.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "lab", "both")
    with served(tmp_path) as url:
        sources = {
            f"{url}/both.tar.gz?private_token=hunter2": ["a", "b"],
            f"{url}/both.tar.gz#sha256={file_digest(sdist)}&subdirectory=b": ["b"],
            f"both @ {sdist.as_uri()}": ["a", "b"],
        }
        for source, folders in sources.items():
            found = load_projects(listing(f"projects = {source!r}"), None, {})
            assert [str(each.extension.path) for each in found] == folders, source
            assert "hunter2" not in str([each.origin for each in found])


def test_a_folder_may_be_written_with_backslashes(listing):
    assert [each.name for each in load_projects(listing(r"projects = ['..\lab\a']"), None, {})] == ["a"]


@pytest.mark.parametrize(
    "source",
    [
        "me:hunter2@{host}/lab/a.git",
        "me:hun/ter2@{host}/lab/a.git",
        "hunter2@{host}/lab/a",
        "a @ oauth2:hunter2@{host}/a.tar.gz",
        "{host}/a.tar.gz?private_token=hunter2",
        "http://{host}/a.tar.gz?access=hunter2",
        "http://me:hun/ter2@{host}/lab/a",
    ],
)
def test_a_source_that_fails_is_named_without_its_secret(cli, listing, tmp_path, source):
    with served(tmp_path) as url:
        result = cli("plan", listing(f'projects = "{source.format(host=url[7:])}"'), "--json")
    assert result.status == 1
    assert "ter2" not in result.out + result.err
    assert "PROJECT" not in result.err


def test_a_source_that_is_listed_again_fails_or_is_built_by_itself(cli, listing):
    entries = '{ source = "a", patches = "gone" }, { source = "a", subdirectory = "gone" }, "a"'
    plan = cli("plan", listing(f'published = "site"\nprojects = [{entries}]'), "--json").json()
    assert [each["name"] for each in plan["failures"]] == ["a", "a (2)"]
    assert [each["project"] for each in plan["wheels"]] == ["a (3)"]


def test_an_index_that_is_not_there_yet_is_empty_and_one_that_fails_stops_the_run(cli, listing, tmp_path):
    with served(tmp_path) as url:
        result = cli("plan", listing(f'published = "{url}/site/simple/"\nprojects = "a"'))
        assert (result.status, f"There is no {url}/site/release.json" in result.err) == (0, True)
    with listening(BaseHTTPRequestHandler) as url:
        result = cli("plan", listing(f'published = "{url}"\nprojects = "a"'))
        assert (result.status, "the server answered 501" in result.err) == (2, True)


def test_init_writes_the_workflow_for_a_list(cli, listing, tmp_path):
    shutil.move(listing('projects = ["a", "b"]'), tmp_path / "lab/kernelship.toml")
    (tmp_path / "lab/.git").mkdir()
    files = cli("init", tmp_path / "lab", "--json").json()["files"]
    assert [each["action"] for each in files] == ["kept", "created", "created"]
