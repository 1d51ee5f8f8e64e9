"""Installs finished wheels beside a real torch, and sees that they load."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from kernelship.builders.run import Failure, Run, report_failure
from kernelship.catalog.manifest import LoadTest
from kernelship.facts import TorchVersion, torch_releases
from kernelship.facts.torch import pypi_cuda
from kernelship.loadtest.loading import Sandbox, needs_source
from kernelship.system import process, terminal
from kernelship.system.cache import Kind
from kernelship.system.errors import KernelshipError
from kernelship.system.files import own_digest
from kernelship.system.machine import RUNNING_PYTHON
from kernelship.system.wording import printable
from kernelship.toolchain.cuda import driver_stub
from kernelship.toolchain.emulators import emulator_name
from kernelship.toolchain.environments import VirtualEnvironment
from kernelship.toolchain.torch_install import TorchVariant, copy_of_torch, fresh_torch, variants_for
from kernelship.verify.contents import read_artifact
from kernelship.wheel.finished import FinishedWheel


@dataclass(frozen=True)
class TorchSetup:
    """A torch to test under: the variant wanted, then any that may stand in for it."""

    variants: tuple[TorchVariant, ...]
    python: str


def load_test(
    run: Run, wheels: Sequence[FinishedWheel], versions: Sequence[TorchVersion]
) -> tuple[dict[str, list[LoadTest]], list[Failure]]:
    """The results by wheel name, and a failure for each wheel that didn't load."""
    setups: dict[TorchSetup, list[FinishedWheel]] = defaultdict(list)
    for wheel in wheels:
        for setup in _setups(wheel, versions):
            setups[setup].append(wheel)
    oldest_first = sorted(setups, key=lambda setup: setup.variants[0].version)
    newest = {wheel.planned: setup for setup in oldest_first for wheel in setups[setup]}

    results: dict[str, list[LoadTest]] = {wheel.planned.name: [] for wheel in wheels}
    failures = []
    for setup, candidates in setups.items():
        # Fused wheels hold the very same bindings, so one speaks for the rest, unless it fails. Every wheel
        # is tested itself under its newest torch.
        chosen = [
            wheel for wheel in candidates if newest[wheel.planned] == setup or not wheel.planned.bindings
        ]
        chosen = chosen or [min(candidates, key=lambda wheel: _distance(wheel, setup))]
        with ExitStack() as stack:
            tester = _Tester(run, setup, stack)
            outcomes = {wheel.planned.name: tester.test(wheel) for wheel in chosen}
            if tester.failures:
                outcomes |= {
                    wheel.planned.name: tester.test(wheel) for wheel in candidates if wheel not in chosen
                }
        failures += tester.failures
        for name, outcome in outcomes.items():
            results[name].append(outcome)
    return results, failures


def _setups(wheel: FinishedWheel, versions: Sequence[TorchVersion]) -> Iterator[TorchSetup]:
    cells = [cell for cell in wheel.planned.cells if cell.torch]
    platform = wheel.planned.cell.platform
    # Without a binding, nothing in a wheel depends on torch's version. The two ends speak for the rest.
    ends = sorted({*versions[-1:], *versions[: bool(wheel.planned.unbound)]})
    for version in versions if cells else ends:
        release = torch_releases()[version]
        python = RUNNING_PYTHON if RUNNING_PYTHON in release.pythons else release.pythons[-1]
        from_pypi = TorchVariant(version, pypi_cuda(version, platform), platform)
        if not cells:
            yield TorchSetup((from_pypi,), python)
        for cell in (cell for cell in cells if cell.torch and cell.torch.serves(version)):
            if cell.is_binding:
                # A binding depends on torch's C++ ABI and not on its CUDA, so PyPI's is as exact as any.
                builds = [release.pypi, *release.builds.values()]
                cuda = next(build.cuda for build in builds if build.cxx11_abi == cell.cxx11_abi)
                variant = from_pypi if cuda == release.pypi.cuda else TorchVariant(version, cuda, platform)
                yield TorchSetup((variant,), python)
            elif cell.python in release.pythons and (not cell.cuda or cell.cuda in release.builds):
                yield TorchSetup(
                    tuple(variants_for(version, cell.cuda, cell.cxx11_abi, platform)), cell.python
                )


def _distance(wheel: FinishedWheel, setup: TorchSetup) -> tuple[bool, int]:
    cell, cuda = wheel.planned.cell, setup.variants[0].cuda
    return cell.slim, abs(cell.cuda.number - cuda.number) if cell.cuda and cuda else 0


