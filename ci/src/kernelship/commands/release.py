"""`kernelship release`: builds the plan into an index, and says how to install from it."""

import argparse
import time
from dataclasses import replace
from functools import partial

from kernelship.commands.compiler_arguments import add_compiler_arguments, check_jobs
from kernelship.commands.grid_arguments import add_grid_arguments, asked_plans
from kernelship.commands.summary import show_outcome
from kernelship.facts.platforms import native_platform
from kernelship.grid.jobs import platform_of_part
from kernelship.release.planning import ProjectPlan, started
from kernelship.release.project_list import Failures
from kernelship.system import process, terminal
from kernelship.system.addresses import parse_folder
from kernelship.system.errors import InputError, unknown
from kernelship.system.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grid_arguments(parser)
    add = parser.add_argument
    add(
        "--out",
        type=partial(parse_folder, what="--out"),
        default="dist",
        metavar="FOLDER",
        help="default: dist",
    )
    add("--no-test", action="store_true", help="skip the load tests, and record that")
    add("--builder", choices=["native", "cibuildwheel"], default="native", help="default: native")
    add("--part", metavar="NAME", help="build one entry of the matrix in `plan --json`")
    add("--jobs", type=int, metavar="N", help="compilers at once; default: by cores and memory")
    add_compiler_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_jobs(args.jobs)
    native = native_platform()
    failures: Failures = {}
    plans = asked_plans(args, failures, platform_of_part(args.part or ""))
    if args.part is not None and plans:
        plans = _part(plans, args.part)
    left_out = dict.fromkeys(f"{item.what}: {item.reason}" for each in plans for item in each.plan.left_out)
    if not (plans := [each for each in plans if each.plan.wheels or each.packages]) and not failures:
        raise InputError(f"nothing can be built. Left out: {'; '.join(left_out)}.")
    elsewhere = any(each.platform != native for each in plans)

    from kernelship.builders.run import report_failure
    from kernelship.index.dist import check_usable
    from kernelship.release.stages import PlannedRelease, release

    check_usable(args.out)
    process.interrupt_on_termination()
    for item in left_out:
        terminal.say(f"Left out: {item}.", "yellow")
    began = time.monotonic()
    options = {
        "leave_out": [args.out],
        "builder": args.builder,
        "jobs": args.jobs,
        "fast_build": args.fast_build,
    }
    with terminal.live_progress(), started(plans, failures, **options) as runs:
        failed = [report_failure(printable(name), error) for name, error in failures.items()]
        releases = [
            PlannedRelease(
                run=replace(its_run, platform=each.platform if elsewhere else ""),
                plan=each.plan,
                grid=each.grid,
                conda=each.packages,
                tagged=each.tagged(args.tag, its_run),
            )
            for each, its_run in runs
        ]
        outcome = release(releases, out=args.out, test=not args.no_test, variants=args.variants)
    outcome = replace(outcome, failures=failed + outcome.failures)
    return show_outcome(outcome, args.out, time.monotonic() - began, as_json=args.json)


def _part(plans: list[ProjectPlan], name: str) -> list[ProjectPlan]:
    """A part builds its cells of every project."""
    jobs = [(each, job) for each in plans for job in each.jobs]
    part = [replace(each, plan=job.plan, packages=list(job.conda)) for each, job in jobs if job.name == name]
    if not part:
        raise unknown("part", name, dict.fromkeys(job.name for _, job in jobs))
    return part
