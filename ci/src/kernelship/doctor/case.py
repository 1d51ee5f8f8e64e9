"""What is known of a machine and its software. Whatever can be read in several ways keeps every reading."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from kernelship.causes.cuda_errors import CudaError
from kernelship.causes.signs import Sighting
from kernelship.causes.table import causes
from kernelship.compat import Module
from kernelship.facts import Capability, CudaVersion, Platform, Target, TorchVersion, architectures
from kernelship.facts.platforms import closest_platform
from kernelship.facts.toolkits import System
from kernelship.facts.versions import DriverVersion

OperatingSystem = Literal["linux", "windows", "wsl", "macos"]


class Culprit(StrEnum):
    EXTENSION = "extension"
    TORCH = "torch"
    DRIVER = "driver"
    SYSTEM = "system"
    TOOLCHAIN = "toolchain"


class Cause(StrEnum):
    """Any cause of kernelship/causes/. Only those that doctor also finds in binaries need a name here."""

    DRIVER_MISSING = "driver-missing"
    DRIVER_BROKEN = "driver-broken"
    CPU_ONLY = "cpu-only"
    TORCH_MISSING = "torch-missing"
    GPU_DROPPED = "gpu-dropped"
    WRONG_PLATFORM = "wrong-platform"
    TORCH_ABI = "torch-abi"
    CXX11_ABI = "cxx11-abi"
    GLIBC = "glibc"
    RUNTIME_MISSING = "cuda-runtime-missing"
    JIT_DISABLED = "jit-disabled"
    PTX_TOO_NEW = "ptx-too-new"
    DRIVER_TOO_OLD = "driver-too-old"
    ARCH_MISSING = "arch-missing"

    @classmethod
    def _missing_(cls, value: object) -> "Cause | None":
        if not isinstance(value, str) or value not in causes():
            return None
        member = str.__new__(cls, value)
        member._name_, member._value_ = value.upper().replace("-", "_"), value
        return member


@dataclass(frozen=True, kw_only=True)
class Gpu:
    name: str
    # Empty if the name tells nothing.
    capabilities: tuple[Capability, ...]
    index: int = 0

    def __str__(self) -> str:
        targets = " or ".join(f"sm_{capability.number}" for capability in self.capabilities)
        return f"{self.name} ({targets})" if self.name and targets else self.name or targets


@dataclass(frozen=True, kw_only=True)
class Driver:
    # The newest CUDA that it knows.
    levels: tuple[CudaVersion, ...]
    number: DriverVersion | None = None

    def __str__(self) -> str:
        first, last = self.levels[0], self.levels[-1]
        levels = f"CUDA {first}" if first == last else f"CUDA {first} to {last}"
        return f"{self.number} ({levels})" if self.number else f"for {levels}"


@dataclass(frozen=True, kw_only=True)
class Host:
    os: OperatingSystem | None = None
    # None where nothing says.
    arm: bool | None = None
    glibc: tuple[int, ...] | None = None
    python: str | None = None

    @property
    def numbering(self) -> System:
        """Whose driver numbers apply."""
        return "windows" if self.os in ("windows", "wsl") else "linux"


@dataclass(frozen=True, kw_only=True)
class Torch:
    """One build of torch."""

    version: TorchVersion | None = None
    patch: int | None = None
    cuda: CudaVersion | None = None
    cpu_only: bool = False
    # For AMD's GPUs, so `cpu_only` for NVIDIA's.
    rocm: bool = False
    cxx11_abi: bool | None = None
    # Its own kernels, as opposed to the ones that it picks by architecture. None where they aren't known.
    module: Module | None = None
    # Built from source or by a vendor, so the tables don't describe it.
    custom: bool = False
    # PyTorch's index lists it under its bare version.
    unlabelled: bool = field(default=False, compare=False)

    @property
    def release(self) -> str:
        return f"{self.version or ''}{'' if self.patch is None else f'.{self.patch}'}"

    def __str__(self) -> str:
        label = self.cuda.label if self.cuda else "rocm" if self.rocm else "cpu" if self.cpu_only else None
        build = "+".join(filter(None, (self.release, label)))
        return f"torch {build}" if build else "torch"


@dataclass(frozen=True, kw_only=True)
class BuiltFor:
    """The torch that an extension says it was built against."""

    # Any of these, or with `and_later` any newer.
    versions: frozenset[TorchVersion] = frozenset()
    and_later: bool = False
    cxx11_abi: bool | None = None

    def serves(self, version: TorchVersion) -> bool:
        if not self.versions:
            return True
        return version in self.versions or (self.and_later and version > max(self.versions))

    def __str__(self) -> str:
        versions = " or ".join(map(str, sorted(self.versions)))
        return f"torch {versions} and later" if self.and_later else f"torch {versions}"


@dataclass(frozen=True, kw_only=True)
class Extension:
    """A library, or a set of them among which its package chooses."""

    name: str
    # The distribution that it came in.
    package: str | None = None
    # The modules of each file. One that runs is enough. Empty where its targets aren't known.
    choices: tuple[tuple[Module, ...], ...] = ()
    cuda: CudaVersion | None = None
    built_for: BuiltFor | None = None
    # None where nothing says.
    uses_torch: bool | None = None
    needs_cuda_torch: bool = False

    @property
    def is_torch(self) -> bool:
        """torch's own kernels, as an application or a wheel holds them."""
        return holds_torch_kernels(self.name)


