"""What the wrappers are told about their cell, through one file in its folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self, TypedDict

from kernelship.system.cache import Cache


@dataclass(frozen=True, kw_only=True)
class HostSettings:
    ccache: str
    compilers: dict[str, list[str]]
    """The real `gcc` and `g++`, with the flags that every call gets."""
    libraries: str
    """The folder with the libstdc++ to link to."""
    openmp: str


class CrossSettings(TypedDict):
    """For a cell whose `gcc` compiles for another platform."""

    native_compiler: str
    """This machine's g++. With it, nvcc makes the same fatbin for every platform."""
    headers: str
    """The folder of the toolkit's `targets/` that has them."""


@dataclass(frozen=True, kw_only=True)
class CudaSettings:
    version: str
    targets: list[str]
    nvcc: str | None
    nvrtc: str | None
    fatbinary: str
    override: bool = True
    """False leaves a command that names targets of its own with them."""
    keep_suffixes: bool = False
    """A command that asks for `sm_90a` gets that for `sm_90`. It suits a build for known GPUs."""
    cross: CrossSettings | None = None


@dataclass(frozen=True, kw_only=True)
class TorchSettings:
    version: str
    """As `torch.__version__` gives it."""
    include: str
    """The folder with `ATen`, `c10` and `torch`."""
    oldest_standard: int
    """The C++ standard that its headers need."""

    @property
    def folders(self) -> list[str]:
        """Those of its own headers. Under conda, `include` has other packages' too."""
        return [f"{self.include}/{name}" for name in ("ATen", "c10", "caffe2", "fmt", "pybind11", "torch")]


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: HostSettings
    cuda: CudaSettings | None = None
    torch: TorchSettings | None = None
    """None unless the build runs beside an installed torch."""
    identity: str
    """Stands in a cache key for the compilers, and for the headers in `fixed_folders`."""
    fixed_folders: list[str]
    scratch: str
    """The cell's folder, whose name must reach neither a cache key nor the code."""
    cache_root: str
    cache_work: str
    jobs: int
    journal: str
    """Gets a line for each file compiled and each flag overridden."""
    cxx11_abi: bool | None = None
    """The C++ ABI of the cell's torch."""
    repairs: bool = True
    """False compiles old code as it is written."""
    fast: bool = True
    """False compiles every file whole, in one call of the compiler."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The folders with the headers of torch and Python, and links to them that every cell names alike."""

    @property
    def cache(self) -> Cache:
        return Cache(Path(self.cache_root), Path(self.cache_work))

    @property
    def python_headers(self) -> str:
        """A link to the folder with Python.h, in a build beside an installed torch."""
        return f"{self.scratch}/python"

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = json.loads(path.read_text(encoding="utf-8"))
        for name, part in (("host", HostSettings), ("cuda", CudaSettings), ("torch", TorchSettings)):
            fields[name] = fields[name] and part(**fields[name])
        return cls(**fields)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")
