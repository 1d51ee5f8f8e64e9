"""Fits a cell's compilers to an installed torch: the cell's own, or the one in a user's environment."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelship.builders.tools import install_host_wrappers, journal, settings_file
from kernelship.compiler.settings import Settings, TorchSettings
from kernelship.system.files import digest
from kernelship.toolchain.environments import VirtualEnvironment


@dataclass(frozen=True, kw_only=True)
class TorchLayout:
    """Where an environment keeps what a build needs. Nothing is written there."""

    version: str
    """As `torch.__version__` gives it."""
    site_packages: Path
    """The folder that holds `torch`."""
    python_headers: Path
    """The folder with Python.h."""
    cuda_libraries: Sequence[Path] = ()
    """Folders with the `include` and `lib` of cuBLAS and the rest, besides those of NVIDIA's wheels."""


def fit_to_torch(environment: VirtualEnvironment, scratch: Path, source: Path) -> None:
    """For an environment that was made for the cell. `source` is the copy of the project to be built."""
    site = environment.site_packages
    install_startup_hook(site / "_kernelship_hook.pth", scratch, source)
    torch = TorchLayout(
        version=environment.torch_version, site_packages=site, python_headers=environment.headers
    )
    fit_compilers(torch, scratch)


def install_startup_hook(starter: Path, scratch: Path, source: Path) -> None:
    """`starter` is a `.pth` file in site-packages, or `sitecustomize.py` in a folder on PYTHONPATH."""
    shutil.copyfile(Path(__file__).with_name("startup_hook.py"), starter.with_name("_kernelship_hook.py"))
    arguments = (str(source), str(journal(scratch)), Settings.read(settings_file(scratch)).repairs)
    starter.write_text(f"import _kernelship_hook; _kernelship_hook.start{arguments!a}\n")


def fit_compilers(torch: TorchLayout, scratch: Path) -> None:
    """`install_tools` has filled `scratch`, and only that folder is changed."""
    settings, site = Settings.read(settings_file(scratch)), torch.site_packages
    # Under names without the Python's version, a file that needs no Python.h is compiled once for all.
    aliases = {site: scratch / "site-packages", torch.python_headers: Path(settings.python_headers)}
    for folder, alias in aliases.items():
        alias.symlink_to(folder)
    _add_system_headers(scratch / "system-headers", torch.python_headers)
    if settings.cuda:
        wheels = sorted(scratch.glob("site-packages/nvidia/*"))
        _add_libraries(scratch / "cuda", [*wheels, *torch.cuda_libraries])
        _prefer_bundled(scratch / "cuda/lib64", site / "torch/lib")
    # For the repair to bundle, where torch has no libgomp under its usual name.
    (scratch / "openmp").mkdir()
    if not (site / "torch/lib/libgomp.so.1").exists():
        (scratch / "openmp/libgomp.so.1").symlink_to(settings.host.openmp)

    include = torch_include(site)
    libraries = sorted(path.stem for path in site.glob("nvidia_*.dist-info"))
    replace(
        settings,
        torch=TorchSettings(
            version=torch.version, include=str(include), oldest_standard=oldest_standard(include)
        ),
        identity=digest([settings.identity, torch.version, libraries]),
        fixed_folders=[*settings.fixed_folders, str(site / "nvidia")],
        aliases={str(folder): str(alias) for folder, alias in aliases.items()},
    ).write(settings_file(scratch))
    install_host_wrappers(scratch)


def _add_system_headers(folder: Path, python: Path) -> None:
    """What Python.h includes from the system's folders, which the toolchain's compiler doesn't search."""
    folder.mkdir()
    # Up to Python 3.8 it includes this one, and uses nothing of it.
    if "<crypt.h>" in (python / "Python.h").read_text(encoding="utf-8"):
        (folder / "crypt.h").touch()
    # Debian keeps the real pyconfig.h in a folder for each processor.
    for real in python.parent.glob(f"*-linux-*/{python.name}"):
        (folder / real.parent.name).mkdir()
        (folder / real.parent.name / real.name).symlink_to(real)


def torch_include(site_packages: Path) -> Path:
    """conda-forge keeps the headers in the environment's own include folder."""
    own, shared = site_packages / "torch/include", (site_packages / "../../../include").resolve()
    return shared if (shared / "ATen").is_dir() and not (own / "ATen").is_dir() else own


def oldest_standard(include: Path) -> int:
    """The C++ standard below which torch's headers stop with an #error."""
    header = include / "ATen/ATen.h"
    guard = header.is_file() and re.search(r"__cplusplus < 20(\d\d)", header.read_text(encoding="utf-8"))
    return int(guard[1]) if guard else 14


def _prefer_bundled(folder: Path, torch: Path) -> None:
    """An old torch loads copies with names like libcudart-e409450e.so.11.0, and users have no others."""
    for file in torch.glob("libcu*-*.so*"):
        link = folder / f"{file.name.partition('-')[0]}.so"
        link.unlink(missing_ok=True)
        link.symlink_to(file)


def _add_libraries(home: Path, prefixes: Sequence[Path]) -> None:
    """Complete CUDA_HOME with cuBLAS, cuSPARSE, cuDNN and the rest: the very ones that this torch loads."""
    for ours, theirs in (("include", "include"), ("lib64", "lib")):
        folder = home / ours
        sources = [folder.resolve(), *(prefix / theirs for prefix in (*prefixes, home / "extras"))]
        folder.unlink()
        folder.mkdir()
        for file in (file for source in sources for file in sorted(source.glob("[!_]*"))):
            # Wheels lack the unversioned names that a linker asks for.
            for name in {file.name, re.sub(r"\.so\.[\d.]+$", ".so", file.name)}:
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(file)
    (home / "lib").symlink_to("lib64")