def holds_torch_kernels(path: str) -> bool:
    return bool(re.search(r"(?:^|/)(?:lib)?torch_cuda(?:_cu)?\.(?:so|dll)", path))


@dataclass(frozen=True, kw_only=True)
class Fix:
    """Sentences, each followed by the commands that carry it out."""

    steps: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @classmethod
    def of(cls, text: str, *commands: str) -> "Fix":
        return cls(steps=((text, commands),))

    def __add__(self, other: "Fix") -> "Fix":
        return Fix(steps=self.steps + other.steps)

    def otherwise(self, other: "Fix") -> "Fix":
        """This, with `other` as an alternative. Either may be empty."""
        if not self or not other:
            return self or other
        (text, commands), *rest = other.steps
        return self + Fix(steps=((f"Or {text[0].lower()}{text[1:]}", commands), *rest))

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __str__(self) -> str:
        return "\n".join(line for text, commands in self.steps for line in (text, *commands))


@dataclass(frozen=True, kw_only=True)
class Finding:
    culprit: Culprit
    cause: Cause
    message: str
    # What doesn't run: an extension, or with None, torch or everything.
    extension: Extension | None = None
    # The GPUs that it strikes, by index. Empty for all.
    gpus: tuple[int, ...] = ()
    some_kernels: bool = False
    # The library that the loader can't find or use.
    library: str | None = None
    # The C++ ABI of a symbol that a traceback shows to be missing, if its name tells.
    needs_cxx11_abi: bool | None = None
    # The sign by which a report shows it.
    sighting: Sighting | None = None
    fix: Fix = field(default_factory=Fix)


@dataclass(kw_only=True)
class Remarks:
    """What is said beside the verdict."""

    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # Input that couldn't be used. While there is any, the verdict can't be `runs`.
    questions: list[str] = field(default_factory=list)
    # The tools that a build from source would pick up on this machine.
    toolchain: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Clues:
    """How the code was built and installed, and whose kernel failed."""

    toolkit: CudaVersion | None = None
    # The targets of the nvcc commands in a report.
    arch_flags: frozenset[Target] = frozenset()
    # torch or an extension, and the kernel, file or package that tells.
    origin: Culprit | None = None
    origin_name: str | None = None
    torchless: bool = False
    # torch came from conda.
    conda: bool = False
    # The code compiles itself as it runs.
    run_time: bool = False
    rocm: bool = False

    def under(self, surer: "Clues") -> "Clues":
        return replace(self, **{name: value for name, value in vars(surer).items() if value})


@dataclass(frozen=True, kw_only=True)
class Case:
    gpus: tuple[Gpu, ...] = ()
    driver: Driver | None = None
    host: Host = field(default_factory=Host)
    # The builds that it could be. Empty if there is none, or none was named.
    torches: tuple[Torch, ...] = ()
    extensions: tuple[Extension, ...] = ()
    # Faults that hold whatever the GPU, found in files or shown by a traceback.
    faults: tuple[Finding, ...] = ()
    errors: tuple[CudaError, ...] = ()
    # What a report says has failed, where that proves no one cause.
    complaints: tuple[str, ...] = ()
    clues: Clues = field(default_factory=Clues)
    environment: str | None = None
    # Whether the GPUs and the driver are this machine's.
    live: bool = False

    @property
    def capabilities(self) -> list[Capability]:
        return sorted({capability for gpu in self.gpus for capability in gpu.capabilities})

    @property
    def oldest_level(self) -> CudaVersion | None:
        """The oldest that the driver could be."""
        return self.driver.levels[0] if self.driver else None

    @property
    def is_rocm(self) -> bool:
        """Beside one of NVIDIA's GPUs, a torch for ROCm is a fault like any other."""
        return not self.capabilities and (self.clues.rocm or any(torch.rocm for torch in self.torches))

    @property
    def is_jetson(self) -> bool:
        return any(architectures()[gpu].tegra for gpu in self.capabilities if gpu in architectures())

    @property
    def platform(self) -> Platform:
        """Which of torch's wheels it takes."""
        rows = [architectures().get(capability) for capability in self.capabilities]
        is_arm = self.host.arm or (bool(rows) and all(row and row.arm_only for row in rows))
        return closest_platform("windows" if self.host.os == "windows" else "linux", arm=is_arm)
