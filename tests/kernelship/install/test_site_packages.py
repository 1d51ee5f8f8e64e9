"""An environment holds either the old build or the new one, and nothing else in it changes."""

import ctypes
import errno
import itertools
import os
import shutil
import signal
import sys

import pytest
from install_testing import KERNELS, SUFFIX, contents, restore, write

from kernelship.install import site_packages, stages
from kernelship.install.destination import find_destination
from kernelship.install.requirements import pip_arguments, unmet_requirements
from kernelship.system.errors import KernelshipError

VALUE = "import importlib.util as u; print(u.find_spec('conv') and __import__('conv').value)"
SCRIPT = {"conv-1.0.dist-info/entry_points.txt": "[console_scripts]\nconv-tool = tool:main\n"}
TOOL = {"tool.py": "import conv\ndef main(): print(conv.value)\n"}


def in_a_child(action):
    if child := os.fork():
        return child
    try:
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_uninstalling_leaves_the_environment_as_it_was(environment, workshop, tool):
    before = contents(environment.prefix)
    workshop.install(environment, workshop.extension("conv", workshop.module("conv", 2) | SCRIPT | TOOL))
    assert os.popen(f"'{environment.prefix}/bin/conv-tool'").read() == "2\n"
    assert environment.run("-c", "from importlib.metadata import version; print(version('conv'))").startswith(
        "1.0+"
    )
    environment.uninstall("conv", tool)
    assert contents(environment.prefix) == before


def test_the_same_build_is_left_alone_unless_it_has_lost_a_file(environment, workshop, root):
    members = workshop.module("conv", 2)
    (first,) = workshop.install(environment, workshop.extension("conv", members, root))
    (second,) = workshop.install(environment, workshop.extension("conv", members, root))
    assert first.checked
    assert not second.checked
    (environment.site / first.installation.payload / f"files/conv{SUFFIX}").unlink()
    (third,) = workshop.install(environment, workshop.extension("conv", members, root))
    assert third.checked
    assert environment.run("-c", VALUE) == "2"


