"""Platforms: a system and a processor. Each is a table of platforms.toml, which explains its keys."""

import platform as this_machine
from typing import Any

from kernelship.facts.architectures import Architecture
from kernelship.facts.tables import read_table
from kernelship.facts.targets import Capability, Target
from kernelship.facts.toolkits import System
from kernelship.facts.versions import CudaVersion, TorchVersion
from kernelship.system.errors import InputError, unknown


class Platform(str):
    """As text, it is its name in files and flags, such as `x86_64`."""

    def __init__(self, name: str) -> None:
        row: dict[str, Any] = read_table("platforms")[name]
        self.system: System = row["system"]
        self.processor: str = row["processor"]
        self.wheel_tag: str = row["wheel-tag"]
        self.conda_subdir: str = row["conda-subdir"]
        self.cuda_target: str | None = row.get("cuda-target")
        self.triplet: str = row["triplet"]
        self.uv_platform: str = row["uv-platform"]
        self.runner: str = row["runner"]
        oldest = row.get("oldest", {"cuda": "8.0", "torch": "1.0"})
        self.oldest_cuda = CudaVersion.parse(oldest["cuda"])
        self.oldest_torch = TorchVersion.parse(oldest["torch"])
        more = filter(None, row.get("more-archs", "").split(";"))
        self.more_targets = frozenset(Target(Capability.parse(each)) for each in more)

    @property
    def is_foreign(self) -> bool:
        """Whether building for it here needs a cross compiler, and running it an emulator."""
        return self != planning_platform()

    @property
    def description(self) -> str:
        return f"{self.system.title()} on {self.processor}"

    @property
    def is_arm(self) -> bool:
        return self.processor == "aarch64"

    def can_have(self, gpu: Architecture) -> bool:
        return self.is_arm or not gpu.arm_only


def platforms() -> list[Platform]:
    return list(map(Platform, read_table("platforms")))


def parse_platform(text: str) -> Platform:
    if text not in platforms():
        raise unknown("platform", text, platforms())
    return Platform(text)


def closest_platform(system: System, *, arm: bool) -> Platform:
    """The system's platform for that processor, or else its first, which such a machine has to emulate."""
    own = [each for each in platforms() if each.system == system]
    return next((each for each in own if each.is_arm == arm), own[0])


def planning_platform() -> Platform:
    """Linux on this machine's processor, or else the first: a machine that can't build can still plan."""
    here = (
        each for each in platforms() if (each.system, each.processor) == ("linux", this_machine.machine())
    )
    return next(here, platforms()[0])


def native_platform() -> Platform:
    """This machine's. InputError if kernelship can't build on it."""
    system, processor = this_machine.system(), this_machine.machine()
    if (system, processor) != ("Linux", (platform := planning_platform()).processor):
        processors = " or ".join(each.processor for each in platforms() if each.system == "linux")
        raise InputError(
            f"building needs Linux on {processors}, and this is {system} on {processor}. "
            "Use WSL, a container or the release workflow."
        )
    return platform