class _Tester:
    """Tests wheels in one setup. Its torch is installed only if a result isn't in the cache."""

    def __init__(self, run: Run, setup: TorchSetup, stack: ExitStack) -> None:
        self.failures: list[Failure] = []
        self._run, self._setup, self._stack = run, setup, stack
        self._installed: VirtualEnvironment | None = None
        self._unavailable: str | None = None

    def test(self, wheel: FinishedWheel) -> LoadTest:
        torch, python = str(self._setup.variants[0]), self._setup.python
        key = [wheel.artifact.sha256, wheel.artifact.platform, torch, python, self._run.config.torch_index]
        try:
            return kept_result(
                self._run, f"{wheel.planned.name}-under-{torch}", key, partial(self._passes, wheel)
            )
        except KernelshipError as error:
            if self._unavailable:
                return LoadTest(status="not-run", torch=torch, python=python, note=self._unavailable)
            self.failures.append(report_failure(self._run.titled(wheel.planned.name), error))
            return LoadTest(status="failed", torch=torch, python=python, note=str(error))

    def _torch(self) -> VirtualEnvironment:
        run, setup = self._run, self._setup
        if not (self._installed or self._unavailable):
            log = run.new_log(f"install-torch{setup.variants[0]}-py{setup.python}")
            try:
                folder = self._stack.enter_context(run.cache.scratch()) / "environment"
                install = fresh_torch if run.config.split else copy_of_torch
                self._installed = install(
                    run.cache, setup.variants, setup.python, run.config.torch_index, folder, log
                )
            except KernelshipError as error:
                self._unavailable = str(error)
                terminal.say(f"Not tested: {error}", "yellow")
        if not self._installed:
            raise KernelshipError(self._unavailable)
        return self._installed

    def _passes(self, wheel: FinishedWheel) -> LoadTest:
        environment = self._torch()
        torch = environment.torch_version
        name, wanted = wheel.planned.name, self._setup.variants[0]
        log = self._run.new_log(f"test-{name}-under-{wanted}")
        with (
            terminal.step(f"Testing {self._run.titled(name)} under torch {torch}"),
            self._run.cache.scratch() as scratch,
        ):
            # With torch pinned, a wheel whose requirement shuts it out fails here, and doesn't replace it.
            environment.install([wheel.file, environment.torch_pin, *self._run.config.test_requires], log)
            variables = {
                "PATH": f"{environment.path / 'bin'}:{os.defpath}",
                # A wheel for other GPUs than this machine's is not at fault.
                "CUDA_VISIBLE_DEVICES": "",
                **(self._driver(wheel, scratch) if wheel.planned.cell.is_whole else {}),
            }
            failure = f"the load test failed under torch {torch}"
            sandbox = Sandbox(folder=scratch, variables=variables, log=log, failure=failure)
            notes = [f"under {emulator_name(wanted.platform)}"] * wanted.platform.is_foreign
            if wheel.planned.cell.is_whole:
                notes += load_or_raise(wheel.file, modules_in_checkout(self._run), sandbox)
            else:
                sandbox.import_packages(wheel.file)
            sandbox.run_command(self._run.config.test_command, self._run.source.folder)
        if "+" in torch and not torch.endswith(f"+{wanted.label}"):
            notes.append(f"in place of torch {wanted}, which couldn't be had")
        return LoadTest(
            status="passed", torch=torch, python=self._setup.python, note="; ".join(notes) or None
        )

    def _driver(self, wheel: FinishedWheel, scratch: Path) -> dict[str, str]:
        """A library that links to the driver gets the toolkit's stub, as this machine may have none."""
        cuda = wheel.planned.cell.cuda
        if not (
            cuda and any("libcuda.so.1" in each.linkage.needed for each in read_artifact(wheel.file).binaries)
        ):
            return {}
        (scratch / "driver").mkdir()
        (scratch / "driver/libcuda.so.1").symlink_to(driver_stub(self._run.cache, cuda))
        return {"LD_LIBRARY_PATH": str(scratch / "driver")}


def kept_result(run: Run, name: str, key: Sequence[object], test: Callable[[], LoadTest]) -> LoadTest:
    """What `test` returns, now or in an earlier run. If it raises, nothing is kept."""

    def fill(folder: Path) -> None:
        (folder / "result.json").write_text(json.dumps(asdict(test())))

    command = run.config.test_command
    source = run.source.digest if needs_source(command) else None
    key = [*key, own_digest(), command, run.config.test_requires, source, modules_in_checkout(run)]
    return LoadTest(**json.loads((run.cache.entry(Kind.TESTS, name, key, fill) / "result.json").read_text()))


def load_or_raise(wheel: Path, in_checkout: list[str], sandbox: Sandbox) -> list[str]:
    """Returns notes on what couldn't be checked."""
    faults, notes = sandbox.load_everything(wheel, in_checkout)
    if faults:
        fault = faults[0]
        if "ModuleNotFoundError" in fault:
            fault += ". Add it to the project's requirements, or to `test-requires`"
        raise process.StepError(f"{sandbox.failure}: {printable(fault)}", sandbox.log)
    return notes


def modules_in_checkout(run: Run) -> list[str]:
    """The modules that a script finds when it is run from the extension's folder, or from one above it.

    Of a project that is its repository, the wheel is meant to hold all.
    """
    subdirectory = run.config.subdirectory
    in_place = subdirectory.name or run.extension.system != "python"
    folders = [run.source.folder / each for each in (subdirectory, *subdirectory.parents) if in_place]
    found = (path for folder in folders for path in folder.iterdir())
    return sorted({path.stem for path in found if path.suffix == ".py" or any(path.glob("**/*.py"))})
