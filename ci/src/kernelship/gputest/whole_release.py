"""Tests a release from end to end: finds its wheels, their sources and the GPUs, and runs each session."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelship.builders.run import Run
from kernelship.catalog.manifest import Manifest
from kernelship.gputest.bench import Bench, find_benches
from kernelship.gputest.stages import Outcome, Session
from kernelship.gputest.subjects import chosen_wheels, subject_of
from kernelship.gputest.without_gpu import load_all
from kernelship.install.destination import python_of
from kernelship.loadtest.loading import needs_source
from kernelship.project.config import OWN_FILE, Config
from kernelship.project.discovery import BUILD_FILES
from kernelship.project.project import Project
from kernelship.release.project_list import Failures, projects_of
from kernelship.release.siblings import Siblings
from kernelship.system import terminal
from kernelship.system.cache import Cache, default_root
from kernelship.system.wording import printable


@dataclass(frozen=True, kw_only=True)
class TestOptions:
    """The flags of `kernelship test`."""

    only: Sequence[str]
    env: Path | None
    command: Sequence[str] | None
    project: str | None
    config: Path | None
    no_gpu: bool
    timeout: float


def test_release(folder: Path, options: TestOptions) -> list[tuple[Bench | None, list[Outcome]]]:
    """The outcomes on each model of GPU."""
    wheels, benches = chosen_wheels(folder, options.only), [] if options.no_gpu else find_benches()
    commands = [wheel.test_command if options.command is None else options.command for wheel in wheels]
    source_is_named = bool(options.project or options.config)
    wants_source = any(map(needs_source, commands))
    config, projects = Config(), list[Project]()
    failures: Failures = {}
    if source_is_named or (wants_source and _is_in_project()):
        top = Project.open(options.project or ".", options.config)
        # A list's sources are fetched over the network, which a GPU node may not have.
        projects = projects_of(top, failures) if wants_source or not top.config.projects else []
        config = top.config if top.config.projects else projects[0].config
    is_list = bool(config.projects)
    with (
        Cache.open(default_root()) as cache,
        Run.start_all(projects, leave_out=[folder], failures=failures) as sources,
    ):
        for name, error in failures.items():
            terminal.say(f"The source of {printable(name)} can't be used: {error}", "yellow")
        subjects = [
            subject_of(folder, wheel, command, sources, source_is_named=source_is_named, is_list=is_list)
            for wheel, command in zip(wheels, commands, strict=True)
        ]
        if options.no_gpu:
            return [(None, list(load_all(subjects, cache, options.timeout)))]
        python = python_of(options.env)
        here = [(folder.absolute() / each.path, each) for each in Manifest.read(folder).artifacts]
        sessions = (
            Session(
                folder=folder,
                bench=bench,
                cache=cache,
                python=python,
                python_is_named=options.env is not None,
                siblings=Siblings(here, config.published, cache),
                torch_index=config.torch_index,
                seconds=options.timeout,
            )
            for bench in benches
        )
        return [(session.bench, list(session.test_all(subjects))) for session in sessions]


def _is_in_project() -> bool:
    """A home folder, where a job often starts, is not searched."""
    return any(Path(name).exists() for name in (*BUILD_FILES, OWN_FILE, ".git"))
