"""Joins the output of several machines into one release. It builds nothing, and needs no network."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelship.builders.cell import BuiltCell
from kernelship.builders.run import Failure, Run
from kernelship.builders.tools import default_jobs
from kernelship.catalog.manifest import FILE_NAME, Artifact, LoadTest, Manifest
from kernelship.facts import TorchVersion
from kernelship.grid.cells import Cell, PlannedWheel
from kernelship.grid.plan import Plan, Selection, make_plan
from kernelship.index.dist import check_usable, update_dist
from kernelship.index.site import zipapp_of
from kernelship.project.config import parse_settings
from kernelship.project.snapshot import Snapshot
from kernelship.release.assemble import assemble
from kernelship.release.parts import PartCells, check_cells, read_parts
from kernelship.release.stages import ReleaseResult
from kernelship.system import machine
from kernelship.system.cache import Cache
from kernelship.system.errors import InputError, KernelshipError
from kernelship.wheel.finished import FinishedWheel


def gather(parts: Sequence[Path], *, out: Path, cache_root: Path) -> ReleaseResult:
    check_usable(out)
    found = [(part / artifact.path, artifact) for part in parts for artifact in _read(part).artifacts]
    _check_one_source_each(found)
    split_parts = [each for part in parts for each in read_parts(part).values()]
    files: list[tuple[Path, Artifact]] = []
    failures: list[Failure] = []
    with Cache.open(cache_root) as cache:
        for source in dict.fromkeys(artifact.source.digest for _, artifact in found):
            joined, refused = _join(
                cache,
                [(file, artifact) for file, artifact in found if artifact.source.digest == source],
                [check_cells(each) for each in split_parts if each.source == source],
            )
            files += [(file, each.with_gpu_tests_of(other for _, other in found)) for file, each in joined]
            failures += refused
        zipapp = next((copy.source for copy in map(zipapp_of, parts) if copy), None)
        # What a variant declares depends on the wheels of all the parts.
        files = [(file, replace(artifact, wheel_variants=[])) for file, artifact in files]
        variants = any(artifact.wheel_variants for _, artifact in found)
        manifest = update_dist(out, files, zipapp=zipapp, variants=variants)
    return ReleaseResult(manifest=manifest, made=[each.path for _, each in files], failures=failures)


def _join(
    cache: Cache, found: Sequence[tuple[Path, Artifact]], split_parts: Sequence[PartCells]
) -> tuple[list[tuple[Path, Artifact]], list[Failure]]:
    """The files of one source."""
    if not split_parts:
        return list(_without_repeats(found)), []
    config = parse_settings(split_parts[0].settings, "the parts' configuration")
    built = found[0][1].source
    source = Snapshot(folder=cache.work, digest=built.digest, commit=built.commit, dirty=built.dirty)
    run = Run(config=config, source=source, origin=built, cache=cache, jobs=default_jobs(split=True))
    cells = _cells_of(split_parts)
    fused, failures = _fuse_again(run, cells, [artifact for _, artifact in found])
    # A part's wheel gives way to the one fused from all parts, also if that was refused.
    replaced = {(cell.platform, cell.name) for cell in cells if cell.cuda}
    kept = [(file, each) for file, each in found if (each.platform, each.cells[0]) not in replaced]
    return [*_without_repeats(kept), *((wheel.file, wheel.artifact) for wheel in fused)], failures


def _read(part: Path) -> Manifest:
    if not (part / FILE_NAME).is_file():
        raise InputError(f"{part} has no {FILE_NAME}. A part is the --out folder of `kernelship release`.")
    manifest = Manifest.read(part)
    for artifact in manifest.artifacts:
        if not artifact.is_intact(part):
            raise KernelshipError(
                f"{part / artifact.path} is missing, or is not the file that passed the gate."
            )
    return manifest


def _check_one_source_each(found: Sequence[tuple[Path, Artifact]]) -> None:
    if not found:
        raise InputError("the parts hold no artifact.")
    firsts: dict[str, tuple[Path, Artifact]] = {}
    for file, other in found:
        first_file, first = firsts.setdefault(other.project, (file, other))
        if other.source.digest != first.source.digest:
            commits = " and ".join(
                f"{a.source.commit or 'no commit'}{' (edited)' * a.source.dirty}" for a in (first, other)
            )
            raise InputError(f"{first_file} and {file} were built from different sources: {commits}.")


def _without_repeats(files: Iterable[tuple[Path, Artifact]]) -> Iterable[tuple[Path, Artifact]]:
    unique: dict[str, tuple[Path, Artifact]] = {}
    for file, artifact in files:
        other_file, other = unique.setdefault(artifact.path, (file, artifact))
        if other.sha256 != artifact.sha256:
            raise InputError(
                f"{other_file} and {file} have one name and different contents. Leave one part out."
            )
    return unique.values()


def _cells_of(split_parts: Sequence[PartCells]) -> dict[Cell, BuiltCell]:
    built: dict[Cell, BuiltCell] = {}
    for cell, result in (item for each in split_parts for item in each.cells.items()):
        if any(
            (cell.platform, cell.name) == (other.platform, other.name) and cell != other for other in built
        ):
            raise InputError(f"the parts built {cell.name} for different arch lists. Leave one part out.")
        built.setdefault(cell, result)
    return built


def _fuse_again(
    run: Run, built: Mapping[Cell, BuiltCell], tested: Sequence[Artifact]
) -> tuple[list[FinishedWheel], list[Failure]]:
    """Every part's kernels with all parts' bindings."""
    grids = {
        platform: make_plan(run.config, Selection(platform=platform, running_python=machine.RUNNING_PYTHON))
        for platform in {cell.platform for cell in built}
    }
    finished, failures = run.each(
        (_planned(cell, built, grids[cell.platform]) for cell in built if cell.cuda),
        lambda wheel: assemble(run, wheel, built, grids[wheel.cell.platform]),
        lambda wheel: f"{wheel.name} on {wheel.cell.platform}",
    )
    return [_with_tests(wheel, tested) for wheel in finished.values()], failures


def _planned(cell: Cell, built: Iterable[Cell], grid: Plan) -> PlannedWheel:
    bindings = tuple(other for other in grid.cells if other.is_binding and other in built)
    configured = next((wheel for wheel in grid.wheels if wheel.cell == cell), PlannedWheel(cell=cell))
    return replace(configured, bindings=bindings)


def _with_tests(wheel: FinishedWheel, tested: Sequence[Artifact]) -> FinishedWheel:
    """The results of the parts' wheels that held the same bindings, each marked with where it was got."""
    artifact, tests = wheel.artifact, {}
    wheels = (each for each in tested if each.kind == "wheel" and each.platform == artifact.platform)
    related = (each for each in wheels if set(each.cells[1:]) & set(artifact.cells))
    for part in sorted(related, key=lambda part: part.cells[0] == artifact.cells[0]):
        for test in part.tests:
            moved = test.status == "passed" and part.sha256 != artifact.sha256
            notes = [test.note, f"in a part's {part.version}, which held the same binding" * moved]
            tests[test.torch] = replace(test, note="; ".join(filter(None, notes)) or None)
    ordered = sorted(tests.values(), key=lambda test: TorchVersion.parse(test.torch or "0.0"))
    return replace(wheel, artifact=replace(artifact, tests=ordered or [LoadTest(status="not-run")]))
