"""Divides a plan: between machines, whose parts `gather` joins, and by the torch to install."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from kernelship.catalog.requirements import python_order
from kernelship.facts import Platform
from kernelship.facts.platforms import platforms
from kernelship.grid.cells import PlannedWheel
from kernelship.grid.conda import NO_WHEELS, PlannedPackage
from kernelship.grid.plan import Plan

# GitHub runs at most 256 jobs from one matrix.
MAX_JOBS = 256


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    platform: Platform
    plan: Plan
    conda: tuple[PlannedPackage, ...] = ()

    @property
    def runner(self) -> str:
        """Code that links to torch is built on its own kind of machine, where no emulator slows it."""
        unbound = [*(wheel.unbound for wheel in self.plan.wheels), *(each.unbound for each in self.conda)]
        is_crossed = self.platform.system != "linux" or any(unbound)
        return (platforms()[0] if is_crossed else self.platform).runner


def divide(plans: Mapping[Platform, Plan], conda: Sequence[PlannedPackage] = ()) -> list[Job]:
    """A job for each CUDA, or each CUDA and torch, of each platform's plan. No cell is built needlessly."""
    jobs = []
    for platform, plan in plans.items():
        groups = _share_bindings(_groups(plan))
        count = min(len(groups), (MAX_JOBS - len(conda)) // len(plans))
        for number in range(count):
            wheels = tuple(wheel for group in groups[number::count] for wheel in group)
            name = f"{wheels[0].cell.label}-{platform}"
            jobs.append(Job(name=name, platform=platform, plan=replace(plan, wheels=wheels, left_out=())))
    # A job for each conda package, whose pytorch takes most of a runner's disk.
    for package in conda:
        platform = package.cell.platform
        jobs.append(
            Job(name=f"{package.name}-{platform}", platform=platform, plan=NO_WHEELS, conda=(package,))
        )
    return jobs


def platform_of_part(name: str) -> Platform | None:
    """The platform with which `divide` ends a job's name."""
    return next((each for each in platforms() if name.endswith(f"-{each}")), None)


def _groups(plan: Plan) -> list[list[PlannedWheel]]:
    """A wheel goes with its slim wheels and its other Pythons, which share its compiled device code."""

    def label(wheel: PlannedWheel) -> str:
        return replace(wheel.cell, slim=False).label

    return [list(group) for _, group in groupby(sorted(plan.wheels, key=label), key=label)]


def _share_bindings(groups: list[list[PlannedWheel]]) -> list[list[PlannedWheel]]:
    """Deal a split project's torch versions out among its CUDAs. Each gets one at least, to test with."""
    fused = [group for group in groups if group[0].bindings]
    shared = [group for group in groups if not group[0].bindings]
    for number, group in enumerate(fused):
        spans = group[0].torch_spans
        own = spans[number :: len(fused)] or spans[:1]
        bindings = tuple(cell for cell in group[0].bindings if cell.torch in own)
        shared.append([replace(wheel, bindings=bindings) for wheel in group])
    return shared


def batches(plan: Plan) -> list[Plan]:
    """The wheels that are built and tested under one installed torch, oldest Python first.

    A split project needs none to build, and is one batch.
    """
    groups = groupby(sorted(plan.wheels, key=installed_torch), key=installed_torch)
    return [replace(plan, wheels=tuple(wheels)) for _, wheels in groups]


def installed_torch(wheel: PlannedWheel) -> tuple[object, ...]:
    """Sorts together the wheels that need the same one."""
    cell = wheel.cell
    order = cell.torch, cell.cuda.number if cell.cuda else 0, python_order(cell.python)
    return order if cell.is_whole else ()
