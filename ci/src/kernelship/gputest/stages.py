"""Finds a torch for each wheel, nearest first, tests the wheel, and records the result at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from kernelship.catalog.manifest import Artifact, GpuTest, Manifest
from kernelship.gputest.bench import Bench
from kernelship.gputest.plan import suits, torch_to_fetch, why_not
from kernelship.gputest.trial import NotRun, Subject, Tester
from kernelship.index import dist
from kernelship.index.site import write_site
from kernelship.loadtest.wheels import TorchSetup
from kernelship.publish import folder as published
from kernelship.release.siblings import Siblings
from kernelship.system import terminal
from kernelship.system.cache import Cache
from kernelship.system.errors import InputError, KernelshipError
from kernelship.system.machine import RUNNING_PYTHON
from kernelship.toolchain.torch_install import copy_of_kept_torch, fresh_torch
from kernelship.toolchain.user_python import UserPython


@dataclass(frozen=True)
class Unrecorded:
    """A result that says nothing of a GPU, and so stays out of release.json."""

    status: Literal["skipped", "not-run", "passed", "failed"]
    """`skipped` if the wheel isn't for this machine, and `not-run` if it is and couldn't be tested.

    A test without a GPU has `passed` or `failed`.
    """
    note: str


Outcome = tuple[Artifact, GpuTest | Unrecorded]


@dataclass(frozen=True, kw_only=True)
class Session:
    folder: Path
    bench: Bench
    cache: Cache
    python: UserPython
    python_is_named: bool
    """If the user named it, no other is wanted."""
    siblings: Siblings
    torch_index: str
    seconds: float

    def test_all(self, subjects: Sequence[Subject]) -> Iterator[Outcome]:
        waiting = []
        for subject in subjects:
            if reason := why_not(subject.wheel, self.bench):
                yield subject.wheel, Unrecorded("skipped", reason)
            elif subject.obstacle:
                yield subject.wheel, Unrecorded("not-run", subject.obstacle)
            else:
                waiting.append(subject)
        for tester in self._at_hand() if waiting else ():
            suited = [s for s in waiting if suits(s.wheel, self.bench, tester.torch, tester.python.version)]
            yield from (self._test(subject, tester) for subject in suited)
            if not (waiting := [subject for subject in waiting if subject not in suited]):
                return
        setups = defaultdict[TorchSetup, list[Subject]](list)
        for subject in waiting:
            if self.python_is_named:
                yield subject.wheel, Unrecorded("not-run", "it is for another torch or Python than --env has")
            elif setup := torch_to_fetch(subject.wheel, self.bench, RUNNING_PYTHON):
                setups[setup].append(subject)
            else:
                yield subject.wheel, Unrecorded("skipped", "its torch doesn't run on this GPU and driver")
        for setup, group in setups.items():
            yield from self._under_fetched(setup, group)

    def _at_hand(self) -> Iterator[Tester]:
        """The user's torch, and then the one in the cache. Neither needs the network."""
        try:
            yield Tester.of(self.python, self.bench, self.cache)
        except NotRun as error:
            if self.python_is_named:
                raise InputError(f"nothing can be tested with --env, as {error}.") from None
            if "torch" in self.python.versions:
                terminal.say(f"Passed over, as {error}.", "yellow")
        with self.cache.scratch() as scratch, suppress(NotRun):
            if not self.python_is_named and (kept := copy_of_kept_torch(self.cache, scratch / "torch")):
                yield Tester.of(UserPython.ask(kept.python), self.bench, self.cache)

    def _under_fetched(self, setup: TorchSetup, subjects: Sequence[Subject]) -> Iterator[Outcome]:
        log = self.cache.new_log(f"install-torch{setup.variants[0]}-py{setup.python}")
        with self.cache.scratch() as scratch:
            try:
                fetched = fresh_torch(
                    self.cache, setup.variants, setup.python, self.torch_index, scratch / "torch", log
                )
                tester = Tester.of(UserPython.ask(fetched.python), self.bench, self.cache)
            except (KernelshipError, NotRun) as error:
                yield from ((subject.wheel, Unrecorded("not-run", str(error))) for subject in subjects)
            else:
                yield from (self._test(subject, tester) for subject in subjects)

    def _test(self, subject: Subject, tester: Tester) -> Outcome:
        try:
            result = tester.test(subject, self.siblings, self.torch_index, self.seconds)
        except NotRun as error:
            return subject.wheel, Unrecorded("not-run", str(error))
        _record(self.folder, replace(subject.wheel, gpu_tests=[result]))
        return subject.wheel, result


def _record(folder: Path, tested: Artifact) -> None:
    """Other nodes may be testing the same folder over NFS, where only the lock of `publish` holds."""
    with published.held(folder), dist.held(folder):
        before = Manifest.read(folder)
        if all(each.sha256 != tested.sha256 for each in before.artifacts):
            raise KernelshipError(
                f"{tested.file_name} was replaced while it was being tested. Test it again."
            )
        artifacts = tuple(each.with_gpu_tests_of([tested]) for each in before.artifacts)
        write_site(folder, before, replace(before, artifacts=artifacts), {})
