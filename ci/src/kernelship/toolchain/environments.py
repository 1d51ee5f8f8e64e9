"""Python environments, made with uv: small ones kept in the cache, and throwaway ones that hold a torch."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelship.catalog.requirements import TORCH_COMPANIONS, python_order
from kernelship.system import mirrors, process, terminal
from kernelship.system.cache import Cache, Kind
from kernelship.system.machine import RUNNING_PYTHON
from kernelship.toolchain.conda import conda_prefix
from kernelship.toolchain.names import python_name
from kernelship.toolchain.user_python import UserPython

_UNLABELLED_COMPANION = re.compile(rf"(?:{'|'.join(TORCH_COMPANIONS)})-[^+]+")


@dataclass(frozen=True)
class VirtualEnvironment:
    path: Path
    torch_index: str | None = None
    """Where its torch came from, if not from the user's index."""

    @property
    def python(self) -> Path:
        return self.path / "bin/python"

    @property
    def site_packages(self) -> Path:
        return next(self.path.glob("lib/python*/site-packages"))

    @property
    def headers(self) -> Path:
        """The folder with Python.h."""
        return next(self.python.resolve().parent.parent.glob("include/python*/Python.h")).parent

    @property
    def packages(self) -> list[str]:
        """`name-version` of everything installed."""
        return sorted(path.stem for path in self.site_packages.glob("*.dist-info"))

    @property
    def torch_version(self) -> str:
        """As `torch.__version__` gives it, without the seconds that an import takes."""
        lines = (self.site_packages / "torch/version.py").read_text().splitlines()
        return next(line for line in lines if line.startswith("__version__")).split("=")[1].strip(" '\"")

    @property
    def torch_pin(self) -> str:
        """Named in an install, this makes it fail rather than replace torch."""
        return f"torch=={self.torch_version.partition('+')[0]}"

    def install(
        self,
        requirements: Sequence[str | Path],
        log: Path,
        *,
        index: str | None = None,
        oldest: bool = False,
        without: Sequence[str] = (),
    ) -> None:
        """`index` is tried before the user's own. It goes in the environment, as it may hold a password.

        The packages in `without` are left out, whatever requires them.
        """
        names = ", ".join(item.name if isinstance(item, Path) else item for item in requirements)
        command: list[str | Path] = ["pip", "install", *self._destination, "--", *requirements]
        settings = ({"UV_INDEX": index} if index else {}) | (
            {"UV_RESOLUTION": "lowest-direct"} if oldest else {}
        )
        if without:
            (self.path / "overrides.txt").write_text(
                "".join(f"{name}; os_name == 'none'\n" for name in without)
            )
            settings["UV_OVERRIDE"] = f"{self.path.name}/overrides.txt"
        self._uv(command, f"{names} could not be installed", log, settings)
        # Only these are taken from torch's index, whose copies of other packages are often too old.
        strangers = [
            name.replace("-", "==") for name in self.packages if _UNLABELLED_COMPANION.fullmatch(name)
        ]
        if self.torch_index and strangers:
            command = ["pip", "install", *self._destination, "--no-deps", "--reinstall"]
            failure = f"{', '.join(strangers)} could not be installed for this variant of torch"
            self._uv([*command, "--", *strangers], failure, log, {"UV_INDEX": self.torch_index})

    def forget(self, package: str, log: Path) -> None:
        """Remove a package from the downloads that lie beside the environment."""
        self._uv(["cache", "clean", package], f"{package} could not be removed", log, {})

    def create(self, interpreter: Path, log: Path) -> None:
        command = ["venv", "--relocatable", "--no-project", "--python", str(interpreter), str(self.path)]
        self._uv(command, "an environment could not be made", log, {})

    @property
    def _destination(self) -> list[str | Path]:
        return ["--python", self.python]

    def _uv(self, arguments: Sequence[str | Path], failure: str, log: Path, settings: dict[str, str]) -> None:
        _run_uv(self.path.parent, arguments, failure, log, settings)


def install_for(folder: Path, requirements: Sequence[str], python: str, triple: str, log: Path) -> None:
    """Unpack the wheels that another Python or another platform would take, without their dependencies."""
    folder.mkdir(parents=True)
    command = ["pip", "install", "--python", sys.executable, "--target", str(folder), "--no-deps"]
    command += ["--only-binary=:all:", f"--python-version={python}", f"--python-platform={triple}"]
    failure = f"{', '.join(requirements)} could not be fetched for Python {python} on {triple}"
    _run_uv(folder.parent, [*command, "--", *requirements], failure, log, {})


def _run_uv(
    folder: Path, arguments: Sequence[str | Path], failure: str, log: Path, settings: dict[str, str]
) -> None:
    import uv

    # uv's cache lies beside the environment: files are linked and not copied, and both go together.
    settings |= {"UV_CACHE_DIR": str(folder / "uv-cache"), "UV_NO_PROGRESS": "1"}
    settings["UV_DEFAULT_INDEX"] = mirrors.package_index()
    if certificates := os.environ.get("SSL_CERT_FILE") or os.environ.get("PIP_CERT"):
        settings["SSL_CERT_FILE"] = certificates
    command = [uv.find_uv_bin(), *arguments]
    process.run(command, failure=failure, log=log, env=os.environ | settings, cwd=folder)


def interpreter(cache: Cache, python: str) -> Path:
    """The running Python if it is that version, else conda-forge's."""
    return Path(sys.executable).resolve() if python == RUNNING_PYTHON else conda_python(cache, python)


def conda_python(cache: Cache, python: str) -> Path:
    return conda_prefix(cache, python_name(python), [python_spec(python)]).path / "bin/python"


def python_spec(python: str) -> str:
    # From 3.13 the build string tells the usual interpreter from the free-threaded one.
    build = f"cp{python.replace('.', '')}" if python_order(python) >= 13 else "cpython"
    return f"python {python}.* *_{build}"


def build_environment(
    cache: Cache, requirements: Sequence[str], user: UserPython | None = None
) -> VirtualEnvironment:
    """An environment with a project's build requirements, and no torch.

    With `user`, it is for that Python, and leaves out the packages that the build must take from there.
    """
    python = user.executable.resolve() if user else interpreter(cache, RUNNING_PYTHON)
    without = [name for name in ("numpy", "torch") if user and name in user.versions]

    def fill(folder: Path) -> None:
        with terminal.step("Fetching the build requirements into the cache"), cache.scratch() as scratch:
            log = cache.new_log("build-requirements")
            environment = VirtualEnvironment(scratch / "environment")
            environment.create(python, log)
            if requirements:
                environment.install(requirements, log, without=without)
            environment.path.rename(folder)

    key = [sorted(requirements), python, user.full_version if user else platform.python_version(), *without]
    return VirtualEnvironment(cache.entry(Kind.ENVIRONMENTS, "build", key, fill))
