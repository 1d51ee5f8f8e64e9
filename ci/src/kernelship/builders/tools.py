"""The compilers of one cell: fetched into the cache, then set up in the cell's own folder."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import kernelship
from kernelship.compiler.settings import CrossSettings, CudaSettings, HostSettings, Settings
from kernelship.facts import TorchVersion, toolkits
from kernelship.grid.cells import Cell, TorchSource
from kernelship.system import machine
from kernelship.system.cache import Cache, Kind
from kernelship.system.files import digest, file_digest
from kernelship.toolchain.conda import Prefix, conda_prefix
from kernelship.toolchain.cuda import CudaToolchain, cuda_extras, cuda_toolchain, local_cuda_toolchain
from kernelship.toolchain.host import HostToolchain, cross_toolchain, host_toolchain
from kernelship.toolchain.torch_headers import torch_headers

_BINUTILS = ("ar", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_PROGRAMS = ("cmake", "make", "ninja", "patchelf")
# A package may bring a Python along, which must not hide the one that the cell is built for.
_OF_PYTHON = re.compile(r"(python|pip|pydoc|idle|wheel)[\d.]*t?(-config)?")
_PACKAGE = Path(kernelship.__file__).parent
# A file that includes torch's headers takes nvcc about 3 GB. Device code alone, or a binding, takes under 1.
_MEMORY_PER_JOB = {False: 3 * 2**30, True: 2**30}
OWN_SETTINGS = "KERNELSHIP_SETTINGS"
"""Names a file that the wrappers read in place of their folder's, for as long as it exists."""


@dataclass(frozen=True, kw_only=True)
class Tools:
    host: HostToolchain
    cuda: CudaToolchain | None
    torch_headers: Path | None
    cuda_extras: Path | None = None
    packages: Prefix | None = None

    @property
    def identity(self) -> str:
        return digest([self.device_identity, self.host.gcc.packages])

    @property
    def device_identity(self) -> str:
        """Without the cross compiler, which has no part in a fatbin: every platform shares those."""
        headers = self.torch_headers.parent.name if self.torch_headers else None
        cuda, packages = self.cuda and self.cuda.identity, self.packages and self.packages.packages
        return digest([self.host.prefix.packages, cuda, headers, packages])

    @property
    def versions(self) -> dict[str, str]:
        return self.host.versions | (self.cuda.versions if self.cuda else {})


def fetch_tools(cache: Cache, cell: Cell, cuda_home: Path | None, packages: Sequence[str] = ()) -> Tools:
    """With `cuda_home`, that toolkit is used in place of a fetched one."""
    cuda = None
    if cell.cuda and cuda_home:
        cuda = local_cuda_toolchain(cuda_home, cell.cuda)
    elif cell.cuda:
        cuda = cuda_toolchain(cache, cell.cuda, host_code=cell.is_whole)
    host = host_toolchain(cache, old=bool(cuda and cuda.nvcc) and needs_old_gcc(cell))
    foreign = cell.platform if cell.platform.is_foreign else None
    if foreign:
        host = cross_toolchain(cache, host, foreign, cell.cuda if cell.is_whole else None)
    headers = torch_headers(cache, cell.torch.version, host) if cell.torch and cell.is_binding else None
    extras = None
    if cell.cuda and cell.is_whole and (toolkits()[cell.cuda].compiler == "nvcc" or not cuda_home):
        extras = cuda_extras(cache, cell.cuda)
    specs = [*packages, *([f"cuda-version {cell.cuda}.*"] if cell.cuda else [])]
    prefix = conda_prefix(cache, "conda-packages", specs, platform=foreign) if packages else None
    return Tools(host=host, cuda=cuda, torch_headers=headers, cuda_extras=extras, packages=prefix)


def needs_old_gcc(cell: Cell) -> bool:
    """nvcc 11 refuses gcc 12. nvcc 12 takes it, but then can't parse the pybind11 of torch before 2.3."""
    old_torch = cell.torch is not None and cell.torch.version < TorchVersion(2, 3)
    return old_torch or (cell.cuda is not None and cell.cuda.major < 12)


@dataclass(frozen=True, kw_only=True)
class CompilerOptions:
    """What a run asks of the compiler wrappers, under every builder."""

    jobs: int
    salt: str
    """A digest of whatever else can change the code."""
    override_arch_flags: bool
    repairs: bool = True
    fast: bool = True


def default_jobs(*, split: bool) -> int:
    return machine.parallel_jobs(_MEMORY_PER_JOB[split])


def journal(scratch: Path) -> Path:
    """Where the compilers note what they did."""
    return scratch / "journal"


def settings_file(scratch: Path) -> Path:
    return scratch / "settings.json"


