"""`--index`: the published wheel that fits."""

import base64
import functools
import http.server
import threading

import pytest
from index_testing import artifact

from kernelship.catalog.manifest import Manifest

BROKEN = ("--arch-list", "2.0")


def publish(folder, *artifacts):
    (folder / "release.json").write_text(Manifest(artifacts).to_text())
    return folder


@pytest.fixture
def index(tmp_path):
    wheels = [artifact(f"1.0+{label}") for label in ("cu111", "cu126", "cu128", "cu130", "cpu")]
    return publish(tmp_path, *wheels, artifact("1.1+cu128", yanked="miscompiled"), artifact("1.0+cu128.sm90"))


@pytest.mark.parametrize(
    ("machine", "pin"),
    [
        ("--gpu K80 --driver 470.86 --torch 1.13.1+cu117", "demo==1.0+cu111"),
        ("--gpu V100 --driver 580", "demo==1.0+cu128"),
        ("--gpu H100 --driver 535 --torch 2.7.1+cu126", "demo==1.0+cu128"),
        ("--gpu H100 --torch 2.7.1+cu126", "demo==1.0+cu128"),
        ("--gpu 1080 --gpu 5090 --driver 580", "demo==1.0+cu128"),
        ("--gpu 5090 --driver 580 --torch 2.11.0+cu130", "demo==1.0+cu130"),
        ("--gpu A100 --driver 470 --torch 2.4.0+cu118", "demo==1.0+cu111"),
    ],
)
def test_the_fix_pins_the_wheel_that_runs(machine, pin, index, doctor):
    fix = doctor(*machine.split(), *BROKEN, "--index", index).fix
    assert f"pip install {pin} --extra-index-url {index.as_uri()}/simple\n" in fix


@pytest.mark.parametrize("machine", ["--gpu T4 --driver 440.33", "--gpu T4 --os windows", "--gpu Orin"])
def test_no_wheel_is_offered_that_would_not_run(machine, index, doctor):
    result = doctor(*machine.split(), *BROKEN, "--index", index)
    assert "demo" not in result.fix
    assert "no wheel" in result.install
    assert ("need a newer driver" in result.install) == ("--driver" in machine)


def test_a_wheel_for_one_torch_comes_with_that_torch(tmp_path, doctor):
    publish(tmp_path, artifact("1.0+cu126.torch2.8"), artifact("1.0+cu128.torch2.8"))
    machine = ("--gpu", "A100", "--driver", "570", "--index", tmp_path)
    assert "torch==" not in doctor(*machine, "--torch", "2.8.0+cu126").install
    assert "demo==1.0+cu126.torch2.8" in doctor(*machine, "--torch", "2.8.0+cu126").install
    install = doctor(*machine, "--torch", "2.4.0+cu121").install
    assert "none for the present torch" in install
    assert "torch==2.8.0+cu128" in install
    assert "demo==1.0+cu128.torch2.8" in install


def test_a_wheel_for_pips_torch_is_not_offered_beside_one_with_the_other_abi(tmp_path, doctor):
    publish(tmp_path, artifact("1.0+cu121.torch2.4", archs="8.0"))
    machine = ("--gpu", "A100", "--driver", "570", "--index", tmp_path)
    assert "torch==" not in doctor(*machine, "--torch", "2.4.0+cu121").install
    assert "none for the present torch" in doctor(*machine, "--torch", "2.4.0+cu121 cxx11abiTRUE").install


@pytest.fixture
def server(index):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:secret').decode()}":
                return self.send_error(403)
            return super().do_GET()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=index)) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize("tail", ["", "/", "/simple/", "/cu128", "/release.json"])
def test_any_address_of_the_site_will_do_and_its_password_is_not_shown(tail, server, text):
    out = text("--gpu", "T4", "--index", f"http://me:secret@{server}{tail}").out
    assert f"demo==1.0+cu130 \\\n      --extra-index-url 'http://****@{server}/simple'" in out


