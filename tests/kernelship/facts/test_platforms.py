"""torch's builds on each platform."""

import pytest

from kernelship.facts import Platform, TorchVersion, torch_releases
from kernelship.facts.platforms import closest_platform, platforms
from kernelship.facts.tables import read_table
from kernelship.facts.targets import torch_arch_list
from kernelship.facts.torch import builds_on, pypi_cuda


def builds(version, platform):
    release = torch_releases()[TorchVersion.parse(version)]
    return {each.cuda.label: torch_arch_list(each.targets) for each in builds_on(release, Platform(platform))}


@pytest.mark.parametrize(
    ("version", "platform", "labels"),
    [
        ("2.4", "aarch64", ""),
        ("2.5", "aarch64", "cu124"),
        ("2.8", "aarch64", "cu129"),
        ("2.11", "aarch64", "cu130 cu129 cu128 cu126"),
        ("2.8", "windows", "cu128 cu129 cu126"),
        ("2.10", "windows", "cu128 cu130 cu126"),
        ("2.10", "x86_64", "cu128 cu130 cu129 cu126"),
        ("2.16", "windows", "cu132"),
    ],
)
def test_a_platform_has_its_own_variants(version, platform, labels):
    assert list(builds(version, platform)) == labels.split()


def test_a_platform_has_its_own_arch_lists():
    assert "6.1" in builds("2.8", "windows")["cu128"]
    assert "6.1" not in builds("2.8", "x86_64")["cu128"]
    assert builds("2.14", "aarch64")["cu132"] == "8.0;9.0;10.0;11.0;12.0"


def test_x86_64_is_as_the_table_of_torch_says():
    for release in torch_releases().values():
        assert set(builds_on(release, Platform("x86_64"))) == set(release.builds.values())


@pytest.mark.parametrize(
    ("version", "platform", "cuda"),
    [
        ("2.10", "aarch64", "None"),
        ("2.11", "aarch64", "13.0"),
        ("2.16", "windows", "None"),
        ("2.1", "x86_64", "12.1"),
    ],
)
def test_pypi_has_cuda_only_on_some_platforms(version, platform, cuda):
    assert str(pypi_cuda(TorchVersion.parse(version), Platform(platform))) == cuda


def test_a_machine_gets_its_own_platform_and_windows_on_arm_gets_that_of_x86_64():
    assert [closest_platform(each.system, arm=each.is_arm) for each in platforms()] == platforms()
    assert closest_platform("windows", arm=True) == "windows"


def test_every_build_that_a_platform_states_is_one_that_the_table_of_torch_knows():
    for name, row in read_table("platforms").items():
        for version, stated in row["torch"].get("builds", {}).items():
            assert builds(version, name) == stated
