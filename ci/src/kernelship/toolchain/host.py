"""The host compiler: gcc, set up so that what it links runs on old systems."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from kernelship.facts import CudaVersion, Platform
from kernelship.facts.platforms import native_platform
from kernelship.system.cache import Cache
from kernelship.toolchain.conda import Prefix, conda_prefix
from kernelship.toolchain.names import gcc_name
from kernelship.toolchain.old_libstdcxx import write_old_libstdcxx

# The newest gcc that every nvcc from 12.0 accepts. It has the C++20 that new torch asks for.
_GCC = "12"
_OLD_GCC = "10"
_CROSS_GCC = "14"
_FIRST_NVCC_FOR_CROSS_GCC = CudaVersion(12, 8)
_GLIBC = "2.17"
_OLD_LIBSTDCXX = "8.5"


@dataclass(frozen=True)
class HostToolchain:
    prefix: Prefix
    """gcc for this machine, and the build tools."""
    platform: Platform
    """What the code is for."""
    gcc: Prefix
    """`prefix`, or else the cross compiler."""

    def tool(self, name: str) -> Path:
        """`gcc`, `g++`, `strip` and the rest of gcc and binutils."""
        return self.gcc.path / "bin" / f"{self.platform.triplet}-{name}"

    def program(self, name: str) -> Path:
        """`cmake`, `ninja`, `make`, `ccache` or `patchelf`."""
        return self.prefix.path / "bin" / name

    @property
    def native(self) -> "HostToolchain":
        return HostToolchain(self.prefix, native_platform(), self.prefix)

    @property
    def libraries(self) -> Path:
        """The folder with the libstdc++ to link to."""
        return _libraries(self.gcc.path, self.platform)

    @property
    def openmp(self) -> Path:
        return (self.libraries if self.platform.is_foreign else self.prefix.path / "lib") / "libgomp.so.1"

    @property
    def versions(self) -> dict[str, str]:
        gcc = {"gcc": self.gcc.version(f"gxx_impl_{self.platform.conda_subdir}")}
        return gcc | ({"glibc": _GLIBC} if self.platform.system == "linux" else {})


def host_toolchain(cache: Cache, *, old: bool = False) -> HostToolchain:
    platform = native_platform()

    def adapt(prefix: Path) -> None:
        runtime = conda_prefix(cache, "libstdcxx", [f"libstdcxx-ng {_OLD_LIBSTDCXX}.*"])
        libraries = _libraries(prefix, platform)
        shutil.copyfile(runtime.path / "lib/libstdc++.so.6", libraries / "libstdc++-old.so")
        _link_portably(libraries)

    tools = ["ccache", "cmake", "make", "ninja", "patchelf"]
    prefix = conda_prefix(
        cache, gcc_name(old=old), _compiler(platform, _OLD_GCC if old else _GCC) + tools, adapt=adapt
    )
    return HostToolchain(prefix, platform, prefix)


def cross_toolchain(
    cache: Cache, host: HostToolchain, platform: Platform, nvcc: CudaVersion | None = None
) -> HostToolchain:
    """`host` with a gcc for another platform, which `nvcc` accepts. For Windows that is MinGW."""

    def adapt(prefix: Path) -> None:
        for name in ("gcc", "g++"):
            _search_library_path(prefix / f"bin/{platform.triplet}-{name}")
        if platform.system == "linux":
            libraries = _libraries(prefix, platform)
            log = cache.new_log(f"libstdcxx-{platform}")
            write_old_libstdcxx(libraries / "libstdc++-old.so", prefix, platform, log)
            _link_portably(libraries)

    specs = _compiler(platform, _GCC if nvcc and nvcc < _FIRST_NVCC_FOR_CROSS_GCC else _CROSS_GCC)
    gcc = conda_prefix(cache, f"gcc-{platform}", specs, adapt=adapt, revision=1)
    return HostToolchain(host.prefix, platform, gcc)


def _compiler(platform: Platform, gcc: str) -> list[str]:
    sysroot = [f"sysroot_{platform.conda_subdir} {_GLIBC}.*"] * (platform.system == "linux")
    return [f"gxx_impl_{platform.conda_subdir} {gcc}.*", *sysroot]


def _libraries(prefix: Path, platform: Platform) -> Path:
    return next(prefix.glob(f"lib/gcc/{platform.triplet}/*/libgcc.a")).parent


def _search_library_path(compiler: Path) -> None:
    """A cross gcc ignores LIBRARY_PATH, through which a build finds CUDA's libraries and conda's."""
    real = compiler.rename(f"{compiler}.real")
    compiler.write_text(
        "#!/bin/sh\nset -f\nIFS=:\n"
        'for folder in $LIBRARY_PATH; do set -- "$@" "-L${folder:-.}"; done\n'
        f'exec "${{0%/*}}/{real.name}" "$@"\n'
    )
    compiler.chmod(0o755)


def _link_portably(libraries: Path) -> None:
    """Link as Red Hat's devtoolset does: against an old libstdc++, with only the newer parts static.

    The compiler's own libstdc++ is too new for manylinux, and a wholly static one crashes under torch,
    which has loaded the shared one. The toolchain's RPATH goes too: removed after linking, it would leave
    a gap as long as the cache's path, and builds from two folders would differ.
    """
    _rewrite(libraries / "libstdc++.so", "INPUT(libstdc++-old.so libstdc++.a)\n")
    specs = (libraries / "specs").read_text()
    _rewrite(libraries / "specs", re.sub(r"%\{!static:-rpath [^}]*\}", "--exclude-libs=libstdc++.a", specs))


def _rewrite(path: Path, text: str) -> None:
    """Replace the file itself, and not what it is a link to."""
    path.unlink(missing_ok=True)
    path.write_text(text)
