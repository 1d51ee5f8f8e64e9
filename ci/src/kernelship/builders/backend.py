"""Calls a project's build backend through pypa's `build`, in an environment that has what it requires."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import build
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pyproject_hooks import BuildBackendWarning

from kernelship.builders.failure import BuildError
from kernelship.builders.run import Run
from kernelship.facts import TorchVersion
from kernelship.project.config import pyproject_in
from kernelship.system import process
from kernelship.system.errors import KernelshipError
from kernelship.toolchain.environments import VirtualEnvironment

# A setup.py is written for `pip install --no-build-isolation`, and so takes a few packages for granted.
_TAKEN_FOR_GRANTED = ("numpy", "packaging", "setuptools", "wheel")
_FIRST_WITHOUT_PKG_RESOURCES = TorchVersion(2, 3)
_SETUPTOOLS = "setuptools.build_meta"
_SETUP_REQUIRES = re.compile(rb"setup[-_]requires")

# Mostly setuptools' notes on deprecated metadata, which would bury the progress lines.
warnings.filterwarnings("ignore", category=BuildBackendWarning)


def build_requirements(source: Path) -> list[str]:
    if not any((source / name).is_file() for name in ("pyproject.toml", "setup.py")):
        return []
    try:
        return sorted(build.ProjectBuilder(source).build_system_requires)
    except build.BuildException as error:
        raise KernelshipError(str(error)) from error


def declared_requirements(run: Run) -> list[str]:
    """The project's own, and those that the configuration adds."""
    return sorted({*build_requirements(run.build_root), *run.config.build_requires})


def may_require_more(source: Path) -> bool:
    """If not, the backend needn't be asked. To answer, setuptools runs setup.py, which imports torch."""
    name = pyproject_in(source).get("build-system", {}).get("build-backend", _SETUPTOOLS)
    if not (name.startswith(_SETUPTOOLS) and (source / "setup.py").is_file()):
        return True
    scripts = (file for file in source.rglob("*") if file.suffix in (".py", ".cfg") and file.is_file())
    return any(_SETUP_REQUIRES.search(file.read_bytes()) for file in scripts)


def activated(environment: VirtualEnvironment, variables: Mapping[str, str]) -> dict[str, str]:
    return {**variables, "PATH": f"{environment.path / 'bin'}:{variables['PATH']}"}


@contextmanager
def backend(
    source: Path,
    requirements: Sequence[str],
    environment_with: Callable[[Sequence[str]], VirtualEnvironment],
    variables: Mapping[str, str],
    log: Path,
    *,
    explain: bool,
    ask: bool,
) -> Iterator[build.ProjectBuilder]:
    """`variables` is all that the backend's process is given.

    `explain` looks for a failure's first cause. With `ask`, the backend can add to the requirements.
    """

    def within(environment: VirtualEnvironment) -> build.ProjectBuilder:
        def runner(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            env = {**activated(environment, variables), **(extra_environ or {})}
            try:
                process.run(cmd, failure="the build failed", log=log, env=env, cwd=source)
            except process.StepError as error:
                raise BuildError(log, source) if explain else error from None

        return build.ProjectBuilder(source, python_executable=str(environment.python), runner=runner)

    try:
        more = within(environment_with(requirements)).get_requires_for_build("wheel") if ask else ()
        yield within(environment_with(sorted({*requirements, *more})))
    except build.BuildBackendException as error:
        if isinstance(error.exception, KernelshipError | OSError):
            raise error.exception from None
        raise process.StepError(str(error), log) from error


def with_implicit_requirements(declared: Iterable[str], torch: TorchVersion, source: Path) -> list[str]:
    """Without any requirement on torch itself, whose version the cell decides."""
    requirements = [line for line in declared if _name(line) != "torch"]
    script = source / "setup.py"
    if (source / "pyproject.toml").is_file() and not script.is_file():
        return requirements
    if torch < _FIRST_WITHOUT_PKG_RESOURCES:
        requirements += ["setuptools<70", "numpy<2"]
    elif script.is_file() and b"pkg_resources" in script.read_bytes():
        requirements.append("setuptools<81")
    return sorted({*requirements, *_TAKEN_FOR_GRANTED})


def _name(line: str) -> str:
    try:
        return canonicalize_name(Requirement(line).name)
    except InvalidRequirement:
        raise KernelshipError(
            f"the project's build requirement {line!r} is not one that pip reads."
        ) from None
