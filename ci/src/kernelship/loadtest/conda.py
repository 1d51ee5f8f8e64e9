"""Installs a package beside conda-forge's pytorch, and runs its recipe's test or its wheel's."""

import json
import os
import shutil
from pathlib import Path

from kernelship.builders.conda import downloads, transcript
from kernelship.builders.conda.build import BuiltPackage
from kernelship.builders.conda.recipe import conda_specs
from kernelship.builders.conda.tool import Conda
from kernelship.builders.run import Run
from kernelship.catalog.manifest import LoadTest
from kernelship.loadtest.loading import Sandbox
from kernelship.loadtest.wheels import kept_result, load_or_raise, modules_in_checkout
from kernelship.project.conda_config import CondaCell
from kernelship.system import terminal
from kernelship.system.errors import KernelshipError
from kernelship.system.machine import RUNNING_PYTHON
from kernelship.system.process import StepError
from kernelship.toolchain.conda import install_prefix
from kernelship.toolchain.conda_search import pytorch_builds
from kernelship.toolchain.emulators import emulator, emulator_name
from kernelship.toolchain.foreign_environment import ForeignEnvironment

_UNINSTALLABLE = "it can't be installed"


class _UntestableError(Exception):
    """What the test needs can't be had, which is no fault of the package."""


def load_test(run: Run, cell: CondaCell, package: BuiltPackage) -> LoadTest:
    """Raises if the test fails. Only a result that isn't a failure is kept."""

    def test() -> LoadTest:
        with downloads.held(run.cache), terminal.step(f"Testing {cell.name}"), run.cache.scratch() as scratch:
            conda = Conda.set_up(run.cache, scratch, run.cache.new_log(f"test-{cell.name}"), driver=cell.cuda)
            # conda-build takes the folder above a package's own for a channel, and indexes it.
            subdir = scratch / "channel" / package.record["subdir"]
            subdir.mkdir(parents=True)
            copy = shutil.copy(package.file, subdir)
            if cell.platform.is_foreign:
                return _under_emulator(run, cell, package, conda)
            if package.wheel:
                return _as_its_wheel(run, cell, package, conda)
            variables = run.config.environment
            return _result(conda.build("--test", copy, failure="its test failed", variables=variables))

    try:
        return kept_result(run, cell.name, [package.record["sha256"]], test)
    except _UntestableError as error:
        terminal.say(f"Not tested: {error}", "yellow")
        return LoadTest(status="not-run", note=str(error))


def _under_emulator(run: Run, cell: CondaCell, package: BuiltPackage, conda: Conda) -> LoadTest:
    """conda-build can run a recipe's test only on the package's own platform."""
    if run.config.test_command[:1] != ("python",):
        raise _UntestableError("under an emulator, that takes a `test-command` that starts with `python`")
    if not pytorch_builds(cell.platform):
        raise _UntestableError(
            f"conda-forge, or your mirror of it, has no pytorch for {cell.platform.conda_subdir}"
        )
    try:
        start = emulator(run.cache, cell.platform)
    except KernelshipError as error:
        raise _UntestableError(str(error)) from error
    conda.index(channel := conda.scratch / "channel")
    environment = ForeignEnvironment(conda.scratch / "environment", platform=cell.platform)
    install_prefix(
        run.cache,
        environment.path,
        _specs(run, cell, package),
        failure=_UNINSTALLABLE,
        log=conda.log,
        platform=cell.platform,
        channel=channel,
        driver=cell.cuda,
    )
    environment.start_with(start)
    sandbox, under = _sandbox(environment.path, conda), f"under {emulator_name(cell.platform)}"
    try:
        sandbox.call("python", "-c", "import torch")
    except StepError as error:
        raise _UntestableError(
            f"conda-forge's pytorch can't be imported {under} (see {conda.log})"
        ) from error
    sandbox.run_command(run.config.test_command, run.source.folder)
    return LoadTest(status="passed", torch=_pytorch(environment.path), python=environment.version, note=under)


def _as_its_wheel(run: Run, cell: CondaCell, package: BuiltPackage, conda: Conda) -> LoadTest:
    assert package.wheel
    conda.index(channel := conda.scratch / "channel")
    failure = f"{_UNINSTALLABLE}. If conda-forge lacks a requirement, set `depends` in [conda]"
    prefix = conda.create(*_specs(run, cell, package), failure=failure, channel=channel)
    sandbox = _sandbox(prefix, conda)
    notes = load_or_raise(package.wheel, modules_in_checkout(run), sandbox)
    sandbox.run_command(run.config.test_command, run.source.folder)
    return LoadTest(
        status="passed", torch=_pytorch(prefix), python=cell.python, note="; ".join(notes) or None
    )


def _specs(run: Run, cell: CondaCell, package: BuiltPackage) -> list[str]:
    own = "{name} =={version} {build}".format_map(package.record)
    return [own, *conda_specs(run.config.test_requires, cell.python or RUNNING_PYTHON)]


def _sandbox(prefix: Path, conda: Conda) -> Sandbox:
    variables = {"PATH": f"{prefix / 'bin'}:{os.defpath}", "CUDA_VISIBLE_DEVICES": ""}
    return Sandbox(
        folder=conda.scratch / "home", variables=variables, log=conda.log, failure="its test failed"
    )


def _pytorch(prefix: Path) -> str:
    (record,) = prefix.glob("conda-meta/pytorch-[0-9]*.json")
    return str(json.loads(record.read_bytes())["version"])


def _result(output: str) -> LoadTest:
    if "TEST END:" not in output:
        return LoadTest(status="not-run", note="the recipe has no test section")
    versions = {name: version for name, version, _ in transcript.installed(output)}
    python = ".".join(versions.get("python", "").split(".")[:2])
    return LoadTest(status="passed", torch=versions.get("pytorch"), python=python or None)
