"""Builds a cell on this machine, with the fetched toolchain."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from build import ProjectBuilder

from kernelship.builders.backend import (
    backend,
    declared_requirements,
    may_require_more,
    with_implicit_requirements,
)
from kernelship.builders.cell_environment import cell_variables, tool_path
from kernelship.builders.in_place import build_in_place
from kernelship.builders.installed_torch import fit_to_torch
from kernelship.builders.made_wheel import pack_made_files
from kernelship.builders.run import Run
from kernelship.builders.script_repairs import repair_scripts
from kernelship.builders.startup_hook import EARLIER_WHEELS
from kernelship.builders.tools import fetch_tools, install_tools, journal
from kernelship.builders.user_environment import fit_to_user, layered_environment
from kernelship.compiler.journal import note
from kernelship.grid.cells import Cell, TorchSource
from kernelship.system.wording import listed
from kernelship.toolchain.environments import VirtualEnvironment, build_environment
from kernelship.toolchain.torch_install import copy_of_torch, variants_for
from kernelship.wheel.merge import merge
from kernelship.wheel.repair import repair

# For builds that fetch a library's source. They change how it is reached, and not what is built.
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO")

_EnvironmentWith = Callable[[Sequence[str]], VirtualEnvironment]


class NativeBuilder:
    def __init__(self, run: Run, cell: Cell) -> None:
        self._run, self._cell = run, cell
        self._tools = fetch_tools(
            run.cache, cell, run.config.cuda_home.get(cell.cuda), run.config.conda_packages
        )
        self._versions = self._tools.versions

    def key(self) -> object:
        if user := self._run.user_environment:
            return [self._tools.identity, user.identity, self._run.config.environment]
        if self._cell.is_whole:
            return self._tools.identity
        environment = build_environment(self._run.cache, declared_requirements(self._run))
        return [self._tools.identity, environment.packages]

    def build(self, folder: Path, scratch: Path, log: Path) -> tuple[dict[str, str], str]:
        source, environment_with = self._set_up(scratch, log)
        wheel = None
        if self._run.extension.system != "python":
            environment = environment_with(declared_requirements(self._run))
            made = build_in_place(self._run, source, environment, self._variables(scratch), scratch, log)
            wheel = pack_made_files(self._run, made, str(self._cell.python), self._cell.platform, scratch)
        if not wheel:
            (scratch / EARLIER_WHEELS).mkdir()
            with self._backend(source, environment_with, scratch, log) as project:
                wheel = _with_earlier_wheels(Path(project.build("wheel", scratch / "built")), scratch)
        repair(wheel, folder, platform=self._cell.platform, environment=self._variables(scratch), log=log)
        return self._versions, journal(scratch).read_text(encoding="utf-8")

    def prepared(self, scratch: Path, log: Path) -> AbstractContextManager[ProjectBuilder]:
        """The project's backend, on a copy of the source in `scratch`."""
        return self._backend(*self._set_up(scratch, log), scratch, log)

    def _backend(
        self, source: Path, environment_with: _EnvironmentWith, scratch: Path, log: Path
    ) -> AbstractContextManager[ProjectBuilder]:
        requirements, variables = declared_requirements(self._run), self._variables(scratch)
        is_whole = self._cell.is_whole
        ask = not (is_whole and self._run.compiler_options.fast) or may_require_more(source)
        return backend(source, requirements, environment_with, variables, log, explain=is_whole, ask=ask)

    def _set_up(self, scratch: Path, log: Path) -> tuple[Path, _EnvironmentWith]:
        """The compilers, a copy of the source and an environment. Returns the copy's folder to build in."""
        run, cell, config = self._run, self._cell, self._run.config
        install_tools(self._tools, cell, scratch, run.cache, run.compiler_options)
        for name in ("home", "tmp"):
            (scratch / name).mkdir()
        source = run.source.copy_to(scratch / "source") / config.subdirectory
        if cell.is_whole and config.repairs:
            repair_scripts(source, run.extension, scratch)
        if cell.torch_source is TorchSource.INSTALLED:
            return source, self._torch_environment(scratch, source, log)
        if cell.torch_source is TorchSource.USER:
            return source, self._beside_the_user(scratch, source)
        return source, functools.partial(build_environment, run.cache)

    def _torch_environment(self, scratch: Path, source: Path, log: Path) -> _EnvironmentWith:
        run, cell = self._run, self._cell
        assert cell.torch
        assert cell.python
        version = cell.torch.version
        # Only the CPU cell can do with another variant: it links to no library that they differ in.
        variants = variants_for(version, cell.cuda, cell.cxx11_abi, cell.platform)[: 1 if cell.cuda else None]
        folder = scratch / "environment"
        environment = copy_of_torch(run.cache, variants, cell.python, run.config.torch_index, folder, log)
        torch = environment.torch_version
        if not (cell.cuda or variants[0].on_pypi or torch.endswith("+cpu")):
            stand_in = f"torch {variants[0]} couldn't be had; {torch} stood in, with its CUDA hidden."
            note(str(journal(scratch)), f"said {stand_in}")
        self._versions = self._versions | {"torch": torch}
        fit_to_torch(environment, scratch, source)

        @functools.cache
        def install(*requirements: str) -> VirtualEnvironment:
            environment.install([*requirements, environment.torch_pin], log)
            return environment

        return lambda declared: install(*with_implicit_requirements(declared, version, run.build_root))

    def _beside_the_user(self, scratch: Path, source: Path) -> Callable[[Sequence[str]], VirtualEnvironment]:
        run, cell, user = self._run, self._cell, self._run.user_environment
        assert cell.torch
        assert user
        version = cell.torch.version
        self._versions = self._versions | {"torch": user.torch_version}
        fit_to_user(user, cell.cuda, scratch, run.cache)
        return lambda declared: layered_environment(
            user, with_implicit_requirements(declared, version, run.build_root), scratch, source, run.cache
        )

    def _variables(self, scratch: Path) -> dict[str, str]:
        """No more is inherited: it would have to be in the cache key, and tokens have no place in a log."""
        network = {name: value for name, value in os.environ.items() if name.upper() in _NETWORK}
        config, user = self._run.config, self._run.user_environment
        return {
            **(network if self._cell.is_whole else {}),
            **(user.variables(self._run.cache.work) if user else {}),
            "PATH": f"{tool_path(scratch)}:/usr/bin:/bin"
            + (f":{user.python.scheme['scripts']}" if user else ""),
            "HOME": str(scratch / "home"),
            "TMPDIR": str(scratch / "tmp"),
            "LC_ALL": "C.UTF-8",
            **cell_variables(
                self._cell, scratch, self._run.jobs, config.environment, packages=bool(config.conda_packages)
            ),
        }


def _with_earlier_wheels(last: Path, scratch: Path) -> Path:
    if not (earlier := sorted(scratch.glob(f"{EARLIER_WHEELS}/*/*.whl"))):
        return last
    names = [wheel.name.partition("-")[0] for wheel in (*earlier, last)]
    told = f"setup.py calls setup() for each of {listed(names)}; all were packed into the wheel {names[0]}."
    note(str(journal(scratch)), f"said {told}")
    return merge([*earlier, last], scratch / "merged")
