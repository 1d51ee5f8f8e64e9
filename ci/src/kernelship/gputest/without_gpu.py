"""`test --no-gpu`: the load test of a real machine, for wheels that were built on another kind.

It needs only this Python and pip, since kernelship's toolchains are for Linux.
"""

import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from kernelship.builders.run import report_failure
from kernelship.catalog.label import Label
from kernelship.catalog.manifest import Artifact
from kernelship.gputest.stages import Outcome, Unrecorded
from kernelship.gputest.trial import Subject
from kernelship.loadtest.loading import Sandbox
from kernelship.system import process, terminal
from kernelship.system.cache import Cache
from kernelship.system.errors import KernelshipError

# Windows's programs don't start without the first, and torch asks for the others: the last under wine.
_INHERITED = ("SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE", "KMP_AFFINITY")


def load_all(subjects: Sequence[Subject], cache: Cache, seconds: float) -> Iterator[Outcome]:
    """They take turns in one environment, so that torch is installed once."""
    with cache.scratch() as folder:
        for subject in subjects:
            if reason := _why_not(subject.wheel):
                yield subject.wheel, Unrecorded("skipped", reason)
                continue
            if subject.obstacle:
                yield subject.wheel, Unrecorded("not-run", subject.obstacle)
                continue
            try:
                with terminal.step(f"Testing {subject.wheel.requirement}"):
                    _load(subject, folder, cache, seconds)
                yield subject.wheel, Unrecorded("passed", "installed and imported, with no GPU")
            except KernelshipError as error:
                yield (
                    subject.wheel,
                    Unrecorded("failed", report_failure(subject.wheel.requirement, error).message),
                )


def _why_not(wheel: Artifact) -> str | None:
    if wheel.kind != "wheel":
        return "it is a conda package"
    if not (tags := parse_wheel_filename(wheel.file_name)[3]).intersection(sys_tags()):
        return f"it is for {min(map(str, tags))}"
    return "it is for one build of torch, which PyPI may not have" if Label.parse(wheel.label).torch else None


def _load(subject: Subject, environment: Path, cache: Cache, seconds: float) -> None:
    log, failure = cache.new_log(f"test-{subject.wheel.file_name}"), "the load test failed"
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": str(environment)}))
    if not scripts.exists():
        process.run(
            [sys.executable, "-m", "venv", environment], failure="no environment could be made", log=log
        )
    install = [str(scripts / "python"), "-m", "pip", "install", "--", str(subject.file)]
    process.run([*install, *subject.wheel.test_requires], failure="pip could not install it", log=log)
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables |= {"PATH": f"{scripts}{os.pathsep}{os.defpath}", "CUDA_VISIBLE_DEVICES": "-1"}
    with cache.scratch() as scratch:
        sandbox = Sandbox(folder=scratch, variables=variables, log=log, failure=failure, seconds=seconds)
        sandbox.import_packages(subject.file)
        sandbox.run_command(subject.command, subject.source)
