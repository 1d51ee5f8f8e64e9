"""Sets up the compilers for a destination, once, and starts a command with them."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NoReturn

import kernelship
from kernelship.builders.tools import OWN_SETTINGS, CompilerOptions, journal, settings_file
from kernelship.compiler.settings import Settings
from kernelship.install.compilers import Compilers, download_notice, missing_downloads, set_up_compilers
from kernelship.install.destination import Destination
from kernelship.install.run.notices import follow_in_background
from kernelship.system import terminal
from kernelship.system.cache import Cache, Kind, default_root
from kernelship.system.errors import InputError
from kernelship.system.files import own_digest, write_atomically
from kernelship.system.locks import locked
from kernelship.system.wording import printable

# They make a build repeatable, and would change what a training script does.
_FOR_BUILDS_ONLY = ("CUDA_VISIBLE_DEVICES", "PYTHONHASHSEED", "SOURCE_DATE_EPOCH", "GIT_CEILING_DIRECTORIES")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "CPATH", "LIBRARY_PATH", "CMAKE_PREFIX_PATH")
_OWN_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); import kernelship.__main__"


def launch(
    destination: Destination, command: Sequence[str], options: CompilerOptions, *, legacy: bool
) -> NoReturn:
    """The command takes this process's place, so signals, the terminal and the exit status are its own."""
    with Cache.open(default_root()) as cache:
        environment = destination.environment
        key = [own_digest(), sys.executable, cache.root, asdict(options) | {"jobs": None}]
        key += [
            destination.cell.to_json(),
            environment.identity,
            environment.torch,
            environment.python.prefix,
        ]
        folder = cache.entry(Kind.RUN_BUILDS, destination.cell.name, key, lambda _: None)
        compilers = _compilers(destination, folder, cache, options)
        variables = _variables(destination, compilers, folder / "builds", legacy)
        variables |= _own_settings(folder / "tools", cache.work, options.jobs)
        if not (program := shutil.which(command[0], path=variables["PATH"])):
            raise InputError(
                f"{printable(command[0])} is not a program. For a script, write `python SCRIPT`."
            )
        follow_in_background(journal(cache.work), destination.cell)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(program, list(command), variables)


def _compilers(destination: Destination, folder: Path, cache: Cache, options: CompilerOptions) -> Compilers:
    """They are set up in place, since ninja rebuilds whatever was compiled under another path."""
    record, tools = folder / "compilers.json", folder / "tools"
    with locked(folder / "lock"):
        # Pruning may have removed a toolchain that the links lead to.
        if missing := missing_downloads(destination, cache.root):
            terminal.say(download_notice(missing, cache.root))
        if missing or not record.exists():
            record.unlink(missing_ok=True)
            shutil.rmtree(tools, ignore_errors=True)
            (tools / "work").mkdir(parents=True)
            with terminal.live_progress():
                compilers = set_up_compilers(destination, tools, Cache(cache.root, tools / "work"), options)
            write_atomically(record, json.dumps(asdict(compilers)).encode())
    return Compilers(**json.loads(record.read_bytes()))


def _own_settings(tools: Path, work: Path, jobs: int) -> dict[str, str]:
    """Other runs share the `tools`, perhaps on larger machines. This one's journal and limit are its own."""
    journal(work).touch()
    shared = Settings.read(settings_file(tools))
    replace(shared, journal=str(journal(work)), jobs=jobs).write(settings_file(work))
    limits = dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(jobs))
    return {OWN_SETTINGS: str(settings_file(work)), **limits}


def _variables(destination: Destination, compilers: Compilers, builds: Path, legacy: bool) -> dict[str, str]:
    package, python = Path(kernelship.__file__), destination.python
    settings = {
        "package": str(package),
        "prefix": str(python.prefix),
        "builds": str(builds),
        "gpus": list(map(str, destination.case.capabilities)),
        "kernelship": [sys.executable, "-E", "-P", "-c", _OWN_MAIN, str(package.parents[1])],
        "legacy": legacy,
    }
    ours = {name: value for name, value in compilers.variables.items() if name not in _FOR_BUILDS_ONLY} | {
        "PATH": f"{compilers.path}:{python.executable.parent}",
        "PYTHONPATH": str(Path(__file__).with_name("startup") / "path"),
        "KERNELSHIP_RUN": json.dumps(settings),
        # For the projects that ask torch for a folder, and copy their sources there.
        "TORCH_EXTENSIONS_DIR": str(builds / "torch"),
        # It starts the compiler twice for each module, also when there is nothing to build.
        "TORCH_DONT_CHECK_COMPILER_ABI": "1",
    }
    joined = {name: f"{ours[name]}:{os.environ[name]}" for name in _SEARCH_PATHS if os.environ.get(name)}
    return os.environ | ours | joined
