"""Writes a run's files into `dist/`, in place of those that an earlier source of the project gave."""

import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelship.catalog.manifest import ZIPAPP, Artifact, Manifest
from kernelship.index.site import check_site, write_site
from kernelship.index.variants import with_variants
from kernelship.system import terminal
from kernelship.system.errors import InputError
from kernelship.system.files import digest, file_digest
from kernelship.system.locks import locked
from kernelship.system.ownership import Copy
from kernelship.system.wording import listed
from kernelship.wheel.archive import read_metadata


def check_usable(out: Path) -> None:
    """Say before the build, and not after it, if `out` can't take an index."""
    _refuse_published(out, check_site(out, "--out"))


def update_dist(
    out: Path,
    wheels: Sequence[tuple[Path, Artifact]],
    rejected: Collection[str] = (),
    *,
    zipapp: Path | None = None,
    variants: bool = False,
) -> Manifest:
    """Add `wheels`, which may be conda packages too, and remove the files whose SHA-256 is in `rejected`.

    A project's earlier files stay if they are of the same source, so that a release can be made in parts.
    Those of other projects always stay. With `variants`, all the wheels get their variants anew.
    """
    if not wheels and all(old.sha256 not in rejected for old in Manifest.read(out).artifacts):
        return Manifest.read(out)
    with held(out), TemporaryDirectory(prefix="kernelship-") as scratch:
        before = Manifest.read(out)
        _refuse_published(out, before)
        new = {each.slot: (file, each.with_gpu_tests_of(before.artifacts)) for file, each in wheels}
        standing = [old for old in before.artifacts if old.sha256 not in rejected]
        kept = [old for old in standing if not _is_outdated(old, wheels) and old.is_intact(out)]
        by_path = {each.path: each for each in [*kept, *(artifact for _, artifact in new.values())]}
        slots = {each.slot: each for each in by_path.values()} | {slot: new[slot][1] for slot in new}
        after = replace(before, artifacts=tuple(slots[slot] for slot in sorted(slots)))
        files: dict[str, bytes | Copy] = {ZIPAPP: Copy(zipapp, file_digest(zipapp))} if zipapp else {}
        for file, artifact in new.values():
            files[artifact.path] = Copy(file, artifact.sha256)
            if artifact.metadata_sha256:
                files[f"{artifact.path}.metadata"] = read_metadata(file)
        if variants:
            places = {each.path: out / each.path for each in kept} | {a.path: f for f, a in new.values()}
            artifacts, copies = with_variants(after.artifacts, places, Path(scratch))
            after, files = replace(after, artifacts=artifacts), files | copies
        after = write_site(out, before, after, files)
    if stale := [old.file_name for old in standing if old.slot not in slots]:
        terminal.say(
            f"No longer listed in {out}, as not built from this source: {', '.join(stale)}", "yellow"
        )
    for old in kept:
        now = slots.get(old.slot, old)
        if lost := [each for each in old.cells + old.sass if each not in now.cells + now.sass]:
            terminal.say(f"{now.requirement} replaces one that also had {listed(lost)}.", "yellow")
    return after


def _is_outdated(old: Artifact, new: Sequence[tuple[Path, Artifact]]) -> bool:
    return any(each.project == old.project and each.source.digest != old.source.digest for _, each in new)


def _refuse_published(out: Path, manifest: Manifest) -> None:
    if manifest.published:
        raise InputError(
            f"{out} is a published index, and a build would remove its earlier releases. Build into another "
            "folder with --out, and add that with `kernelship publish`."
        )


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Locks the folder itself, so that no lock file ends up on the site."""
    out.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        # It can't lock a folder, so a file elsewhere stands for it.
        with locked(Path(tempfile.gettempdir(), f"kernelship-{digest(out.resolve())[:24]}.lock")):
            yield
        return
    import fcntl

    descriptor = os.open(out, os.O_RDONLY)
    try:
        # NFS can't lock a folder. Each file is still replaced whole.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