@pytest.mark.parametrize("earlier", ["nothing", "kernelship", "pip"])
def test_a_kill_at_any_moment_leaves_one_whole_build(
    environment, workshop, root, tmp_path, monkeypatch, earlier
):
    old, new = workshop.module("conv", 1), workshop.module("conv", 2)
    if earlier == "pip":
        environment.add("conv", "0.9", old)
    elif earlier == "kernelship":
        workshop.install(environment, workshop.extension("conv", old, root))
    before = shutil.copytree(environment.site, tmp_path / "before")
    destination = find_destination(environment.prefix, ["A100"], None)
    monkeypatch.setattr(
        stages, "check", lambda *arguments: None
    )  # It changes nothing, and takes the most time.

    def install(kill_at=None):
        changes = itertools.count()

        def hook(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            is_change = writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
            # rmtree names a file from its folder.
            path = (
                os.path.realpath(f"/proc/self/fd/{arguments[1]}")
                if event == "os.remove" and arguments[1] >= 0
                else ""
            )
            if (
                is_change
                and str(path or arguments[0]).startswith(str(environment.site))
                and next(changes) == kill_at
            ):
                os.kill(os.getpid(), signal.SIGKILL)

        extension = workshop.extension("conv", new, root)
        if kill_at is not None:
            sys.addaudithook(hook)
        workshop.install(environment, extension, destination=destination)

    install()
    finished, seen = contents(environment.site), []
    for moment in itertools.count():
        restore(environment.site, before)
        if not os.waitpid(in_a_child(lambda moment=moment: install(moment)), 0)[1]:
            break
        seen.append(environment.run("-c", VALUE, cwd=root))
        install()
        assert contents(environment.site) == finished
    assert len(seen) > 10
    assert [value for value, _ in itertools.groupby([*seen, "2"])] == [
        "None" if earlier == "nothing" else "1",
        "2",
    ]


def test_runs_at_once_all_end_well(environment, workshop, tmp_path):
    members = workshop.module("conv", 2)
    roots = [write(tmp_path / name, {"setup.py": ""}) for name in "aab"]
    extensions = [workshop.extension("conv", members, root) for root in roots]
    children = [
        in_a_child(lambda each=each, cache=cache: workshop.install(environment, each, cache=cache))
        for each, cache in zip(extensions, ("one", "another", "one"), strict=True)
    ]
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    assert len(environment.names) == 3
    assert [environment.run("-c", VALUE, cwd=root) for root in roots] == ["2"] * 3


def test_a_library_that_cannot_load_stops_everything(environment, workshop, root):
    before = contents(environment.prefix)
    good = workshop.extension("conv", workshop.module("conv"), root)
    bad = workshop.extension(
        "pool", {"pool/_C.so": workshop.compile("int gone(void); int f(void) { return gone(); }")}
    )
    with pytest.raises(
        KernelshipError, match=r"nothing was installed: pool/_C\.so: .*undefined symbol: gone"
    ):
        workshop.install(environment, good, bad)
    assert contents(environment.prefix) == before


def test_a_full_disk_stops_everything(environment, workshop, monkeypatch):
    before, copy = contents(environment.prefix), site_packages.copy_tree

    def copy_until_full(source, target):
        copy(source, target)
        if "pool" in target.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return target

    monkeypatch.setattr(site_packages, "copy_tree", copy_until_full)
    with pytest.raises(OSError, match="No space"):
        workshop.install(
            environment, *(workshop.extension(name, workshop.module(name)) for name in ("conv", "pool"))
        )
    assert contents(environment.prefix) == before


def test_python_code_that_fails_is_reported_and_installed(environment, workshop):
    members = {"boxes/__init__.py": "import yacs\n"} | workshop.module("boxes._C")
    (done,) = workshop.install(environment, workshop.extension("boxes", members))
    assert done.checked.warnings == [
        "import boxes: ModuleNotFoundError: No module named 'yacs' (at boxes/__init__.py:1)"
    ]
    assert "boxes" in environment.names


def test_an_earlier_build_by_pip_is_replaced_but_not_the_files_that_it_shares(environment, workshop, capsys):
    environment.add("conv", "0.9", workshop.module("conv", 1) | {"old/a.py": "", "space/__init__.py": ""})
    environment.add("other", "1.0", {"space/__init__.py": ""})
    workshop.install(environment, workshop.extension("conv", workshop.module("conv", 2)))
    assert "This replaces conv 0.9" in capsys.readouterr().err
    assert (environment.run("-c", VALUE), environment.names) == ("2", ["conv", "other", "torch"])
    assert [(environment.site / name).exists() for name in ("old", "space/__init__.py")] == [False, True]


def test_an_egg_stays_and_comes_second(environment, workshop, root, capsys):
    egg = {"EGG-INFO/PKG-INFO": "Name: conv\nVersion: 0.9\n", "EGG-INFO/top_level.txt": "conv\n"}
    write(environment.site / "conv-0.9-py3.egg", egg | workshop.module("conv", 1))
    write(environment.site, {"easy-install.pth": "./conv-0.9-py3.egg\n"})
    workshop.install(environment, workshop.extension("conv", workshop.module("conv", 2), root))
    assert "stays installed, but this build is imported first" in capsys.readouterr().err
    assert environment.run("-c", VALUE) == "2"


def test_an_unrelated_package_of_the_same_name_is_not_touched(environment, workshop, root):
    environment.add("ops", "3.9", {"ops/__init__.py": "charm = True"})
    (done,) = workshop.install(environment, workshop.extension("ops", workshop.module("conv"), root))
    assert done.installation.name.startswith("ops-")
    assert environment.run("-c", "import conv, ops; print(ops.charm)") == "True"


def test_a_download_that_would_hide_another_package_is_refused(environment, workshop):
    environment.add("other", "1.0", {"conv/__init__.py": ""})
    with pytest.raises(KernelshipError, match="another package's module conv"):
        workshop.install(environment, workshop.extension("fast", workshop.module("conv")))


def test_another_packages_command_is_kept(environment, workshop, capsys):
    write(environment.prefix, {"bin/conv-tool": "theirs"})
    workshop.install(environment, workshop.extension("conv", workshop.module("conv") | SCRIPT | TOOL))
    assert "Left out of conv" in capsys.readouterr().err
    environment.uninstall("conv", "uv")
    assert (environment.prefix / "bin/conv-tool").read_text() == "theirs"


def test_losing_a_gpu_is_said(environment, workshop, root, capsys):
    for value, targets in enumerate((["sm_75", "sm_86"], ["sm_80"])):
        workshop.install(
            environment, workshop.extension("conv", workshop.module("conv", value), root, targets=targets)
        )
    assert "also ran on sm_75, and this one doesn't" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_are_listed(environment, workshop, root, encoding):
    environment.add("numpy", "2.0", {})
    lines = (
        "tqdm==4.19  # progress\r\n-r more.txt\r\ntorch==1.0\r\nnumpy==1.16\r\ngit+https://example.org/a\r\n"
        "pytorch==1.2.0\r\ncudatoolkit==10.0.130\r\nopencv==3.4.7\r\n"
    )
    write(root, {"requirements.txt": lines.encode(encoding)})
    requires = ["einops>=0.6", "numpy<2", "torch<2", "old; python_version < '3.6'", "pytest; extra == 'test'"]
    requires.append("clip[all] @ git+https://example.org/clip ; python_version > '3'")
    extension = workshop.extension("conv", {}, root, requires=requires)
    python = find_destination(environment.prefix, ["A100"], None).python
    assert unmet_requirements([extension], python) == (
        ["clip[all] @ git+https://example.org/clip", "einops>=0.6", "opencv-python", "tqdm"],
        ["conv requires numpy<2, and 2.0 is installed."],
    )


DRIVER = """
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return RETAIN; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuModuleLoadData(void **module, const unsigned *image) { return *image == 0xba55ed50 ? LOAD : 200; }
int cuModuleUnload(void *module) { return 0; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR"; return 0; }
"""


@pytest.mark.parametrize(
    ("retain", "load", "outcome"),
    [
        (0, 0, "loaded"),
        (46, 0, "it answers CUDA_ERROR (46)"),
        (0, 2, "its memory is full"),
        (0, 218, "refused"),
    ],
)
def test_the_driver_is_given_the_kernels(environment, workshop, tmp_path, monkeypatch, retain, load, outcome):
    driver = workshop.compile(DRIVER.replace("RETAIN", str(retain)).replace("LOAD", str(load)))
    loaded = ctypes.CDLL(write(tmp_path, {"libcuda.so.1": driver}) / "libcuda.so.1")
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": loaded}.__getitem__)
    monkeypatch.setattr("kernelship.install.checks._import", lambda *arguments: ([], []))
    extension = workshop.extension("probe", {"probe.so": KERNELS.read_bytes()}, targets=["sm_80"])
    if outcome == "refused":
        with pytest.raises(
            KernelshipError, match=r"on the A100 .* refuses the kernels of probe\.so .*\(218\)"
        ):
            workshop.install(environment, extension)
        assert environment.names == ["torch"]
    else:
        (done,) = workshop.install(environment, extension)
        assert done.checked.loaded_on == ["A100 (sm_80)"] * (outcome == "loaded")
        assert [text.rpartition(", as ")[2] for text in done.checked.not_checked] == [outcome] * (
            outcome != "loaded"
        )


@pytest.mark.parametrize(
    ("missing", "torch", "variant"),
    [
        ("torchvision>=0.9", "2.11.0+cu126", "cu126"),
        ("TorchAudio", "2.11.0+cu126", "cu126"),
        ("torchvision-extras", "2.11.0+cu126", None),
        ("torchvision", "2.11.0", None),
        ("torchvision", "2.6.0a0+df5bbc0", None),
    ],
)
def test_only_torchs_companions_need_the_index_of_its_variant(missing, torch, variant):
    index = ["--extra-index-url", f"https://download.pytorch.org/whl/{variant}"] if variant else []
    assert pip_arguments([missing], torch) == [missing, f"torch=={torch}", *index]
