"""An installation from end to end: find, build, gate, stage, try, commit."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from kernelship.builders.run import Failure, Run
from kernelship.install import site_packages
from kernelship.install.checks import Checked, check
from kernelship.install.compilers import Download, missing_downloads
from kernelship.install.destination import Destination
from kernelship.install.extension import BuiltExtension, Installation
from kernelship.install.indexes import Published
from kernelship.install.neighbours import fit
from kernelship.install.requirements import pip_arguments, unmet_requirements
from kernelship.install.run.legacy_lines import legacy_lines
from kernelship.install.site_packages import Receipt, Staged, info_folder, recorded_files
from kernelship.install.sources import InstallSource, find_sources
from kernelship.install.wheels import get_extensions, published_for
from kernelship.system import terminal
from kernelship.system.cache import Cache, default_root
from kernelship.system.wording import listed, printable


@dataclass(frozen=True, kw_only=True)
class InstallPlan:
    destination: Destination
    sources: Sequence[tuple[InstallSource, Run | None]]
    """Each with the run that can build it, unless it was only named in an index."""
    published: Published | None
    cache: Cache

    @property
    def downloads(self) -> list[Download]:
        builds = any(not source.wheel for source, _ in self.sources)
        return missing_downloads(self.destination, self.cache.root) if builds else []


@dataclass(frozen=True, kw_only=True)
class Installed:
    installation: Installation
    checked: Checked | None
    """None if this very build was there already."""


@dataclass(frozen=True, kw_only=True)
class InstallResult:
    installed: list[Installed] = field(default_factory=list)
    skipped: list[Failure] = field(default_factory=list)
    missing_requirements: list[str] = field(default_factory=list)
    pip_arguments: list[str] = field(default_factory=list)
    """What installs those."""
    other_versions: list[str] = field(default_factory=list)
    legacy_lines: list[tuple[str, str]] = field(default_factory=list)


@contextmanager
def plan_install(
    arguments: Sequence[str],
    destination: Destination,
    *,
    index: str | None,
    config: Path | None,
    jobs: int | None,
    fast_build: bool = True,
) -> Iterator[InstallPlan]:
    """Runs none of the projects' code, and changes nothing but the cache."""
    site_packages.check_writable(destination.python)
    published = None if index is None else Published.open(index)
    with ExitStack() as stack:
        cache = stack.enter_context(Cache.open(default_root()))
        sources = find_sources(arguments, config, destination, published, cache)
        projects = [source.project for source in sources if source.project]
        started = Run.start_all(
            projects, leave_out=[destination.python.prefix], jobs=jobs, fast_build=fast_build
        )
        runs = iter(stack.enter_context(started))
        planned = []
        for source in sources:
            run = next(runs) if source.project else None
            wheel = published_for(source, run, published, destination) if run and published else source.wheel
            planned.append((replace(source, wheel=wheel), run))
        yield InstallPlan(destination=destination, sources=planned, published=published, cache=cache)


def install(plan: InstallPlan) -> InstallResult:
    """Installs all of the extensions, or if it raises, none."""
    destination, python = plan.destination, plan.destination.python
    extensions, skipped = get_extensions(plan.sources, destination, plan.published, plan.cache)
    installed = install_extensions(extensions, destination, plan.cache)
    missing, others = unmet_requirements(extensions, python)
    copies = dict.fromkeys(run.source.folder for _, run in plan.sources if run)
    versions = {name: python.versions[name] for name in ("numpy",) if name in python.versions}
    versions["torch"] = destination.environment.torch_version
    return InstallResult(
        installed=installed,
        skipped=skipped,
        missing_requirements=missing,
        pip_arguments=pip_arguments(missing, python.versions.get("torch", destination.torch.release)),
        other_versions=others,
        legacy_lines=[line for copy in copies for line in legacy_lines(copy, versions)],
    )


def install_extensions(
    extensions: Sequence[BuiltExtension], destination: Destination, cache: Cache
) -> list[Installed]:
    python, installed = destination.python, []
    with site_packages.changing(python, cache):
        staged, planned, foreign = list[Staged](), list[Distribution](), dict[Path, Distribution]()
        for number, extension in enumerate(extensions):
            found = fit(extension, python, planned)
            foreign |= {info_folder(each): each for each in found.replaced if not Receipt.of(each)}
            installation = Installation(
                extension=extension, destination=destination, name=found.name, shadows=found.shadows
            )
            if installation.is_there:
                installed.append(Installed(installation=installation, checked=None))
                continue
            for notice in found.notices:
                terminal.say(printable(notice), "yellow")
            replaceable = set[Path]().union(*map(recorded_files, found.replaced))
            files, taken = installation.stage(cache.work / f"staged-{number}", replaceable)
            if taken:
                terminal.say(
                    printable(f"Left out of {found.name}, as the environment has them: {listed(taken)}."),
                    "yellow",
                )
            with terminal.step(f"Trying {printable(found.name)}"):
                installed.append(
                    Installed(installation=installation, checked=check(extension, files, destination, cache))
                )
            staged.append(files)
            planned.append(PathDistribution(files.site / files.dist_info))
        site_packages.commit(python, staged)
        for folder, distribution in foreign.items():
            others = [each for each in python.distributions() if info_folder(each) != folder]
            site_packages.remove(python, distribution, others)
    return installed
