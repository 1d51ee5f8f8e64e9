"""What is done with an installed wheel, with or without a GPU: load all of it, and run its test-command."""

import json
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelship.system import process
from kernelship.system.files import copy_tree

_LOADER = Path(__file__).with_name("load_everything.py")
_IMPORT = "import importlib, sys, torch; [importlib.import_module(name) for name in sys.argv[1:]]"
_SOURCE = "{project}"
# find_packages() sweeps these into many a wheel. They aren't what its users import.
_STRAYS = {"test", "tests", "testing", "benchmark", "benchmarks", "docs", "example", "examples", "setup"}


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Runs programs in an empty folder, with no variables but these. PATH leads to the Python under test."""

    folder: Path
    variables: Mapping[str, str]
    log: Path
    failure: str
    seconds: float | None = None
    has_gpu: bool = False
    """Without one, a package that asks for a GPU as it is imported is excused."""

    def call(self, *command: str, failure: str | None = None) -> str:
        words = ["env", "--", *command]
        if sys.platform == "win32":
            words = [shutil.which(command[0], path=self.variables["PATH"]) or command[0], *command[1:]]
        return process.run(
            words,
            failure=failure or self.failure,
            log=self.log,
            env={"HOME": str(self.folder), "LC_ALL": "C.UTF-8", **self.variables},
            cwd=self.folder,
            seconds=self.seconds,
        )

    def import_packages(self, wheel: Path) -> None:
        self.call("python", "-c", _IMPORT, *packages_in(wheel))

    def load_everything(
        self, wheel: Path, in_checkout: Sequence[str], *, libraries: bool = True
    ) -> tuple[list[str], list[str]]:
        """Returns the faults, and notes on what couldn't be checked."""
        with zipfile.ZipFile(wheel) as archive:
            # What the repair bundled is loaded by the libraries that need it.
            files = [name for name in archive.namelist() if name.endswith(".so") and ".libs/" not in name]
        # A library at the top may be no Python module at all.
        skipped = _STRAYS | {name.partition(".")[0] for name in files if "/" not in name}
        request = {
            "packages": [name for name in packages_in(wheel) if name not in skipped],
            "libraries": files if libraries else [],
            "in_checkout": list(in_checkout),
            "has_gpu": self.has_gpu,
        }
        report = report_in(self.call("python", "-I", str(_LOADER), json.dumps(request)))
        return report["faults"], report["notes"]

    def run_command(self, command: Sequence[str], source: Path | None, failure: str | None = None) -> None:
        """It gets a copy of `source`, which it may write to."""
        copy = self.folder / "project-source"
        if source and needs_source(command):
            copy_tree(source, copy)
        if command:
            self.call(*(word.replace(_SOURCE, str(copy)) for word in command), failure=failure)


def needs_source(command: Sequence[str]) -> bool:
    return any(_SOURCE in word for word in command)


def report_in(output: str) -> Any:
    """What one of our programs reported, among whatever the code under test printed."""
    return json.loads(output.rpartition("kernelship loaded: ")[2].partition("\n")[0])


def packages_in(wheel: Path) -> list[str]:
    """The top-level packages and modules that a wheel installs."""
    with zipfile.ZipFile(wheel) as archive:
        paths = [name.split("/") for name in archive.namelist()]
    packages = {parts[0] for parts in paths if parts[1:] == ["__init__.py"]}
    modules = {
        parts[0].partition(".")[0] for parts in paths if len(parts) == 1 and parts[0].endswith((".py", ".so"))
    }
    return sorted(name for name in packages | modules if name.isidentifier())
