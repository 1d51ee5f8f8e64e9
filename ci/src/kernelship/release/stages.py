"""A release from end to end: build, repair, fuse, verify, load-test, index."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from kernelship.builders.cell import BuiltCell, build_cell, check_builders
from kernelship.builders.newer_nvcc import with_newer_nvcc
from kernelship.builders.run import Failure, Run, report_failure
from kernelship.catalog.manifest import Artifact, LoadTest, Manifest
from kernelship.grid.cells import Cell, PlannedWheel
from kernelship.grid.conda import NO_WHEELS, PlannedPackage
from kernelship.grid.jobs import batches, installed_torch
from kernelship.grid.plan import Plan
from kernelship.index.dist import update_dist
from kernelship.loadtest.wheels import load_test
from kernelship.release.assemble import assemble
from kernelship.release.conda import make_packages
from kernelship.release.parts import PartCells, keep_part
from kernelship.release.published import check_publishable
from kernelship.release.siblings import Siblings
from kernelship.release.zipapp import make_zipapp
from kernelship.system.errors import KernelshipError
from kernelship.system.wording import printable
from kernelship.wheel.finished import FinishedWheel


@dataclass(frozen=True, kw_only=True)
class ReleaseResult:
    manifest: Manifest
    """All that the folder now holds."""
    made: list[str]
    """The paths of this run's artifacts."""
    failures: list[Failure]
    compiled: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PlannedRelease:
    """One project's share of a release, for one platform."""

    run: Run
    plan: Plan
    grid: Plan
    """All that is configured, of which `plan` may be a part."""
    conda: Sequence[PlannedPackage] = ()
    tagged: Version | None = None


@dataclass
class _Progress:
    """What has become of a `PlannedRelease` so far."""

    planned: PlannedRelease
    built: dict[Cell, BuiltCell] = field(default_factory=dict)
    assembled: list[FinishedWheel] = field(default_factory=list)
    """Those that passed the gate."""
    wheels: list[FinishedWheel] = field(default_factory=list)
    """Those of them that then didn't fail their load test, with its results."""
    failures: list[Failure] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The project's, which is the same for all its platforms."""
        return self.planned.run.name


def release(
    projects: Sequence[PlannedRelease], *, out: Path, test: bool, variants: bool = False
) -> ReleaseResult:
    """Build the projects into the index in `out`. One that fails doesn't stop the others."""
    everything = list(map(_start, projects))
    by_torch = defaultdict(list)
    for progress in everything:
        for batch in batches(progress.planned.plan):
            by_torch[installed_torch(batch.wheels[0])].append((progress, batch))
    # Each torch is installed once. All are built beside it before any is tested, as one may need another.
    for torch in sorted(by_torch):
        built = [(progress, _build(progress, batch, everything)) for progress, batch in by_torch[torch]]
        for progress, wheels in built:
            _test(progress, wheels, everything, test)
    manifest = _add_wheels(everything, out, variants)

    made = [wheel.artifact.path for progress in everything for wheel in progress.wheels]
    compiled: dict[str, list[str]] = {}
    for progress in everything:
        run, project = progress.planned.run, progress.planned
        cells = progress.built.items()
        compiled |= {run.titled(cell.name): list(each.compiled) for cell, each in cells if each.compiled}
        if project.conda:
            # After the wheels are in place, so that an interrupt during these long builds doesn't cost them.
            packages = make_packages(run, project.conda, test=test, tagged=project.tagged)
            manifest = update_dist(out, packages.files, packages.rejected)
            made += [package.path for _, package in packages.files]
            progress.failures += packages.failures
            compiled |= packages.compiled
    failures = [failure for progress in everything for failure in progress.failures]
    return ReleaseResult(manifest=manifest, made=made, failures=failures, compiled=compiled)


def _start(project: PlannedRelease) -> _Progress:
    try:
        check_builders(project.run, project.plan)
        cudas = with_newer_nvcc(project.run, project.plan)
    except KernelshipError as error:
        if not project.run.config.is_listed:
            raise
        nothing = replace(project, plan=NO_WHEELS, conda=())
        return _Progress(nothing, failures=[report_failure(printable(project.run.name), error)])
    plan, grid = project.plan.without_ptx(cudas), project.grid.without_ptx(cudas)
    return _Progress(replace(project, plan=plan, grid=grid))


