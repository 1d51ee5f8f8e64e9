"""The front page, in a real Chromium."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from index_testing import ARCHS, artifact, conda_artifact, installed, make_dist, served

from kernelship.catalog.manifest import GpuTest, Source
from kernelship.facts.gpus import models

MARKUP = """</script><img src=x onerror="document.title='ran'"><b>&amp;'$(touch ran) {{7*7}}<!--"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return make_dist(
        tmp_path_factory.mktemp("www") / "it's (a) $ite",
        *(f"1.1+{label}" for label in [*ARCHS, "cpu", "cu128.sm86"]),
        artifact("1.1+cu130", platform="aarch64"),
        conda_artifact("1.1+cu128"),
        *(artifact("1.0+cu128.torch2.8", python=python) for python in ("3.11", "3.12")),
        artifact("0.9+cu128", yanked="wrong gradients"),
    )


def choose(page, **choices):
    for name, value in choices.items():
        page.check(f"[value={value}]") if name == "tool" else page.select_option(f"#{name}", value)
    return [shlex.split(line) for line in page.text_content("#command").splitlines()]


def test_each_tool_gets_a_pinned_command_with_its_torch(visit, site):
    with served(site.parent) as host:
        root = f"{host}/it%27s%20%28a%29%20%24ite"
        page = visit(f"{root}/?from=readme")
        torch = ["pip", "install", "torch==2.8.*", "--index-url", "https://download.pytorch.org/whl/cu126"]
        wheel = ["pip", "install", "demo==1.1+cu128", "--extra-index-url", f"{root}/simple"]
        assert choose(page, gpu="6.1", driver="535", torch="2.8") == [torch, wheel]
        assert page.text_content("tr:has(td.chosen) th") == "1.1+cu128"
        assert choose(page, tool="uv") == [["uv", *torch], ["uv", *wheel]]
        assert not page.is_visible("#channel-note")
        assert choose(page, tool="conda", torch="2.10") == [
            ["conda", "config", "--set", "custom_channels.lab", f"{root}/conda"],
            shlex.split("conda install -c lab -c conda-forge demo=1.1=cu128_torch210_0 pytorch=2.10.*=cuda*"),
        ]
        assert "public hosting" in page.inner_text("#channel-note")


