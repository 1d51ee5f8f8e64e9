"""`kernelship plan`: what a release would build."""

import argparse
from dataclasses import asdict, replace
from typing import Any

from kernelship.catalog.requirements import torch_requirement
from kernelship.commands.grid_arguments import add_grid_arguments, asked_plans
from kernelship.facts.targets import torch_arch_list
from kernelship.grid.cells import PlannedWheel
from kernelship.grid.conda import PlannedPackage
from kernelship.grid.left_out import impossible_platform
from kernelship.grid.plan import Plan
from kernelship.project.project import Project
from kernelship.release.planning import ProjectPlan, started
from kernelship.release.project_list import Failures
from kernelship.system import terminal
from kernelship.system.wording import counted, listed, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grid_arguments(parser)


def run(args: argparse.Namespace) -> int:
    failures: Failures = {}
    plans = asked_plans(args, failures)
    if not args.platform:
        plans = list(map(_with_impossible_platforms, plans))
    is_list = bool(failures) or plans[0].project.config.is_listed
    if args.tag is not None or any(each.project.config.published for each in plans):
        with terminal.live_progress(), started(plans, failures) as runs:
            plans = [each for each, _ in runs]
            for each, its_run in runs:
                each.tagged(args.tag, its_run)
    for name, error in failures.items():
        terminal.say(f"{printable(name)} failed: {error}", "bold red")
    jobs = list({job.name: job for each in plans for job in each.jobs}.values())
    if args.json:
        matrix = [{"part": job.name, "runner": job.runner} for job in jobs]
        # The wheels of the other parts are load-tested where they are built.
        crossed = (job.platform.runner for job in jobs if job.runner != job.platform.runner)
        loads = [{"runner": runner} for runner in dict.fromkeys(crossed)]
        failed = [{"name": name, "message": str(error)} for name, error in failures.items()]
        matrices = {"matrix": {"include": matrix}, "load_matrix": {"include": loads}}
        terminal.print_json(_json(plans) | matrices | {"listed": is_list, "failures": failed})
        return int(bool(failures))
    console = terminal.results()
    for each in plans:
        if not (each.plan.wheels or each.packages):
            continue
        if each.project.extension.path.name or _has_several_projects(plans):
            console.print(_heading(each.project), style="bold", soft_wrap=True)
        if args.platform:
            console.print(f"For {each.platform.description}:", style="bold")
        _show(each.plan, each.packages)
    if args.variants:
        console.print("The wheels are also written as variants, from which uv picks by GPU and driver.")
    if platforms := listed(dict.fromkeys(job.platform for job in jobs)):
        console.print(f"The release workflow builds {counted(len(jobs), 'part')}, for {platforms}.")
    for item in dict.fromkeys(item for each in plans for item in each.plan.left_out):
        console.print(f"Left out: {item.what}: {item.reason}.")
    return int(bool(failures))


def _with_impossible_platforms(each: ProjectPlan) -> ProjectPlan:
    """The release workflow has no part for these, although the configuration lists them."""
    config = each.project.config
    found = filter(None, (impossible_platform(platform, config) for platform in config.platforms))
    return replace(each, plan=replace(each.plan, left_out=(*each.plan.left_out, *found)))


def _has_several_projects(plans: list[ProjectPlan]) -> bool:
    return any(each.project is not plans[0].project or each.project.config.is_listed for each in plans)


def _json(plans: list[ProjectPlan]) -> dict[str, list[Any]]:
    """Where there are several projects, each row says whose it is."""
    document: dict[str, list[Any]] = {"cells": [], "wheels": [], "conda": [], "left_out": []}
    for each in plans:
        whose = {"project": each.project.name} if _has_several_projects(plans) else {}
        document["cells"] += [whose | cell.to_json() for cell in each.plan.cells]
        document["wheels"] += [whose | _wheel_json(wheel) for wheel in each.plan.wheels]
        document["conda"] += [whose | package.to_json() for package in each.packages]
        document["left_out"] += [whose | asdict(item) for item in each.plan.left_out]
    return document


def _heading(project: Project) -> str:
    systems = {"python": "its Python build", "make": "a Makefile", "cmake": "CMake", "cffi": "cffi"}
    return f"{printable(project.name)}, with {systems[project.extension.system]}:"


def _wheel_json(wheel: PlannedWheel) -> dict[str, Any]:
    return {
        "label": wheel.cell.label,
        "variant": wheel.cell.variant,
        "platform": wheel.cell.platform,
        "cells": [cell.name for cell in wheel.cells],
        "requires_torch": torch_requirement(wheel.torch_spans) if wheel.torch_spans else None,
    }


def _show(plan: Plan, packages: list[PlannedPackage]) -> None:
    console = terminal.results()
    table = terminal.table("Cell", "Builds", "For")
    for cell in plan.cells:
        archs = torch_arch_list(cell.targets).replace(";", " ")
        if cell.is_binding and cell.torch:
            torch = f"torch {cell.torch.version}{' and later' * cell.torch.and_later}"
            table.add_row(cell.name, "a binding", f"{torch}, {'new' if cell.cxx11_abi else 'old'} C++ ABI")
        else:
            table.add_row(
                cell.name, "kernels" if cell.cuda and not cell.torch else "a wheel", archs or "the CPU"
            )
    for package in packages:
        table.add_row(
            package.name, "a conda package", torch_arch_list(package.targets).replace(";", " ") or "the CPU"
        )
    console.print(table)
    summary = f"{counted(len(plan.cells) + len(packages), 'cell')}, {counted(len(plan.wheels), 'wheel')}"
    summary += f", {counted(len(packages), 'conda package')}." if packages else "."
    if fused := next((wheel for wheel in plan.wheels if wheel.bindings), None):
        summary += (
            f" Each CUDA wheel holds every binding, and requires {torch_requirement(fused.torch_spans)}."
        )
    elif unbound := next((wheel for wheel in plan.wheels if wheel.unbound), None):
        summary += f" The CUDA wheels have no binding, and require {torch_requirement(unbound.torch_spans)}."
    console.print(summary)
