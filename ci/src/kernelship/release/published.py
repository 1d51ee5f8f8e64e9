"""What the published index already has, and so is not built again."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import requests

from kernelship.builders.run import Run
from kernelship.catalog.manifest import FILE_NAME, Artifact, Manifest, Source
from kernelship.grid.cells import Cell, PlannedWheel
from kernelship.grid.conda import PlannedPackage
from kernelship.grid.plan import Plan
from kernelship.system import terminal
from kernelship.system.addresses import Address
from kernelship.system.cache import Cache
from kernelship.system.deadlines import with_deadline
from kernelship.system.errors import InputError, KernelshipError, root_cause
from kernelship.system.wording import redact


@functools.cache
def published_files(place: Path | Address | None) -> tuple[Artifact, ...]:
    """Yanked ones too, since they can't be published again."""
    if place is None:
        return ()
    file = place / FILE_NAME
    data = _download(file) if isinstance(file, Address) else file.read_bytes() if file.exists() else None
    if data is None:
        terminal.say(f"There is no {file}, so nothing counts as published.", "yellow")
        return ()
    return Manifest.parse(data, str(file)).artifacts


def _download(file: Address) -> bytes | None:
    headers = {"Cache-Control": "no-cache"}
    try:
        response = with_deadline(
            lambda timeout: requests.get(file.url, auth=file.credentials, headers=headers, timeout=timeout)
        )
        if response.ok or response.status_code == requests.codes.not_found:
            return response.content if response.ok else None
        reason = f"the server answered {response.status_code}"
    except (requests.RequestException, TimeoutError) as error:
        reason = redact(root_cause(error))
    raise InputError(f"{file} can't be read: {reason}. To build without asking it, remove `published`.")


def fetch_published(site: Path | Address | None, wheel: Artifact, cache: Cache) -> Path:
    from kernelship.toolchain.downloads import fetch_file

    assert site
    place = site / wheel.path
    url = place.with_credentials if isinstance(place, Address) else place.absolute().as_uri()
    return fetch_file(wheel.url or url, wheel.file_name, wheel.sha256, cache)


def unpublished(
    run: Run, plan: Plan, packages: Sequence[PlannedPackage], grid: Plan
) -> tuple[Plan, list[PlannedPackage]]:
    """Without what was published from this very source and configuration."""
    own = [
        each
        for each in published_files(run.config.published)
        if (each.source.digest, each.source.subdirectory) == (run.origin.digest, run.origin.subdirectory)
    ]

    def has_wheel(wheel: PlannedWheel) -> bool:
        return any(_is_built_from(wheel.cell, each) for each in own)

    def has_package(package: PlannedPackage) -> bool:
        return any((each.cells, each.platform) == ([package.name], package.cell.platform) for each in own)

    # The parts of a split project need each other's bindings.
    if not run.config.split or all(map(has_wheel, grid.wheels)):
        plan = replace(plan, wheels=tuple(wheel for wheel in plan.wheels if not has_wheel(wheel)))
    return plan, [package for package in packages if not has_package(package)]


def _is_built_from(cell: Cell, file: Artifact) -> bool:
    return (file.kind, file.label) == ("wheel", cell.label) and file.serves(cell.platform, cell.python)


def warn_of_changed_settings(run: Run, plan: Plan) -> None:
    """Only its build tells a project's version. But the same commit or sdist will have the same one again."""

    def upstream(source: Source) -> tuple[object, ...]:
        return source.url, source.commit, source.sha256, source.subdirectory, source.dirty

    is_pinned = (run.origin.commit or run.origin.sha256) and not run.origin.dirty
    for old in published_files(run.config.published) if is_pinned else ():
        if (
            upstream(old.source) == upstream(run.origin)
            and (old.release.post or 0) == run.config.post_release
            and any(_is_built_from(wheel.cell, old) for wheel in plan.wheels)
        ):
            changed = f"{old.name} {old.release} was published with other settings or patches."
            terminal.say(f"{changed} A wheel that differs will be refused. {_new_version(run)}", "yellow")
            return


def _new_version(run: Run) -> str:
    return f"Set `post-release = {run.config.post_release + 1}` for this project, to give it a new version."


def check_publishable(run: Run, wheel: Artifact) -> None:
    """`publish` would refuse the whole release for such a wheel, with all its other projects."""
    for old in published_files(run.config.published):
        if (
            old.slot == wheel.slot
            and old.sha256 != wheel.sha256
            and (old.yanked is None or old.path == wheel.path)
        ):
            raise KernelshipError(
                f"{wheel.requirement} is already published from other source or settings, and "
                f"a published file never changes. {_new_version(run)}"
            )
