"""The arguments that `plan` and `release` share."""

import argparse
from pathlib import Path

from kernelship.facts import Platform
from kernelship.facts.platforms import parse_platform, planning_platform, platforms
from kernelship.grid.plan import Selection
from kernelship.grid.selection import selected_cudas
from kernelship.project import axes
from kernelship.release.planning import ProjectPlan, plan_projects
from kernelship.release.project_list import Failures, load_projects
from kernelship.system import machine


def add_grid_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "project",
        nargs="?",
        default=".",
        metavar="PROJECT",
        help="a folder, an sdist, a git URL[@ref], or a .toml file that lists projects; default: here",
    )
    add("--config", type=Path, metavar="FILE", help="a kernelship.toml in place of the project's")
    narrow = parser.add_argument_group("narrowing the grid (each can be repeated)")
    for axis, example in (("cuda", "12.8, or cpu"), ("torch", "2.9, or 2.1.2+cu118"), ("python", "3.12")):
        narrow.add_argument(
            f"--{axis}", action="append", default=[], metavar="VERSION", help=f"such as {example}"
        )
    add(
        "--platform",
        action="append",
        default=[],
        metavar="NAME",
        help=f"{', '.join(platforms())}; can be repeated; default: this machine's",
    )
    add("--arch-list", metavar="LIST", help="GPU targets in place of the configured: '8.0;9.0+PTX'")
    add("--per-arch", action="store_true", help="also a slim wheel for each GPU architecture")
    add("--variants", action="store_true", help="also an index from which uv picks a wheel by GPU and driver")
    add("--conda", action="store_true", help="also conda packages, with the project's recipe or without")
    add("--tag", help="refuse to go on unless this git tag is the project's version")


def asked_plans(
    args: argparse.Namespace, failures: Failures, only: Platform | None = None
) -> list[ProjectPlan]:
    selected, asked = _selection(args), list(dict.fromkeys(map(parse_platform, args.platform)))
    projects = load_projects(args.project, args.config, failures)
    return plan_projects(projects, selected, asked, failures, conda=args.conda, only=only)


def _selection(args: argparse.Namespace) -> Selection:
    labels = axes.parse_labels(args.torch)
    return Selection(
        platform=planning_platform(),
        running_python=machine.RUNNING_PYTHON,
        cuda=selected_cudas(tuple(map(axes.parse_cuda, args.cuda)), labels),
        torch=tuple(map(axes.parse_torch, args.torch)),
        labels=labels,
        python=tuple(map(axes.parse_python, args.python)),
        arch_list=None if args.arch_list is None else axes.parse_archs(args.arch_list),
        per_arch=args.per_arch,
    )