def test_an_index_that_cannot_be_read_is_an_error(server, index, doctor):
    error = doctor("--gpu", "T4", "--index", f"http://me:wrong@{server}").error
    assert "403" in error
    assert "wrong" not in error
    (index / "release.json").write_text("<html>")
    assert f"{index.as_uri()}/release.json is damaged" in doctor("--gpu", "T4", "--index", index).error


def test_a_token_is_never_shown_and_a_fragment_is_ignored(server, text):
    good = text("--gpu", "T4", "--index", f"http://me:secret@{server}/simple/demo/?token=hush#top")
    bad = text("--gpu", "T4", "--index", f"http://{server}/?anything=hush")
    assert "demo==1.0+cu130" in good.out
    assert "403" in bad.err
    assert "hush" not in good.out + bad.err


@pytest.mark.parametrize("name", ["cpu-and-gpu", "cu128", "simple"])
def test_a_site_may_be_named_like_one_of_its_own_folders(name, tmp_path, doctor):
    (tmp_path / name).mkdir()
    site = publish(tmp_path / name, artifact("1.0+cu128"))
    assert f"{site.as_uri()}/simple" in doctor("--gpu", "T4", "--index", site).install


def test_each_project_of_an_index_gets_its_wheel(tmp_path, doctor):
    publish(tmp_path, artifact("1.0+cu128"), artifact("2.0+cu128", name="other"))
    install = doctor("--gpu", "T4", "--torch", "2.8.0+cu128", "--index", tmp_path).install
    assert "demo==1.0+cu128" in install
    assert "other==2.0+cu128" in install


@pytest.mark.parametrize(
    ("machine", "pin"),
    [
        (["--gpu=H100", "--os=linux aarch64", "--torch=2.8.0+cpu"], "torch==2.8.0+cu129 "),
        (["--gpu=H100", "--os=linux aarch64", "--torch=2.5.1+cpu"], "--force-reinstall torch==2.5.1 "),
        (["--gpu=NVIDIA GH200 480GB", "--torch=2.8.0+cpu"], "torch==2.8.0+cu129 "),
        (["--gpu=gh200", "--os=linux", "--torch=2.3.0+cpu"], "--force-reinstall torch==2.5.1 "),
        (["--gpu=2 x GB200", "--torch=2.8.0+cpu"], "torch==2.8.0+cu129 "),
        (["--gpu=H200", "--torch=2.8.0+cpu"], "torch==2.8.0+cu128 "),
        (["--gpu=1080", "--os=windows", "--torch=2.8.0+cu129"], "torch==2.8.0+cu128 "),
        (["--gpu=1080", "--os=linux", "--torch=2.8.0+cu129"], "torch==2.8.0+cu126 "),
    ],
)
def test_the_torch_that_is_advised_exists_on_that_platform(machine, pin, doctor):
    assert pin in doctor(*machine).fix


@pytest.mark.parametrize("gpu", ["GH200", "GB200", "GB300", "GB10", "Orin", "Thor"])
def test_a_gpu_that_comes_only_with_arm_takes_no_wheel_for_x86_64(gpu, index, doctor, wheel, sample):
    assert "no wheel" in doctor("--gpu", gpu, "--index", index).install
    result = doctor("--gpu", gpu, wheel({"a/k.so": sample("exact-sass.so")}))
    assert result.answer == "fails extension wrong-platform"
    assert "linux on Arm" in result.message


def test_doctors_own_output_for_a_gh200_is_judged_as_arm_again(text, paste):
    assert "+cu129 " in paste(text("--gpu", "GH200", "--torch", "2.8.0+cpu").out).fix


@pytest.mark.parametrize(
    ("system", "torch", "said"),
    [("windows", "2.9.0", True), ("windows", "2.9.0+cu128", False), ("linux", "2.9.0", False)],
)
def test_a_torch_without_a_label_may_be_pypis_for_the_cpu_on_windows(system, torch, said, doctor):
    result = doctor("--gpu", "4090", "--os", system, "--torch", torch)
    assert any("PyPI" in each for each in result.not_checked) == said
