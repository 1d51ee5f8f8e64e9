"""What is to be tested: a folder's wheels, each with its command and, if that needs it, its source."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelship.builders.run import Run
from kernelship.catalog.manifest import FILE_NAME, Artifact, Manifest
from kernelship.gputest.trial import Subject
from kernelship.loadtest.loading import needs_source
from kernelship.system.errors import InputError, KernelshipError
from kernelship.system.wording import listed


def chosen_wheels(folder: Path, only: Sequence[str]) -> list[Artifact]:
    """Those whose names hold one of the texts in `only`. Raises before any test if the folder won't do."""
    if not (folder / FILE_NAME).is_file():
        raise InputError(
            f"{folder} has no {FILE_NAME}. Give the folder that `kernelship release` or `gather` wrote."
        )
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} can't be written to, so no result could be recorded. Test a copy of it.")
    artifacts = Manifest.read(folder).artifacts
    for text in only:
        if not any(_has_in_name(each, text) for each in artifacts):
            holds = listed(each.file_name for each in artifacts)
            raise InputError(f"no file in {folder} has {text!r} in its name. It holds {holds or 'none'}.")
    chosen = [each for each in artifacts if not only or any(_has_in_name(each, text) for text in only)]
    for each in chosen:
        if each.url:
            raise InputError(
                f"{each.file_name} is not in {folder}. Test the folder that it was published from."
            )
        if not each.is_intact(folder):
            raise KernelshipError(
                f"{folder / each.path} is missing, or is not the file that passed the gate."
            )
    return chosen


def _has_in_name(file: Artifact, text: str) -> bool:
    """A wheel's name has `_` where that of its project has `-`."""
    part, name = (re.sub("[-_.]", "-", each).lower() for each in (text, file.file_name))
    return part in name


def subject_of(
    folder: Path,
    wheel: Artifact,
    command: Sequence[str],
    sources: Sequence[Run],
    *,
    source_is_named: bool,
    is_list: bool,
) -> Subject:
    """Unless the user named them, the `sources` may be those of any other projects."""
    if any("****" in word for word in command):
        raise InputError(
            f"the test-command of {wheel.name} has a secret, which wasn't recorded. Use --command."
        )
    subject = Subject(wheel=wheel, file=(folder / wheel.path).absolute(), command=list(command))
    if not needs_source(command):
        return subject
    if source := _source(wheel, sources, any_will_do=source_is_named and not is_list):
        return replace(subject, source=source)
    obstacle = f"the test of {wheel.name} uses {{project}}, and the source that it was built from isn't here"
    if not is_list:
        raise InputError(f"{obstacle}. Name it with --project.")
    return replace(subject, obstacle=obstacle)


def _source(wheel: Artifact, sources: Sequence[Run], *, any_will_do: bool) -> Path | None:
    """The very same files, or else the same commit of the same folder or address."""
    built = wheel.source
    same = [run for run in sources if run.source.digest == built.digest]
    near = [run for run in sources if built.commit and run.origin.commit == built.commit]
    near = [run for run in near if run.origin.url == built.url or not run.config.is_listed]
    folders = {run.source.folder for run in same[:1] or near or (sources if any_will_do else ())}
    return folders.pop() if len(folders) == 1 else None
