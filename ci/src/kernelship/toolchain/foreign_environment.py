"""A Python environment of another platform, whose `bin/python` starts an emulator."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelship.facts import Platform
from kernelship.system.cache import Cache
from kernelship.system.files import link_tree
from kernelship.toolchain.conda import Prefix, conda_prefix
from kernelship.toolchain.emulators import emulator
from kernelship.toolchain.environments import VirtualEnvironment, python_spec


@dataclass(frozen=True)
class ForeignEnvironment(VirtualEnvironment):
    """A copy of conda-forge's Python. uv installs into it from outside, at this machine's full speed."""

    platform: Platform = field(kw_only=True)

    @property
    def site_packages(self) -> Path:
        folder = "Lib" if self.platform.system == "windows" else f"lib/python{self.version}"
        return self.path / folder / "site-packages"

    def create_with(self, cache: Cache, python: str) -> None:
        start = emulator(cache, self.platform)
        # torch expects the system to have the C++ runtime.
        specs = [python_spec(python), "vc14_runtime" if self.platform.system == "windows" else "libstdcxx"]
        prefix = conda_prefix(cache, f"python-{python}-{self.platform}", specs, platform=self.platform)
        link_tree(prefix.path, self.path)
        self.start_with(start)

    def start_with(self, start: str) -> None:
        """Make `bin/python` run the Python of this conda prefix under `start`, which `emulator` gave."""
        program = "../python.exe" if self.platform.system == "windows" else f"python{self.version}"
        for name in ("python", "python3"):
            self._write_script(name, f'{start} "${{0%/*}}/{program}"')

    def install(self, requirements: Sequence[str | Path], log: Path, **options: Any) -> None:
        super().install(requirements, log, **options)
        # The packages' commands, which uv has written for this machine's Python.
        for command in self.site_packages.glob("bin/*"):
            if command.read_bytes().startswith(b"#!"):
                path = shlex.quote(os.path.relpath(command, self.python.parent))
                self._write_script(command.name, f'"${{0%/*}}/python" "${{0%/*}}"/{path}')

    @property
    def _destination(self) -> list[str | Path]:
        what = [f"--python-platform={self.platform.uv_platform}", f"--python-version={self.version}"]
        return ["--python", sys.executable, "--target", self.site_packages, *what]

    @property
    def version(self) -> str:
        return Prefix(self.path).version("python").rpartition(".")[0]

    def _write_script(self, name: str, command: str) -> None:
        script = self.path / "bin" / name
        script.parent.mkdir(exist_ok=True)
        # It may be a link into the cache.
        script.unlink(missing_ok=True)
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        script.chmod(0o755)
