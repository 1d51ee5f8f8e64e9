"""One wheel on one GPU: the driver loads its modules, Python imports it, and its test-command runs."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from kernelship.catalog.manifest import Artifact, GpuTest, timestamp
from kernelship.facts import CudaVersion, TorchVersion, torch_releases
from kernelship.gputest import load_modules
from kernelship.gputest.bench import Bench
from kernelship.gputest.environment import environment_with, is_met
from kernelship.gputest.plan import WorkingTorch
from kernelship.loadtest.loading import Sandbox, packages_in, report_in
from kernelship.release.siblings import Siblings
from kernelship.system import process, terminal
from kernelship.system.cache import Cache
from kernelship.system.errors import KernelshipError
from kernelship.system.wording import printable, redact
from kernelship.toolchain.environments import VirtualEnvironment
from kernelship.toolchain.torch_install import TorchVariant
from kernelship.toolchain.user_python import UserPython

# What a scheduler, a container or a cluster's modules set so that CUDA works.
_INHERITED = re.compile(r"(CUDA|NVIDIA|NCCL)_\w+|LD_LIBRARY_PATH|LD_PRELOAD|TMPDIR")
_TRY_TORCH = """
import json, torch
assert torch.ones(1, device="cuda").add(1).item() == 2
answers = [str(torch.__version__), torch.version.cuda, torch.compiled_with_cxx11_abi()]
print("\\nkernelship loaded: " + json.dumps(answers))
"""
_TORCH_SECONDS = 600


class NotRun(Exception):
    """The machine kept the test from running, which says nothing of the wheel."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    wheel: Artifact
    file: Path
    command: list[str]
    source: Path | None = None
    """For `{project}` in the command."""
    obstacle: str | None = None
    """What keeps it from being tested on any GPU."""


@dataclass(frozen=True, kw_only=True)
class Tester:
    bench: Bench
    python: UserPython
    torch: WorkingTorch
    cache: Cache

    @classmethod
    def of(cls, python: UserPython, bench: Bench, cache: Cache) -> Self:
        """Raises NotRun unless its torch runs a kernel, so that no wheel is blamed for torch's faults."""
        if "torch" not in python.versions:
            raise NotRun(f"{python.prefix} has no torch")
        name = f"torch {python.versions['torch']}"
        log, command = _log(cache, name, bench), [str(python.executable), "-c", _TRY_TORCH]
        try:
            with terminal.step(f"Trying {name} on the {bench.gpu}"):
                variables = os.environ | dict(bench.variables)
                output = process.run(
                    command, failure="", log=log, env=variables, cwd=cache.work, seconds=_TORCH_SECONDS
                )
        except process.StepError:
            raise NotRun(f"the {name} in {python.prefix} can't use the {bench.gpu} (see {log})") from None
        release, cuda, cxx11_abi = report_in(output)
        version = TorchVersion.parse(".".join(release.split(".")[:2]))
        torch = WorkingTorch(
            release=release, version=version, cuda=CudaVersion.parse(cuda), cxx11_abi=cxx11_abi
        )
        return cls(bench=bench, python=python, torch=torch, cache=cache)

    def test(self, subject: Subject, siblings: Siblings, torch_index: str, seconds: float) -> GpuTest:
        """Raises NotRun."""
        bench, wheel = self.bench, subject.wheel
        log = _log(self.cache, f"test-{wheel.file_name}", bench)
        result = GpuTest(
            status="passed" if subject.command else "loaded",
            gpu=bench.gpu,
            capability=str(bench.capability),
            driver=bench.driver,
            torch=self.torch.release,
            python=self.python.version,
            command=list(map(redact, subject.command)),
            time=timestamp(),
        )
        with (
            terminal.step(f"Testing {wheel.requirement} on the {bench.gpu}"),
            self.cache.scratch() as scratch,
        ):
            try:
                result = replace(result, modules=self._load_modules(subject.file, log, seconds))
                sandbox = self._sandbox(subject, siblings, torch_index, scratch, log, seconds)
                notes = _import(subject, sandbox)
                sandbox.run_command(subject.command, subject.source, f"`{shlex.join(result.command)}` failed")
            except process.StepError as error:
                terminal.say(f"{wheel.requirement} failed: {error}", "bold red")
                terminal.say(error.details)
                return replace(result, status="failed", note=str(error))
        return replace(result, note="; ".join(notes) or None)

    def _load_modules(self, file: Path, log: Path, seconds: float) -> int:
        arguments = [str(file), str(self.bench.capability)]
        command = [sys.executable, "-P", "-m", load_modules.__name__, *arguments]
        # By default the driver looks at a kernel only when that is first launched.
        variables = os.environ | {**self.bench.variables, "CUDA_MODULE_LOADING": "EAGER"}
        failure = "the driver did not finish loading the kernels"
        report = report_in(process.run(command, failure=failure, log=log, env=variables, seconds=seconds))
        if "refused" in report:
            raise process.StepError(printable(report["refused"]), log)
        if "unavailable" in report:
            raise NotRun(f"the GPU can't be used, as {report['unavailable']}")
        if not report["modules"]:
            raise NotRun("none of its code is in a form that can be handed to the driver")
        return int(report["modules"])

    def _sandbox(
        self, subject: Subject, siblings: Siblings, torch_index: str, scratch: Path, log: Path, seconds: float
    ) -> Sandbox:
        is_known = self.torch.version in torch_releases() and "+cu" in self.torch.release
        index = TorchVariant(self.torch.version, self.torch.cuda).index(torch_index) if is_known else None
        environment = VirtualEnvironment(scratch / "environment", index)
        try:
            siblings = replace(siblings, is_at_hand=lambda needed: is_met(needed, self.python))
            wheels = [subject.file, *siblings.needed_by(subject.file, subject.wheel, self.python.version)]
            environment_with(wheels, subject.wheel.test_requires, self.python, environment, log)
        except KernelshipError as error:
            raise NotRun(f"{error} (see {log})") from None
        (home := scratch / "home").mkdir()
        variables = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        path = [environment.python.parent, self.python.executable.parent, os.environ.get("PATH", os.defpath)]
        variables |= {**self.bench.variables, "PATH": os.pathsep.join(map(str, path))}
        return Sandbox(
            folder=home,
            variables=variables,
            log=log,
            failure="importing it failed",
            seconds=seconds,
            has_gpu=True,
        )


def _import(subject: Subject, sandbox: Sandbox) -> list[str]:
    """Returns notes. A fused wheel has libraries for other torch versions too, so it chooses its own."""
    faults, notes = sandbox.load_everything(subject.file, [], libraries=not subject.wheel.cells[1:])
    # Whether another package may come from the checkout is for the load test to say, which has the source.
    own = "|".join(packages_in(subject.file))
    if fatal := [fault for fault in faults if not re.search(rf"No module named '(?!({own})[.'])", fault)]:
        raise process.StepError(f"{sandbox.failure}: {printable(fatal[0])}", sandbox.log)
    return [*notes, *map(printable, faults)]


def _log(cache: Cache, name: str, bench: Bench) -> Path:
    return cache.new_log(re.sub(r"[^\w.+-]", "-", f"{name}-on-{bench.gpu}"))
