"""`kernelship test`: runs a release's wheels on this machine's GPUs, and records the results."""

import argparse
import shlex
from collections import Counter
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path

from kernelship.catalog.manifest import FILE_NAME, GpuTest
from kernelship.facts.platforms import native_platform
from kernelship.gputest.bench import Bench
from kernelship.gputest.stages import Outcome
from kernelship.gputest.whole_release import TestOptions, test_release
from kernelship.project.config import parse_command
from kernelship.system import process, terminal
from kernelship.system.addresses import parse_folder
from kernelship.system.errors import InputError
from kernelship.system.wording import counted, printable

_STYLES = {"passed": "green", "loaded": "yellow", "failed": "red", "not-run": "yellow", "skipped": "dim"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dist", type=partial(parse_folder, what="DIST"), metavar="DIST", help="the folder of a release")
    add("--only", action="append", default=[], metavar="TEXT", help="the wheels with this in their names")
    add("--env", type=Path, metavar="PREFIX", help="use this environment's torch, and download no other")
    add("--command", type=parse_command, help="run this in place of the project's test-command")
    add("--project", help="the source, for {project} and `torch-index`; default: here, if it is needed")
    add("--config", type=Path, metavar="FILE", help="as it was given to `release`")
    add(
        "--no-gpu", action="store_true", help="only install, import and run the test-command; also on Windows"
    )
    add("--timeout", type=float, default=1800, metavar="SECONDS", help="for each step; default: 1800")


def run(args: argparse.Namespace) -> int:
    if not 0 < args.timeout < 10**6:
        raise InputError(f"--timeout must be between 0 and a million seconds, and is {args.timeout:g}.")
    if args.no_gpu and args.env:
        raise InputError("--no-gpu installs torch in an environment of its own, so it takes no --env.")
    if not args.no_gpu:
        native_platform()
    process.interrupt_on_termination()
    options = TestOptions(**{each.name: getattr(args, each.name) for each in fields(TestOptions)})
    with terminal.live_progress():
        results = test_release(args.dist, options)

    counts = Counter[str](result.status for _, outcomes in results for _, result in outcomes)
    if args.json:
        rows = [_row(bench, outcome) for bench, outcomes in results for outcome in outcomes]
        terminal.print_json({"dist": str(args.dist.resolve()), "results": rows})
    else:
        for bench, outcomes in results:
            _show(bench, outcomes)
        summary = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])
        terminal.results().print(f"{args.dist / FILE_NAME}: {summary}.", style="bold", soft_wrap=True)
    if not (counts["passed"] or counts["loaded"] or counts["failed"]):
        terminal.say("kernelship: no wheel could be tested on this machine.", "yellow")
        return InputError.exit_status
    return 1 if counts["failed"] else 0


def _row(bench: Bench | None, outcome: Outcome) -> dict[str, object]:
    wheel, result = outcome
    machine = {"gpu": bench.gpu, "capability": str(bench.capability), "driver": bench.driver} if bench else {}
    return (
        {"file": wheel.file_name}
        | machine
        | (result.to_json() if isinstance(result, GpuTest) else asdict(result))
    )


def _show(bench: Bench | None, outcomes: list[Outcome]) -> None:
    console = terminal.results()
    if bench:
        heading = f"{bench.gpu} (sm_{bench.capability.number}), with driver {bench.driver}:"
        console.print(printable(heading), style="bold", soft_wrap=True)
    for wheel, result in sorted(outcomes, key=lambda outcome: list(_STYLES).index(outcome[1].status)):
        words = [result.note]
        if isinstance(result, GpuTest) and result.status != "failed":
            ran = f"ran {shlex.join(result.command)}" if result.command else "has no test-command to run them"
            words.insert(0, f"loaded {counted(result.modules, 'module')} and {ran}")
        under = f" under torch {result.torch}" if isinstance(result, GpuTest) else ""
        name = wheel.requirement + (f" for Python {wheel.python}" if wheel.python else "")
        line = f"{result.status:<7}  {name}{under}: {'; '.join(filter(None, words))}"
        console.print(printable(line), style=_STYLES[result.status], soft_wrap=True)
