"""The toolchains' names in the cache, by which one can tell what is there without fetching anything."""

from pathlib import Path

from kernelship.facts import CudaVersion
from kernelship.system.cache import Kind


def gcc_name(*, old: bool) -> str:
    return "gcc-10" if old else "gcc"


def nvcc_name(cuda: CudaVersion) -> str:
    return f"nvcc-{cuda}"


def library_headers_name(cuda: CudaVersion) -> str:
    return f"cuda-headers-{cuda}"


def python_name(version: str) -> str:
    return f"python-{version}"


def cached_names(root: Path) -> set[str]:
    return {entry.name.rpartition("-")[0] for entry in (root / Kind.TOOLCHAINS).glob("*")}
