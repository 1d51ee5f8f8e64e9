"""CUDA compilers. conda-forge has no nvcc 11, so that comes from NVIDIA, unless NVRTC will do."""

import re
import shutil
import subprocess
import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kernelship.facts import CudaVersion, toolkits
from kernelship.facts.platforms import native_platform
from kernelship.facts.toolkits import library_wheels
from kernelship.system import mirrors, terminal
from kernelship.system.cache import Cache, Kind
from kernelship.system.errors import InputError
from kernelship.system.files import digest
from kernelship.toolchain.conda import conda_prefix
from kernelship.toolchain.names import library_headers_name, nvcc_name
from kernelship.toolchain.nvidia_archives import archived_toolkit

# NVRTC has no packer. This one takes Kepler code, and compresses in a way that CUDA 11 drivers can read.
_PACKER = CudaVersion(12, 4)


@dataclass(frozen=True, kw_only=True)
class CudaToolchain:
    cuda: CudaVersion
    nvcc: Path | None
    nvrtc: Path | None = None
    fatbinary: Path
    folders: dict[str, Path]
    """What CUDA_HOME holds besides `bin`."""
    versions: dict[str, str]
    identity: str


def cuda_toolchain(cache: Cache, cuda: CudaVersion, *, host_code: bool = False) -> CudaToolchain:
    """NVRTC compiles only device code, and so won't do for `host_code`."""
    if toolkits()[cuda].compiler == "nvcc":
        prefix = conda_prefix(cache, nvcc_name(cuda), [f"cuda-version {cuda}.*", "cuda-nvcc-impl"])
        target = prefix.path / f"targets/{native_platform().cuda_target}"
        return CudaToolchain(
            cuda=cuda,
            nvcc=prefix.path / "bin/nvcc",
            fatbinary=prefix.path / "bin/fatbinary",
            folders={"include": target / "include", "lib64": target / "lib"},
            versions={"nvcc": prefix.version("cuda-nvcc-impl")},
            identity=digest(prefix.packages),
        )
    if host_code:
        toolkit = archived_toolkit(cache, cuda)
        return CudaToolchain(
            cuda=toolkit.cuda,
            nvcc=toolkit.home / "bin/nvcc",
            fatbinary=toolkit.home / "bin/fatbinary",
            folders={name: toolkit.home / name for name in ("include", "lib64")},
            versions={"nvcc": toolkit.nvcc_version},
            identity=digest(toolkit.archives),
        )
    packer = cuda_toolchain(cache, _PACKER)
    prefix = conda_prefix(cache, f"nvrtc-{cuda}", [f"cudatoolkit {cuda}.*"], adapt=_keep_nvrtc)
    return CudaToolchain(
        cuda=cuda,
        nvcc=None,
        nvrtc=prefix.path / "lib/libnvrtc.so",
        fatbinary=packer.fatbinary,
        folders={},
        versions={"nvrtc": prefix.version("cudatoolkit"), "fatbinary": packer.versions["nvcc"]},
        identity=digest([prefix.packages, packer.identity]),
    )


def cuda_extras(cache: Cache, cuda: CudaVersion) -> Path:
    """What a full toolkit has, and neither nvcc nor torch brings: the driver's stub, above all."""
    if toolkits()[cuda].compiler != "nvcc":
        return _headers_of_wheels(cache, cuda)
    specs = [f"cuda-version {cuda}.*", "cuda-driver-dev", "cuda-profiler-api"]
    return conda_prefix(cache, f"cuda-extras-{cuda}", specs).path / f"targets/{native_platform().cuda_target}"


def _headers_of_wheels(cache: Cache, cuda: CudaVersion) -> Path:
    """torch includes cuBLAS's, cuSPARSE's and cuSOLVER's. In NVIDIA's archives they come with a gigabyte."""
    wheels = library_wheels(cuda)

    def fill(folder: Path) -> None:
        from kernelship.toolchain.torch_wheels import TorchIndex

        def extract(wheel: zipfile.ZipFile) -> None:
            for member in sorted(wheel.infolist(), key=lambda member: member.header_offset):
                if header := re.fullmatch(r"nvidia/\w+/(include/\w+\.h)", member.filename):
                    (folder / header[1]).write_bytes(wheel.read(member))

        (folder / "include").mkdir()
        with (
            terminal.step(f"Fetching the headers of CUDA {cuda.major}'s libraries"),
            closing(TorchIndex(mirrors.package_index())) as index,
            cache.scratch() as scratch,
        ):
            for name, version in wheels.items():
                index.read(index.wheel_of(name, version), scratch, extract)

    return cache.entry(Kind.TOOLCHAINS, f"cuda-headers-{cuda.major}", wheels, fill)


def library_headers(cache: Cache, cuda: CudaVersion) -> Path:
    """Those of cuBLAS and the rest, without the gigabytes of libraries, which torch has brought."""
    names = [
        "libcublas-dev",
        "libcufft-dev",
        "libcurand-dev",
        "libcusolver-dev",
        "libcusparse-dev",
        "cuda-nvrtc-dev",
    ]
    prefix = conda_prefix(cache, library_headers_name(cuda), [f"cuda-version {cuda}.*", *names], only=names)
    return prefix.path / f"targets/{native_platform().cuda_target}"


def driver_stub(cache: Cache, cuda: CudaVersion) -> Path:
    """A libcuda with every function of that CUDA, each of which fails."""
    return cuda_extras(cache, max(cuda, CudaVersion(12, 0))) / "lib/stubs/libcuda.so"


def local_cuda_toolchain(home: Path, cuda: CudaVersion) -> CudaToolchain:
    """A toolkit that NVIDIA's installer put in `home`."""
    nvcc = home.absolute() / "bin/nvcc"
    try:
        banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    except OSError as error:
        raise InputError(
            f"{nvcc} can't be run ({error.strerror}), so {home} is not a CUDA toolkit."
        ) from None
    found = re.search(r"release (\d+\.\d+), V([\d.]+)", banner)
    if not found or found[1] != str(cuda):
        raise InputError(f"{nvcc} is CUDA {found[1] if found else 'of no known version'}, and not {cuda}.")
    return CudaToolchain(
        cuda=cuda,
        nvcc=nvcc,
        fatbinary=nvcc.with_name("fatbinary"),
        folders={name: home.absolute() / name for name in ("include", "lib64")},
        versions={"nvcc": found[2]},
        identity=digest([banner, home.resolve()]),
    )


def _keep_nvrtc(prefix: Path) -> None:
    """The package is 2 GB of libraries, of which a build needs 40 MB."""
    for path in [*prefix.iterdir(), *(prefix / "lib").iterdir()]:
        if path.name in ("lib", "packages.json") or path.name.startswith("libnvrtc"):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