def _build(progress: _Progress, batch: Plan, everything: Sequence[_Progress]) -> list[FinishedWheel]:
    run, built = progress.planned.run, progress.built

    def finish(planned: PlannedWheel) -> FinishedWheel:
        wheel = assemble(run, planned, built, progress.planned.grid)
        check_publishable(run, wheel.artifact)
        _check_has_one_source(wheel.artifact, everything)
        return wheel

    # Only a build shows that a wheel is abi3, where the project makes that depend on torch's version.
    served = {wheel.planned.cell.label for wheel in progress.wheels if not wheel.artifact.python}
    batch = replace(batch, wheels=tuple(wheel for wheel in batch.wheels if wheel.cell.label not in served))
    cells, unbuilt = run.each(batch.cells, lambda cell: build_cell(run, cell), lambda cell: cell.name)
    built.update(cells)
    buildable = (wheel for wheel in batch.wheels if wheel.cell in built)
    finished, refusals = run.each(buildable, finish, lambda wheel: wheel.name)
    progress.assembled += finished.values()
    progress.failures += unbuilt + refusals
    return list(finished.values())


def _check_has_one_source(wheel: Artifact, everything: Sequence[_Progress]) -> None:
    for other in everything:
        for rival in (each.artifact for each in other.assembled):
            if rival.project == wheel.project and rival.source != wheel.source:
                advice = (
                    "Choose between them with `subdirectory`"
                    if rival.source.digest == wheel.source.digest
                    else "Put them in two lists, and publish one release after the other"
                )
                raise KernelshipError(
                    f"its wheel is named {wheel.name}, as that of {other.name} is, "
                    f"and a release has room for one. {advice}."
                )


def _test(
    progress: _Progress, wheels: Sequence[FinishedWheel], everything: Sequence[_Progress], test: bool
) -> None:
    run = progress.planned.run
    results: dict[str, list[LoadTest]] = {}
    failures: list[Failure] = []
    if test and wheels:
        try:
            run = _with_siblings(run, wheels[0], everything)
        except KernelshipError as error:
            failures = [report_failure(run.titled(wheel.planned.name), error) for wheel in wheels]
        else:
            results, failures = load_test(run, wheels, progress.planned.plan.test_under)
    skipped = [LoadTest(status="not-run", note="no torch to test under" if test else "--no-test")]
    progress.failures += failures
    progress.wheels += [
        replace(wheel, artifact=replace(wheel.artifact, tests=results.get(wheel.planned.name) or skipped))
        for wheel in wheels
        if all(failure.name != run.titled(wheel.planned.name) for failure in failures)
    ]


def _with_siblings(run: Run, wheel: FinishedWheel, everything: Sequence[_Progress]) -> Run:
    """A split project's wheel is tested under many torch versions, and gets none."""
    if not (python := wheel.planned.cell.is_whole and wheel.planned.cell.python):
        return run
    new = [(each.file, each.artifact) for progress in everything for each in progress.assembled]
    files = Siblings(new, run.config.published, run.cache).needed_by(wheel.file, wheel.artifact, python)
    requirements = (*run.config.test_requires, *map(str, files))
    return replace(run, config=replace(run.config, test_requires=requirements))


def _add_wheels(everything: Sequence[_Progress], out: Path, variants: bool) -> Manifest:
    wheels = [wheel for progress in everything for wheel in progress.wheels]
    passed = {wheel.artifact.sha256 for wheel in wheels}
    rejected = {wheel.artifact.sha256 for progress in everything for wheel in progress.assembled} - passed
    # A run that adds no wheel needs no network, even if an earlier one couldn't fetch the zipapp's libraries.
    new = passed - {each.sha256 for each in Manifest.read(out).artifacts}
    zipapp = make_zipapp(everything[0].planned.run.cache) if new else None
    manifest = update_dist(out, _without_repeats(wheels), rejected, zipapp=zipapp, variants=variants)
    for name in dict.fromkeys(each.name for each in everything):
        _keep_cells([each for each in everything if each.name == name], out)
    return manifest


def _without_repeats(wheels: Sequence[FinishedWheel]) -> list[tuple[Path, Artifact]]:
    """Each platform makes the same pure wheel. It is listed once, with the load tests of all."""
    files: dict[str, tuple[Path, Artifact]] = {}
    for wheel in wheels:
        file, first = files.setdefault(wheel.artifact.path, (wheel.file, wheel.artifact))
        more = [test for test in wheel.artifact.tests if test not in first.tests]
        files[first.path] = file, replace(first, tests=first.tests + more)
    return list(files.values())


def _keep_cells(platforms: Sequence[_Progress], out: Path) -> None:
    """Those of a split project, for `gather`."""
    run = platforms[0].planned.run
    built = {cell: result for each in platforms for cell, result in each.built.items()}
    fused = (wheel.planned for each in platforms for wheel in each.wheels if wheel.planned.bindings)
    if cells := {cell: built[cell] for wheel in fused for cell in wheel.cells}:
        made = PartCells(source=run.source.digest, settings=dict(run.config.written), cells=cells)
        keep_part(out, made, whole=all(set(each.planned.grid.cells) <= set(built) for each in platforms))