@pytest.mark.parametrize(
    ("block", "version"), [("#command", "1.1+cu128"), ("#slim-command", "1.1+cu128.sm86")]
)
def test_the_command_installs_from_a_folder_in_a_real_shell(visit, site, tmp_path, block, version):
    page = visit(site)
    choose(page, gpu="8.6", driver="570")
    environment = {
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": tmp_path.as_uri(),
        "PIP_TARGET": str(tmp_path),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    line = page.text_content(block).splitlines()[-1]
    subprocess.run(f"{shlex.quote(sys.executable)} -m {line}", shell=True, check=True, env=environment)
    assert installed(tmp_path) == version


def test_where_nothing_will_work_it_says_why(visit, site):
    page = visit(site)
    assert choose(page, gpu="12.0", torch="2.5") == []
    assert "torch 2.5 itself has no build" in page.inner_text("#headline")
    assert "works on this machine" in page.inner_text("#notes")
    assert not page.is_visible("#install")


def test_versions_processors_and_pythons_are_choices_where_there_are_several(visit, site):
    page = visit(site)
    assert page.locator("#version option").all_text_contents() == ["1.1", "1.0"]
    assert "demo 0.9 (cu128): wrong gradients" in page.inner_text("#yanked")
    assert not page.is_visible("#python")
    assert not page.is_visible("#projects")
    assert choose(page, platform="aarch64", gpu="none")[1][2] == "demo==1.1+cpu"
    assert choose(page, gpu="9.0")[1][2] == "demo==1.1+cu130"
    assert choose(page, version="1.0", python="3.12")[1][2] == "demo==1.0+cu128.torch2.8"
    assert page.locator("tbody th:visible").all_text_contents() == ["1.0+cu128.torch2.8"]
    assert not page.is_visible("[value=conda]")
    assert visit(page.url).inner_text("#answer") == page.inner_text("#answer")


def search(page, text):
    page.fill("#search", "")
    page.keyboard.insert_text(text)
    return page.input_value("#gpu"), page.input_value("#driver")


def test_a_gpu_is_found_by_its_name(visit, site):
    page = visit(site)
    names = {
        "A4000": "8.6",
        "1660": "7.5",
        "L40S": "8.9",
        "rtx2080ti": "7.5",
        "a 100 80GB": "8.0",
        "8xH100": "9.0",
        "2x3090": "8.6",
        "4 x 2080 ti": "7.5",
        "4090 x 2": "8.9",
        "8.6\n8.6": "8.6",
        "A6000 Ada": "8.9",
        "gpu:a100:4": "8.0",
        "sm_90a": "9.0",
        "compute_cap\n8.6\n8.6": "8.6",
        "name, compute_cap, driver_version\nNVIDIA Graphics Device, 12.0, 580.65.06": "12.0",
        "sm_61": "6.1",
    }
    assert {name: search(page, name)[0] for name in names} == names
    assert "gpu=6.1" in page.url
    assert search(page, "Voodoo 7900")[0] == "6.1"
    assert "No GPU of that name" in page.inner_text("#found")
    assert search(page, "RTX 6000")[0] == "6.1"
    assert page.locator("#found button").count() == 4
    page.click("#found >> text=RTX 6000 Ada")
    assert page.input_value("#gpu") == "8.9"
    assert "1.1+cu130" in page.inner_text("#command")


def test_a_search_that_settles_on_no_gpu_leaves_the_choice_as_it_was(visit, site):
    page = visit(site)
    for text, words in {
        "RTX 6000": "Which one is it?",
        "RTX 40": "Which one is it?",
        "CUDA 12.4": "No GPU of that name",
        "zsh: command not found: nvidia-smi": "no working driver",
        "A5000, A100": "Which one is it?RTX A5000A100",
        "GT 730": "GeForce GT 730 · 2.0GeForce GT 730 · 3.5",
        "Radeon RX 580": "only on NVIDIA's GPUs",
        "M4 Pro": "only on NVIDIA's GPUs",
        "bash: nvidia-smi: command not found": "no working driver",
        "NVIDIA-SMI has failed because it couldn't communicate": "no working driver",
    }.items():
        page.select_option("#gpu", "7.0")
        page.focus("#gpu")
        # On its way, the text names other GPUs, such as "RTX 600".
        page.fill("#search", text[:-2])
        page.keyboard.type(text[-2:])
        assert (page.input_value("#gpu"), words in page.text_content("#found")) == ("7.0", True), text


@pytest.mark.parametrize(("archs", "gpu"), [("9.0+PTX", "9.0"), ("6.0", "6.1"), (None, "none")])
def test_it_opens_on_a_gpu_that_the_release_has_code_for(visit, tmp_path, archs, gpu):
    page = visit(make_dist(tmp_path / "dist", artifact("1.0+cu126" if archs else "1.0+cpu", archs=archs)))
    assert (page.input_value("#gpu"), page.is_visible("#install")) == (gpu, True)


def test_it_says_which_source_was_built(visit, tmp_path):
    patches = [{"name": "<b>.patch", "sha256": ""}]
    source = Source(
        commit="3f9c2ab" * 5, dirty=False, digest="", url="https://example.org/a", patches=patches
    )
    assert (
        visit(make_dist(tmp_path / "dist", artifact(source=source)))
        .inner_text("figcaption")
        .endswith("Built from https://example.org/a at commit 3f9c2ab3f9c2, patched with <b>.patch.")
    )


def test_every_name_in_the_facts_leads_to_its_own_capability_alone(visit, site):
    own = {}
    for model in models():
        own.setdefault(model.name, set()).add("2.0" if model.capability.major == 2 else str(model.capability))
    find = "names => names.map(name => readMachine('NVIDIA ' + name).found.map(model => model.gpu))"
    assert dict(zip(own, map(set, visit(site).evaluate(find, list(own))), strict=True)) == own


def smi(driver, *names):
    rows = (
        f"|   {number}  {name:<30} On  |   00000000:3B:00.0 Off |                  N/A |\n"
        "| 30%   45C    P4             70W /  250W |    1080MiB /  11264MiB |      0%      Default |\n"
        for number, name in enumerate(names)
    )
    return (
        f"10:30:50\n| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: 12.7 |\n"
        f"{''.join(rows)}|    0   N/A  N/A      3090      C   python                    N/A      |\n"
    )


def test_a_paste_of_nvidia_smi_gives_the_gpu_and_the_driver(visit, site):
    page = visit(site)
    for text, machine in {
        smi("565.57.01", "NVIDIA RTX A4000", "NVIDIA RTX A4000"): ("8.6", "565"),
        smi("470.82", "Tesla V100-SXM2..."): ("7.0", "470"),
        smi("551.61", "Quadro RTX 60...").replace("\n", "\r\n"): ("7.5", "550"),
        "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-4090a100-1080)": ("9.0", "550"),
        "name, driver_version\nNVIDIA GeForce GTX 1080 Ti, 580.65.06": ("6.1", "580"),
    }.items():
        assert search(page, text) == machine, text
    assert search(page, smi("535.54.03", "NVIDIA GeForce ...")) == ("6.1", "535")
    assert "nvidia-smi -L" in page.inner_text("#found")
    search(page, smi("535.54.03", "Tesla T4", "NVIDIA A100-PCIE-40GB"))
    assert page.locator("#found button").all_text_contents() == ["Tesla T4", "A100"]


def test_a_paste_is_not_misread_for_what_stands_beside_the_name(visit, site):
    page = visit(site)
    query = "me@a100-01:~$ nvidia-smi --query-gpu=name --format=csv"
    for text, machine, words in [
        (smi("470.82", "NVIDIA A100 80G..."), ("8.0", "470"), "capability 8.0"),
        (smi("535.54.03", "NVIDIA GH200 48..."), ("9.0", "535"), "capability 9.0"),
        (smi("535.54.03", "NVIDIA RTX A100..."), ("8.6", "535"), "capability 8.6"),
        (smi("535.54.03", "NVIDIA GeForce ...", "Tesla T4"), ("none", "535"), "several kinds"),
        ("GPU 0: NVIDIA Graphics Device (UUID: GPU-5d5ba0d6)", ("none", ""), "No GPU of that name"),
        (f"{query}\nname\nTesla T4\nme@a100-01:~$", ("7.5", ""), "Tesla T4"),
        ("name\nNVIDIA A100-PCIE-40GB\nTesla T4", ("none", ""), "Which one is it?A100Tesla T4"),
        ("NVIDIA GeForce RTX 3090\nTesla T4", ("none", ""), "GeForce RTX 3090Tesla T4"),
        ("NVIDIA A100-SXM4-80GB, 400.00 W, 535.54.03", ("8.0", "535"), "driver is 535"),
        ("name, power.limit [W]\nNVIDIA A100-SXM4-80GB, 400.00", ("8.0", ""), "A100"),
        ("index, name, memory.used [MiB]\n0, NVIDIA A100, 1080\n1, NVIDIA A100, 4000", ("8.0", ""), "A100"),
        ("0, NVIDIA L40S, GPU-4090a100-1080-a40b", ("8.9", ""), "L40S"),
        (
            "Command 'nvidia-smi' not found, but: apt install nvidia-utils-535 # 535.54",
            ("none", ""),
            "no working",
        ),
    ]:
        page.evaluate("() => { $('gpu').value = 'none'; $('driver').value = ''; $('search').blur(); }")
        assert (search(page, text), words in page.text_content("#found")) == (machine, True), text


def test_driver_565_runs_what_560_does(visit, site):
    page = visit(site)
    assert page.text_content("#driver [value='565']") == "565 · CUDA 12.7"
    assert choose(page, gpu="8.6", driver="565") == choose(page, driver="560") != choose(page, driver="580")
    assert choose(page, gpu="12.0", driver="565") == []


def test_the_conda_tab_speaks_of_conda_packages_and_points_to_the_wheel(visit, site):
    page = visit(site)
    assert choose(page, tool="conda", torch="2.8") == []
    assert "has no conda package for torch 2.8 on Python 3.13, only for 2.10." in page.inner_text("#headline")
    assert "Choose pip or uv" in page.inner_text("#notes")


def test_a_refusal_names_the_driver_when_that_is_the_cause(visit, site):
    page = visit(site)
    assert choose(page, gpu="12.0", torch="2.5", driver="535") == []
    assert page.inner_text("#headline") == "This driver is older than this GPU."
    assert "needs driver 570.26 or newer" in page.inner_text("#notes")
    assert choose(page, version="1.0", gpu="8.6", driver="470") == []
    assert "driver is too old for every wheel. Update it" in page.inner_text("#notes")


def test_the_python_of_a_wheel_for_one_python_is_named(visit, tmp_path):
    page = visit(make_dist(tmp_path / "dist", artifact("1.0+cu128.torch2.8", python="3.11")))
    assert page.locator("#python:visible option").all_text_contents() == ["3.11"]


def test_a_link_holds_every_choice(visit, site):
    page = visit(site)
    choose(page, version="1.0")
    assert page.url.endswith("#project=demo&gpu=8.9&python=3.12&platform=x86_64&version=1.0&tool=pip")
    assert not visit(page.url).is_visible("#unknown")


def test_a_value_in_a_link_that_the_page_lacks_is_named(visit, site):
    page = visit(
        f"{site.as_uri()}/index.html#gpu=7.7&driver=999&torch=2.8&version=0.1&tool=<b>&project=other"
    )
    said = page.inner_text("#unknown")
    for words in (
        "gpu “7.7”",
        "It shows 8.9",
        "driver “999”",
        "version “0.1”",
        "tool “<b>”",
        "project “other”",
    ):
        assert words in said
    assert "torch" not in said
    choose(page, gpu="8.6")
    assert not page.is_visible("#unknown")


def test_it_shows_where_a_wheel_has_really_run_and_offers_its_variants(visit, tmp_path):
    ran = GpuTest(
        status="passed",
        gpu="NVIDIA H100",
        capability="9.0",
        driver="580.65",
        torch="2.11.0",
        python="3.12",
        time="",
    )
    rows = [
        artifact("1.0+cu130", gpu_tests=[ran]),
        artifact("1.0+cu126", gpu_tests=[replace(ran, status="loaded")]),
    ]
    page = visit(dist := make_dist(tmp_path / "dist", *rows, variants=True))
    assert "Has run on NVIDIA H100, with driver 580.65 and torch 2.11.0." in page.inner_text("#notes")
    assert "1.0+cu126 Was loaded, but not run, on NVIDIA H100" in page.inner_text(".runs")
    assert not page.is_visible("#variants")
    choose(page, gpu="6.1", torch="2.8", tool="uv")
    assert "Has run" not in page.inner_text("#notes")
    page.click("#variants summary")
    assert page.inner_text("#variants-command").endswith(
        f"demo 'torch==2.8.*' --index {dist.as_uri()}/variants"
    )


def test_a_visitor_on_windows_gets_its_wheel_and_its_quotes(visit, tmp_path):
    windows = artifact(platform="windows", path="wheels/demo-1.0+cu128-py3-none-win_amd64.whl")
    dist = make_dist(tmp_path / "dist", artifact(), windows)
    page = visit(dist, user_agent="Mozilla/5.0 (Windows NT 10.0; Win64; x64)")
    assert page.text_content("#platform :checked") == "Windows on x86_64"
    assert page.text_content("#command").startswith('pip install "torch==')
    assert visit(dist).input_value("#platform") == "x86_64"


@pytest.mark.parametrize("width", [320, 390, 700, 1100])
def test_no_choice_is_cut_off(visit, site, width):
    page = visit(site, viewport={"width": width, "height": 640})
    too_long = """selects => selects.flatMap(select => {
        const style = getComputedStyle(select), pen = document.createElement("canvas").getContext("2d");
        pen.font = `${style.fontSize} ${style.fontFamily}`;
        const room = select.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
        const texts = [...select.options].map(option => option.text);
        return texts.filter(text => pen.measureText(text).width > room);
    })"""
    assert page.locator("select:visible").count() == 5
    assert page.eval_on_selector_all("select:visible", too_long) == []


@pytest.mark.parametrize(
    ("path", "heading"), [("simple", "Projects in simple/"), ("cu128/demo", "Wheels of demo")]
)
def test_the_indexs_pages_fit_a_phone_and_lead_back(visit, site, path, heading):
    page = visit(site / path, viewport={"width": 320, "height": 640}, is_mobile=True)
    assert (page.inner_text("h1"), page.evaluate("document.documentElement.scrollWidth")) == (heading, 320)
    page.click("text=Front page")
    assert page.inner_text("h1:has(#name)") == "demo 1.1"


def test_the_table_needs_no_script(visit, site):
    table = visit(site, java_script_enabled=False).locator("table").first
    gpus = table.locator("[data-gpu]").all_text_contents()
    row = dict(zip(gpus, table.locator('[data-pin="demo==1.1+cu126"] i').all_text_contents(), strict=True))
    assert (row["3.7"], row["6.1"], row["9.0"], row["12.0"]) == ("none", "native", "native", "JIT")


def test_the_keyboard_alone_copies_a_command(visit, site):
    with served(site) as url:
        page = visit(url, permissions=["clipboard-read", "clipboard-write"])
        # The search comes first, and the last GPU is none. Four more choices lie between it and the tools.
        for key in ["Tab", "Tab", "End", *["Tab"] * 5, "ArrowRight", "Tab", "Enter"]:
            page.keyboard.press(key)
        page.get_by_role("button", name="Copied").wait_for()
        copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.splitlines()[1] == f"uv pip install demo==1.1+cpu --extra-index-url {url}/simple"


def test_it_fits_a_phone_in_light_and_dark(visit, site):
    page = visit(site, viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True)
    page.tap("[value=conda]")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_markup_in_a_projects_words_stays_text(visit, tmp_path):
    rows = [replace(artifact(), name=MARKUP, summary=MARKUP), artifact("0.9+cpu", yanked=MARKUP)]
    dist = make_dist(tmp_path / "dist", *rows)
    for scripts in (False, True):
        page = visit(dist, java_script_enabled=scripts)
        assert page.text_content("#name") == page.text_content("#summary") == MARKUP
        assert page.title() == f"Install {MARKUP}"
        assert page.text_content("#yanked li").endswith(MARKUP)
        assert page.locator("img").count() == 0
    assert choose(page)[1][2] == f"{MARKUP}==1.0+cu128"
    page.click("text=All wheels")
    assert visit(dist / "simple/demo").get_attribute("[data-yanked]", "data-yanked") == MARKUP