def install_tools(tools: Tools, cell: Cell, scratch: Path, cache: Cache, options: CompilerOptions) -> None:
    """Put in `scratch` what the cell's variables point to. It serves for as long as `cache.work` exists."""
    (scratch / "bin").mkdir()
    journal(scratch).touch()
    host = _install_host(tools.host, scratch, cache, options.jobs)
    if tools.torch_headers:
        (scratch / "torch").symlink_to(tools.torch_headers)
    if tools.packages:
        (scratch / "packages").symlink_to(tools.packages.path)
        for program in () if cell.platform.is_foreign else (tools.packages.path / "bin").glob("*"):
            if not (_OF_PYTHON.fullmatch(program.name) or (scratch / "bin" / program.name).exists()):
                (scratch / "bin" / program.name).symlink_to(program)
    fixed = [
        tools.host.prefix.path,
        tools.host.gcc.path,
        scratch / "cuda/extras",
        scratch / "bin",
        scratch / "packages",
    ]
    fixed += tools.cuda.folders.values() if tools.cuda else []
    wrappers = {
        str(path.relative_to(_PACKAGE)): file_digest(path)
        for path in (_PACKAGE / "compiler").rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    Settings(
        host=host,
        cuda=_install_cuda(tools, tools.cuda, cell, scratch, options) if tools.cuda else None,
        identity=digest(
            [tools.identity if cell.is_whole else tools.device_identity, wrappers, options.salt, options.fast]
        ),
        fixed_folders=list(map(str, fixed)),
        scratch=str(scratch),
        cache_root=str(cache.root),
        cache_work=str(cache.work),
        jobs=options.jobs,
        journal=str(journal(scratch)),
        cxx11_abi=cell.cxx11_abi,
        repairs=options.repairs,
        fast=options.fast,
    ).write(settings_file(scratch))


def install_host_wrappers(scratch: Path) -> None:
    """Put `compiler/host.py` before the host compilers, once the settings name a torch."""
    for name in ("gcc", "g++"):
        _wrapper(scratch / "bin" / name, "host", scratch, name)


def _install_cuda(
    tools: Tools, cuda: CudaToolchain, cell: Cell, scratch: Path, options: CompilerOptions
) -> CudaSettings:
    """Laid out as NVIDIA's installer does it, with the wrapper as its nvcc."""
    home = scratch / "cuda"
    (home / "bin").mkdir(parents=True)
    for name, folder in cuda.folders.items():
        (home / name).symlink_to(folder)
    if tools.cuda_extras:
        (home / "extras").symlink_to(tools.cuda_extras)
    cross = None
    if cell.platform.is_foreign:
        native = tools.host.native
        cross = CrossSettings(
            native_compiler=str(native.tool("g++")), headers=str(native.platform.cuda_target)
        )
        if "lib64" in cuda.folders:
            # The toolkit's libraries are for this machine. torch brings those of its own platform.
            (home / "none").mkdir()
            (home / "lib64").unlink()
            (home / "lib64").symlink_to("none")
    _wrapper(home / "bin/nvcc", "nvcc", scratch)
    return CudaSettings(
        version=str(cuda.cuda),
        targets=[str(target) for target in sorted(cell.targets)],
        nvcc=str(cuda.nvcc) if cuda.nvcc else None,
        nvrtc=str(cuda.nvrtc) if cuda.nvrtc else None,
        fatbinary=str(cuda.fatbinary),
        override=options.override_arch_flags,
        keep_suffixes=cell.torch_source is TorchSource.USER,
        cross=cross,
    )


def _install_host(host: HostToolchain, scratch: Path, cache: Cache, jobs: int) -> HostSettings:
    folder = scratch / "bin"
    maps = [f"-ffile-prefix-map={cache.root}=/cache", f"-ffile-prefix-map={scratch}=/build"]
    settings = HostSettings(
        ccache=str(host.program("ccache")),
        compilers={name: [str(host.tool(name)), *maps] for name in ("gcc", "g++")},
        libraries=str(host.libraries),
        openmp=str(host.openmp),
    )
    for name, alias in (("gcc", "cc"), ("g++", "c++")):
        _script(folder / name, [settings.ccache, *settings.compilers[name]])
        (folder / alias).symlink_to(name)
    for name in _BINUTILS:
        (folder / name).symlink_to(host.tool(name))
    for name in _PROGRAMS:
        (folder / name).symlink_to(host.program(name))
    _script(folder / "kernelship-throttle", _python("throttle", cache.work, jobs, journal(scratch)))
    if host.platform.is_foreign:
        (scratch / "toolchain.cmake").write_text(
            f"set(CMAKE_SYSTEM_NAME {host.platform.system.title()})\n"
            f"set(CMAKE_SYSTEM_PROCESSOR {host.platform.processor})\n"
            # torch's FindCUDA doesn't look for the toolkit when it is cross-compiling.
            'set(CUDA_TOOLKIT_ROOT_DIR "$ENV{CUDA_HOME}" CACHE PATH "")\n'
        )
    ccache = {
        "cache_dir": cache.root / Kind.HOST_CODE / "ccache",
        "temporary_dir": scratch / "ccache",
        "base_dir": scratch,
        "hash_dir": "false",
        # Direct mode would miss a new header that hides an old one.
        "direct_mode": "false",
        # Another cell that links to the kept torch changes the ctime of its headers.
        "sloppiness": "include_file_ctime",
        "compiler_check": f"string:{digest(host.gcc.packages)}",
        "prefix_command": "kernelship-throttle",
    }
    (scratch / "ccache.conf").write_text("".join(f"{key} = {value}\n" for key, value in ccache.items()))
    return settings


def _python(module: str, *arguments: object) -> list[str]:
    """Calls a `main` of `kernelship.compiler`, whatever Python settings the build has."""
    code = (
        f"import sys; sys.path.append(sys.argv[1]); from kernelship.compiler.{module} import main; "
        "sys.exit(main(*sys.argv[2:]))"
    )
    return [sys.executable, "-I", "-S", "-c", code, str(_PACKAGE.parent), *map(str, arguments)]


def _wrapper(path: Path, module: str, scratch: Path, *arguments: str) -> None:
    usual = shlex.quote(str(settings_file(scratch)))
    _executable(
        path,
        f'if [ -f "${OWN_SETTINGS}" ]; then settings=${OWN_SETTINGS}; else settings={usual}; fi\n'
        f'exec {shlex.join(_python(module))} "$settings" {shlex.join(arguments)} "$@"',
    )


def _script(path: Path, command: list[str]) -> None:
    _executable(path, f'exec {shlex.join(command)} "$@"')


def _executable(path: Path, commands: str) -> None:
    path.write_text(f"#!/bin/sh\n{commands}\n", encoding="utf-8")
    path.chmod(0o755)
