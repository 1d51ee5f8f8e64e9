"""Reads a `dist/`, refuses it unless each file is the one that the gate passed, and reports on each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from packaging.version import Version

from kernelship.catalog.manifest import FILE_NAME, Artifact, Manifest
from kernelship.system.errors import InputError, KernelshipError
from kernelship.system.files import file_digest
from kernelship.system.wording import listed, printable

NEVER_CHANGES = "A published file never changes. Release a new version, and yank the old one if it is faulty."


class Action(StrEnum):
    ADDED = "added"
    UNCHANGED = "unchanged"
    RESTORED = "restored"
    """It was listed, but its copy in the index was missing or damaged."""
    RELINKED = "relinked"
    """The pages now link to it at another address."""
    UNCONFIRMED = "unconfirmed"
    """The server accepted it, but has no list in which to look for it."""
    SKIPPED = "skipped"


@dataclass(frozen=True)
class FileOutcome:
    file: str
    action: Action
    note: str | None = None


@dataclass(frozen=True)
class Release:
    folder: Path
    artifacts: tuple[Artifact, ...]
    withheld: tuple[Artifact, ...] = ()
    """Those of the projects that failed on a GPU, where the others are published without them."""

    @classmethod
    def checked(cls, folder: Path, *, allow_partial: bool, skip_failed: bool = False) -> Self:
        if not (folder / FILE_NAME).is_file():
            raise InputError(
                f"{folder} has no {FILE_NAME}. Give the folder that `kernelship release` or `gather` wrote."
            )
        artifacts = tuple({each.path: each for each in Manifest.read(folder).artifacts}.values())
        if not artifacts:
            raise InputError(f"{folder} holds no release.")
        failed = {each.project for each in artifacts for test in each.gpu_tests if test.status == "failed"}
        others = tuple(each for each in artifacts if each.project not in failed)
        withheld = tuple(each for each in artifacts if each.project in failed and others and skip_failed)
        artifacts = others if withheld else artifacts
        refuse(
            [f"{each.file_name} {fault}" for each in artifacts for fault in _faults(folder, each)],
            "Run `kernelship release` again.",
        )
        refuse(
            [
                f"{each.file_name} failed on the {test.gpu}, under torch {test.torch}: {test.note}"
                for each in artifacts
                for test in each.gpu_tests
                if test.status == "failed"
            ],
            "Correct the fault and release again. If the machine was at fault, test there again."
            + " To publish the other projects, pass --skip-failed." * bool(others),
        )
        if not allow_partial:
            refuse(
                [f"{each.file_name} lacks {listed(gaps)}" for each in artifacts if (gaps := each.gaps)],
                "A published file can't be completed later. Build the whole grid, or pass --allow-partial.",
            )
        return cls(folder, artifacts, withheld)

    def respellings(self, published: Iterable[tuple[str, str]]) -> Iterator[str]:
        """A fault for each version that is among these projects and versions, but only written otherwise."""
        spellings = {(project, Version(version).public) for project, version in published}
        own = {(each.project, str(each.release)) for each in self.artifacts}
        for project, version in sorted(own - spellings):
            for other in sorted(text for name, text in spellings | own if name == project):
                if other != version and Version(other) == Version(version):
                    yield f"installers take {project} {version} for {other}, which is already published"

    def completed(self, outcomes: Iterable[FileOutcome]) -> list[FileOutcome]:
        """With a note on each file that lacks something, and with the files that were left behind."""
        doubts = {each.file_name: list(_doubts(each)) for each in self.artifacts}
        why = "a wheel of its project failed on a GPU"
        withheld = [FileOutcome(each.file_name, Action.SKIPPED, why) for each in self.withheld]
        return [
            replace(each, note="; ".join(filter(None, [each.note, *doubts.get(each.file, ())])) or None)
            for each in outcomes
        ] + [*withheld, *self._strays()]

    def _strays(self) -> list[FileOutcome]:
        """Packages that were put into the folder by other means."""
        known = {self.folder / each.path for each in (*self.artifacts, *self.withheld)}
        patterns = ("*.whl", "wheels/*.whl", "conda/*/*/*.conda")
        found = sorted(file for pattern in patterns for file in self.folder.glob(pattern))
        note = f"it isn't in {FILE_NAME}, so the gate has not passed it"
        return [FileOutcome(file.name, Action.SKIPPED, note) for file in found if file not in known]


def refuse(faults: list[str], advice: str) -> None:
    if faults:
        lines = listed(map(printable, faults), limit=12, separator="\n  ")
        raise KernelshipError(f"nothing was published:\n  {lines}\n{advice}")


def _doubts(artifact: Artifact) -> Iterator[str]:
    if artifact.gaps:
        yield f"it lacks {listed(artifact.gaps, limit=3)}"
    skipped = [test for test in artifact.tests if test.status == "not-run"]
    if len(skipped) == len(artifact.tests):
        yield "its load test never ran"
    elif skipped:
        yield f"its load test never ran under torch {listed(test.torch for test in skipped)}"


def _faults(folder: Path, artifact: Artifact) -> Iterator[str]:
    if refused := [
        name for name, status in artifact.checks.items() if status not in ("passed", "not-checked")
    ]:
        yield f"was refused by the gate ({listed(refused)})"
    elif "passed" not in artifact.checks.values():
        yield "has not been through the gate"
    if any(test.status == "failed" for test in artifact.tests):
        yield "failed its load test"
    for path, digest in artifact.digests.items():
        subject = "" if path == artifact.path else "has a .metadata file that "
        if not (folder / path).is_file():
            yield f"{subject}is missing from {folder}"
        elif file_digest(folder / path) != digest:
            yield f"{subject}has changed since the gate passed it"
