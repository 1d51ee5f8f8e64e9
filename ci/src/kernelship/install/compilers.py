"""Sets the compilers up for a destination, and says first what they take to fetch."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from kernelship.builders.cell_environment import cell_variables, tool_path
from kernelship.builders.tools import CompilerOptions, fetch_tools, install_tools, needs_old_gcc
from kernelship.builders.user_environment import fit_to_user
from kernelship.install.destination import Destination
from kernelship.system.cache import Cache
from kernelship.system.errors import InputError
from kernelship.system.wording import byte_size
from kernelship.toolchain.names import cached_names, gcc_name, library_headers_name, nvcc_name, python_name

_MB = 10**6


@dataclass(frozen=True, kw_only=True)
class Compilers:
    variables: dict[str, str]
    path: str
    """What goes at the front of PATH."""


@dataclass(frozen=True, kw_only=True)
class Download:
    """Sizes in bytes, rounded up from those of conda-forge's packages for x86-64."""

    name: str
    size: int
    unpacked: int


def set_up_compilers(
    destination: Destination, folder: Path, cache: Cache, options: CompilerOptions
) -> Compilers:
    """Fill the empty `folder`, which then can't be moved. It serves for as long as `cache.work` exists."""
    cell = destination.cell
    install_tools(fetch_tools(cache, cell, None), cell, folder, cache, options)
    fit_to_user(destination.environment, cell.cuda, folder, cache)
    return Compilers(variables=cell_variables(cell, folder, options.jobs, {}), path=tool_path(folder))


def missing_downloads(destination: Destination, root: Path) -> list[Download]:
    """What the cache in `root` lacks."""
    cuda, python = destination.cell.cuda, destination.python
    assert cuda
    wanted = {
        gcc_name(old=needs_old_gcc(destination.cell)): Download(
            name="gcc", size=180 * _MB, unpacked=780 * _MB
        ),
        nvcc_name(cuda): Download(name=f"nvcc {cuda}", size=120 * _MB, unpacked=460 * _MB),
    }
    if destination.environment.lacks_library_headers(cuda):
        wanted[library_headers_name(cuda)] = Download(name="CUDA's headers", size=2 * _MB, unpacked=20 * _MB)
    if not python.headers:
        wanted[python_name(python.version)] = Download(name="Python.h", size=50 * _MB, unpacked=180 * _MB)
    kept = cached_names(root)
    return [download for name, download in wanted.items() if name not in kept]


def download_notice(downloads: list[Download], root: Path) -> str:
    """Raises if the disk can't hold them. A quota doesn't show as free space, so the sizes are said."""
    size, unpacked = sum(each.size for each in downloads), sum(each.unpacked for each in downloads)
    names = ", ".join(each.name for each in downloads)
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
    if free < size + unpacked:
        raise InputError(
            f"the compilers ({names}) need about {_rough(size + unpacked)} in {root}, and only "
            f"{byte_size(free)} is free. Set KERNELSHIP_CACHE_DIR to a folder on another disk."
        )
    return (
        f"About {_rough(size)} will be downloaded once ({names}), and will take about "
        f"{_rough(unpacked)} in {root}. To use another folder, set KERNELSHIP_CACHE_DIR."
    )


def _rough(size: int) -> str:
    return byte_size(size).replace(".0 ", " ")
