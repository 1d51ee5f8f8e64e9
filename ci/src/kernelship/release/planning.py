"""What to build of each project on each platform, and what of that is not yet published."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from kernelship.facts import Platform
from kernelship.facts.platforms import planning_platform
from kernelship.grid.conda import NO_WHEELS, PlannedPackage, plan_packages, plan_wheels
from kernelship.grid.jobs import Job, divide
from kernelship.grid.plan import LeftOut, Plan, Selection, make_plan, whole_grid
from kernelship.project.project import Project
from kernelship.release.project_list import Failures
from kernelship.system import terminal
from kernelship.system.errors import InputError
from kernelship.system.wording import counted, printable
from kernelship.toolchain.conda_search import pytorch_builds

if TYPE_CHECKING:
    from kernelship.builders.run import Run


@dataclass(frozen=True, kw_only=True)
class ProjectPlan:
    project: Project
    platform: Platform
    plan: Plan
    packages: list[PlannedPackage]
    grid: Plan
    """All that is configured, of which the command line may have asked for a part."""
    jobs: list[Job]
    """Of the release workflow, for all its platforms."""

    def tagged(self, tag: str | None, run: "Run") -> Version | None:
        """Raises unless the tag is the project's version. That of a list may be anything, such as a date."""
        from kernelship.release.tag import check_tag

        # It needs a cell, even where only conda packages were asked for.
        wheels = self.plan if self.plan.wheels else self.grid
        if tag is None or self.project.config.is_listed or not wheels.wheels:
            return None
        return check_tag(tag, self.project, wheels, run)


def plan_projects(
    projects: Sequence[Project],
    selected: Selection,
    asked: Sequence[Platform],
    failures: Failures,
    *,
    conda: bool,
    only: Platform | None = None,
) -> list[ProjectPlan]:
    """A plan for each project, on each platform that was `asked` for or on `only`."""
    plans, platforms = list[ProjectPlan](), [only] if only else asked or [planning_platform()]
    for project in projects:
        # A recipe builds its whole repository.
        is_first = all(each.project.folder != project.folder for each in plans)
        with_conda = conda and (is_first or not project.has_recipe)
        try:
            found = _on_each_platform(project, selected, platforms, conda=with_conda)
            jobs = _jobs(project, selected, asked, conda=with_conda)
        except InputError as error:
            if project.config.is_listed:
                _pass_over(project, selected, error, failures, conda=with_conda)
                continue
            raise (InputError(f"{printable(project.name)}: {error}") if projects[1:] else error) from None
        plans += [replace(each, jobs=jobs) for each in found]
    if not (plans or failures):
        raise InputError("the flags leave out every project.")
    return plans


def _pass_over(
    project: Project, selected: Selection, error: InputError, failures: Failures, *, conda: bool
) -> None:
    """It is no fault of a listed project if the flags ask for something outside its own grid."""
    try:
        make_plan(project.config, whole_grid(selected))
        if conda:
            _packages(project, whole_grid(selected))
    except InputError:
        failures[project.name] = error
    else:
        terminal.say(f"Left out: {printable(project.name)}: {error}", "yellow")


@contextmanager
def started(
    plans: list[ProjectPlan], failures: Failures, **options: Any
) -> Iterator[list[tuple[ProjectPlan, "Run"]]]:
    """Each plan with its run, and without what is already published. `options` are those of a run."""
    from kernelship.builders.run import Run
    from kernelship.release.published import unpublished, warn_of_changed_settings

    def rest(each: ProjectPlan, run: Run) -> ProjectPlan:
        plan, packages = unpublished(run, each.plan, each.packages, each.grid)
        if count := len(each.plan.wheels) + len(each.packages) - len(plan.wheels) - len(packages):
            whose = f" of {printable(run.name)}" * bool(run.name)
            terminal.say(f"Already published, and not built again: {counted(count, 'file')}{whose}.")
        warn_of_changed_settings(run, plan)
        left = ((job, *unpublished(run, job.plan, job.conda, each.grid)) for job in each.jobs)
        jobs = [job for job, wheels, conda in left if wheels.wheels or conda]
        return replace(each, plan=plan, packages=packages, jobs=jobs)

    with Run.start_all([each.project for each in plans], failures=failures, **options) as runs:
        going = (each for each in plans if each.project.name not in failures)
        yield [(rest(each, run), run) for each, run in zip(going, runs, strict=True)]


def _packages(
    project: Project, selected: Selection, platforms: Sequence[Platform] = ()
) -> tuple[list[PlannedPackage], list[LeftOut]]:
    """For `platforms`, or else for all. A listed project keeps its wheels if conda-forge lacks its torch."""
    config = project.config
    if platforms and selected.platform not in platforms and not config.conda.cells:
        reason = f"for another platform than {selected.platform}, they need a recipe and its `cells`"
        return [], [LeftOut(what="the conda packages", reason=reason)]
    try:
        packages, left_out = plan_packages(project, selected, pytorch_builds)
    except InputError as error:
        if not config.is_listed or project.has_recipe or config.conda.cells:
            raise
        return [], [LeftOut(what=f"conda for {printable(project.name)}", reason=str(error).rstrip("."))]
    asked = [each for each in packages if not platforms or each.cell.platform in platforms]
    others = (each for each in packages if all(each.name != kept.name for kept in asked))
    return asked, left_out + [
        LeftOut(what=each.name, reason=f"it is for {each.cell.platform}") for each in others
    ]


def _on_each_platform(
    project: Project, selected: Selection, platforms: Sequence[Platform], *, conda: bool
) -> list[ProjectPlan]:
    """A platform for which nothing can be built is left out, unless that goes for all."""
    packages, left_out = _packages(project, selected, platforms) if conda else ([], [])
    found, errors = list[ProjectPlan](), []
    for platform in platforms:
        here = replace(selected, platform=platform)
        try:
            plan = plan_wheels(project.config, here, packages)
            grid = make_plan(project.config, whole_grid(here)) if project.config.is_grid else plan
        except InputError as error:
            errors.append(error)
            why = LeftOut(what=f"the wheels for {platform}", reason=str(error).rstrip("."))
            plan = grid = replace(NO_WHEELS, left_out=(why,))
        plan = replace(plan, left_out=(*plan.left_out, *(() if found else left_out)))
        own = [package for package in packages if package.cell.platform == platform]
        found.append(
            ProjectPlan(project=project, platform=platform, plan=plan, packages=own, grid=grid, jobs=[])
        )
    if len(errors) == len(platforms):
        raise errors[0]
    return found


def _jobs(project: Project, selected: Selection, platforms: Sequence[Platform], *, conda: bool) -> list[Job]:
    """For `platforms`, or else for those of the configuration."""
    packages = _packages(project, selected, platforms)[0] if conda else []
    plans, errors = {}, []
    for name in platforms or project.config.platforms or [Platform(selected.platform)]:
        try:
            plans[name] = plan_wheels(project.config, replace(selected, platform=name), packages)
        except InputError as error:
            # The command line may narrow one platform away, but the configuration must give it something.
            if not platforms:
                make_plan(project.config, whole_grid(replace(selected, platform=name)))
            errors.append(error)
    if not plans:
        raise errors[0]
    return divide(plans, packages)
