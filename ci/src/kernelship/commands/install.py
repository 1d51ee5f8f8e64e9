"""`kernelship install`: builds a repository's extensions for an environment, and installs them."""

import argparse
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kernelship.commands.compiler_arguments import add_compiler_arguments, check_jobs
from kernelship.commands.destination_arguments import add_destination_arguments, destination_of
from kernelship.facts.targets import torch_arch_list
from kernelship.install.compilers import download_notice
from kernelship.install.destination import Destination
from kernelship.system import machine, process, terminal
from kernelship.system.wording import byte_size, listed, printable

if TYPE_CHECKING:
    from kernelship.install.stages import Installed, InstallPlan, InstallResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a folder, a git URL, an sdist or a name on PyPI (default: .)",
    )
    add_destination_arguments(parser)
    add("--index", metavar="URL", help="a published release, whose wheel comes before a build if it fits")
    add("--config", type=Path, metavar="FILE", help="settings for the build, in place of the project's own")
    add("--jobs", type=int, metavar="N", help="compilers at once; default: MAX_JOBS, or by cores and memory")
    add_compiler_arguments(parser)
    add("--dry-run", action="store_true", help="say what would be built and downloaded, and stop")


def run(args: argparse.Namespace) -> int:
    check_jobs(args.jobs)
    jobs = args.jobs or machine.asked_jobs()
    destination = destination_of(args)

    from kernelship.install.stages import InstallResult, install, plan_install

    process.interrupt_on_termination()
    options = {"index": args.index, "config": args.config, "jobs": jobs, "fast_build": args.fast_build}
    with terminal.live_progress(), plan_install(args.sources or ["."], destination, **options) as plan:
        about, lines = _plan_json(plan), list(_plan_lines(plan))
        if not args.dry_run:
            terminal.say("\n".join(lines))
        result = InstallResult() if args.dry_run else install(plan)
        if not args.dry_run:
            lines = list(_result_lines(result, _pip(args, destination)))
        document = about | {"dry_run": args.dry_run} | _result_json(result)
    if args.json:
        terminal.print_json(document)
    else:
        print("\n".join(lines))
    return 0


def _row(label: str, text: str) -> str:
    return f"{label + ':' * bool(label):<13}{printable(text)}"


def _plan_lines(plan: "InstallPlan") -> Iterator[str]:
    destination, case, cell = plan.destination, plan.destination.case, plan.destination.cell
    python = destination.python
    yield _row(
        "Environment",
        f"{python.prefix} (Python {python.version}, torch {destination.environment.torch_version})",
    )
    gpus = [
        f"{count} x {name}" if count > 1 else name for name, count in Counter(map(str, case.gpus)).items()
    ]
    if gpus:
        yield _row("GPUs", ", ".join(gpus) + (f"; driver {case.driver}" if case.driver else ""))
    else:
        seen = "none found here" if case.live else "none named"
        yield _row(
            "GPUs", f"{seen}, so all that this torch supports. Name yours with --gpu for a quicker build."
        )
    yield _row("Targets", f"{torch_arch_list(cell.targets)}, with CUDA {cell.cuda}")
    for number, (source, _) in enumerate(plan.sources):
        wheel = source.wheel
        how = f" (published: {wheel.file_name}, {byte_size(wheel.size)})" if wheel else ""
        yield _row("" if number else "To install", source.name + how)
    yield from map(printable, destination.notes)
    if os.environ.get("TORCH_CUDA_ARCH_LIST"):
        yield "TORCH_CUDA_ARCH_LIST is not used. To build for other GPUs, name them with --gpu."
    if plan.downloads:
        yield download_notice(plan.downloads, plan.cache.root)


def _result_lines(result: "InstallResult", pip: str) -> Iterator[str]:
    for each in result.installed:
        yield from _installed_lines(each)
    for failure in result.skipped:
        yield f"Not installed: {failure.name}, a library without CUDA, whose build failed as shown above."
    if result.missing_requirements:
        yield from ("", "The project requires packages that you don't have. To add them and keep your torch:")
        yield printable(f"    {pip} install {shlex.join(result.pip_arguments)}")
    yield from map(printable, result.other_versions)
    if result.legacy_lines:
        places = defaultdict(list)
        for place, name in result.legacy_lines:
            places[name].append(place)
        yield from ("", "The project's Python code uses what your torch, NumPy or Python no longer has:")
        yield from (printable(f"    {name}: {listed(lines, limit=2)}") for name, lines in places.items())
        yield from (
            "To have those restored, start your program with:",
            "    kernelship run --legacy -- python ...",
        )
    if names := [each.installation.name for each in result.installed if each.checked]:
        yield from ("", printable(f"To undo this: {pip} uninstall {shlex.join(names)}"))


def _installed_lines(installed: "Installed") -> Iterator[str]:
    installation, checked = installed.installation, installed.checked
    title = printable(f"{installation.name} {installation.version.partition('+')[0]}")
    if not checked:
        yield f"{title} is already installed, and nothing has changed."
        return
    libraries = (re.sub(r"\.[^.]+\.so$", "", library.name) for library in installation.extension.libraries)
    yield printable(f"Installed {title} ({listed(libraries)}).")
    checks = ["it has code for every target"] if installation.extension.targets else []
    checks += [
        "Python loads it",
        *(f"the driver loads its kernels on the {gpu}" for gpu in checked.loaded_on),
    ]
    yield printable(f"  Checked: {'; '.join(checks)}.")
    yield from (printable(f"  Not checked: {text}.") for text in checked.not_checked)
    yield from (f"  Its own Python code fails in {text}." for text in checked.warnings)


def _pip(args: argparse.Namespace, destination: Destination) -> str:
    """As it must be typed for this environment. One that uv has made has no pip."""
    python = shlex.quote(str(destination.python.executable))
    if "pip" not in destination.python.versions:
        return f"VIRTUAL_ENV={shlex.quote(str(destination.python.prefix))} uv pip" if args.env else "uv pip"
    return f"{python} -m pip" if args.env else "pip"


def _plan_json(plan: "InstallPlan") -> dict[str, object]:
    destination, case = plan.destination, plan.destination.case
    return {
        "environment": str(destination.python.prefix),
        "python": destination.python.version,
        "torch": destination.environment.torch_version,
        "gpus": list(map(str, case.gpus)),
        "driver": str(case.driver) if case.driver else None,
        "cuda": str(destination.cell.cuda),
        "arch_list": torch_arch_list(destination.cell.targets),
        "sources": [
            {"name": source.name, "published": source.wheel and source.wheel.file_name}
            for source, _ in plan.sources
        ],
        "cache": str(plan.cache.root),
        "downloads": list(map(asdict, plan.downloads)),
    }


def _result_json(result: "InstallResult") -> dict[str, object]:
    def row(each: "Installed") -> dict[str, object]:
        installation, extension = each.installation, each.installation.extension
        files = installation.destination.python.site_packages / installation.payload / "files"
        return {
            "name": installation.name,
            "version": installation.version,
            "source": extension.source,
            "changed": each.checked is not None,
            "published": extension.published,
            "libraries": [str(files / library) for library in extension.libraries],
            "checks": asdict(each.checked) if each.checked else None,
        }

    return {
        "installed": list(map(row, result.installed)),
        "skipped": [{"name": failure.name, "message": failure.message} for failure in result.skipped],
        "missing_requirements": result.missing_requirements,
        "other_versions": result.other_versions,
        "legacy_lines": [{"place": place, "name": name} for place, name in result.legacy_lines],
    }
