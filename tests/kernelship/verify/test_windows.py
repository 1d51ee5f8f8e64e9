"""The gate on Windows wheels. probe.dll imports cudart64_13.dll."""

import pytest

from kernelship.verify import Expectations, verify_path


@pytest.fixture
def platform_check(wheel):
    def check(files, platform="win_amd64"):
        checks = verify_path(wheel(files, platform=platform), Expectations()).checks
        return next(f"{check.status}: {check.message}" for check in checks if check.name == "platform")

    return check


@pytest.fixture
def importing(sample):
    """The DLL, with another name in its table of imports."""
    real = b"cudart64_13.dll"
    return lambda name: sample("probe.dll").read_bytes().replace(real, name.encode().ljust(len(real), b"\0"))


@pytest.mark.parametrize(
    "name", ["KERNEL32.dll", "nvcuda.dll", "python311.dll", "python313t.dll", "c10.dll", "cudart64_13.dll"]
)
def test_what_every_user_has_may_be_imported(platform_check, importing, name):
    assert platform_check({"a/k.dll": importing(name)}).startswith("passed")


@pytest.mark.parametrize("name", ["libstdc++-6.dll", "msvcp140d.dll", "python311_d.dll", "opencv.dll"])
def test_any_other_import_must_be_bundled(platform_check, importing, name):
    files = {"a/k.pyd": importing(name)}
    refusal = platform_check(files)
    assert refusal.startswith(f"refused: a/k.pyd imports {name}.")
    assert ("-static" in refusal) == name.startswith("lib")
    assert platform_check(files | {f"a.libs/{name.upper()}": importing("ntdll.dll")}).startswith("passed")


@pytest.mark.parametrize(
    ("file", "tag", "really"),
    [
        ("probe.dll", "win_arm64", "win_amd64"),
        ("probe.dll", "win32", "win_amd64"),
        ("probe.dll", "manylinux_2_28_x86_64", "Windows"),
        ("probe.dll", "any", "win_amd64"),
        ("exact-sass.so", "win_amd64", "Linux"),
    ],
)
def test_a_library_must_be_for_the_wheels_tag(platform_check, sample, file, tag, really):
    refusal = platform_check({f"a/{file}": sample(file)}, tag)
    assert refusal.startswith("refused")
    assert f"a/{file} is for {really}" in refusal


@pytest.mark.parametrize(("machine", "really"), [(0xAA64, "win_arm64"), (0x1C4, "machine type 0x1c4")])
def test_a_dll_of_any_other_machine_type_is_refused(platform_check, sample, machine, really):
    dll = sample("probe.dll").read_bytes()
    other = dll.replace(b"PE\0\0\x64\x86", b"PE\0\0" + machine.to_bytes(2, "little"), 1)
    refusal = platform_check({"a/good.dll": dll, "a/k.dll": other})
    assert refusal.startswith(f"refused: it is tagged win_amd64, but a/k.dll is for {really}.")
