"""Fills in what the tables know of a torch that was only described."""

from collections.abc import Iterable
from dataclasses import replace

from kernelship import compat
from kernelship.doctor.case import Remarks, Torch
from kernelship.facts import Platform, TorchVersion, torch_releases
from kernelship.facts.torch import builds_on, is_unlabelled, nearest_release, pypi_cuda


def builds_of(readings: Iterable[Torch], platform: Platform, remarks: Remarks) -> tuple[Torch, ...]:
    """Every build that the readings could mean, with PyPI's first."""
    return tuple(
        dict.fromkeys(build for reading in readings for build in _builds(reading, platform, remarks))
    )


def published_builds(version: TorchVersion, platform: Platform) -> list[Torch]:
    """A release's CUDA variants, with PyPI's first."""
    release = nearest_release(version)
    return [
        Torch(
            version=version,
            patch=release.patch if release.version == version else None,
            cuda=build.cuda,
            cxx11_abi=build.cxx11_abi,
            module=compat.planned(build.targets, build.cuda),
            unlabelled=is_unlabelled(version, build.cuda, platform),
        )
        for build in builds_on(release, platform)
    ]


def _builds(torch: Torch, platform: Platform, remarks: Remarks) -> list[Torch]:
    # On Arm, a version with no label is as likely NVIDIA's own build for a Jetson.
    if torch.cpu_only or torch.module or torch.custom or (platform.is_arm and not torch.cuda):
        return [torch]
    rows = [
        row
        for row in torch_releases().values()
        if any(torch.cuda in (None, build.cuda) for build in builds_on(row, platform))
    ]
    if torch.version is None:
        found = [
            build
            for row in rows
            for build in published_builds(row.version, platform)
            if build.cuda == torch.cuda
        ]
        return [replace(build, version=None, patch=None) for build in found] or [torch]
    if not rows:
        return [torch]
    if not torch.cuda and not pypi_cuda(torch.version, platform):
        remarks.unchecked.append(f"that {torch} isn't from PyPI, whose torch for {platform} has no CUDA")
    nearest = nearest_release(torch.version, rows).version
    builds = [build for build in published_builds(nearest, platform) if torch.cuda in (None, build.cuda)]
    if builds and nearest != torch.version:
        remarks.notes.append(f"The tables lack {torch}, so it is given the arch list of torch {nearest}.")

    def abi(build: Torch) -> bool | None:
        return build.cxx11_abi if torch.cxx11_abi is None and nearest == torch.version else torch.cxx11_abi

    return [
        replace(torch, cuda=build.cuda, module=build.module, cxx11_abi=abi(build)) for build in builds
    ] or [torch]
