"""`kernelship init`: writes the configuration and the release workflow, and says what is left to do."""

import argparse
import os
import shlex
from pathlib import Path

from kernelship.init.settings import found_config, settings_change
from kernelship.init.workflow import (
    PLACEHOLDER,
    check_requirement,
    installed_from,
    pipeline_text,
    releases,
    workflow_changes,
)
from kernelship.project.project import project_folder
from kernelship.project.sdist import is_sdist
from kernelship.system import machine, terminal
from kernelship.system.errors import InputError
from kernelship.system.wording import printable

_SAID = {"created": "Wrote", "extended": "Added [tool.kernelship] to", "kept": "Left as it was:"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "project", nargs="?", type=Path, default=Path(), metavar="PROJECT", help="default: here"
    )
    parser.add_argument(
        "--kernelship",
        metavar="REQUIREMENT",
        help="a wheel's address or a git URL, for the workflow; default: where this kernelship came from",
    )


def run(args: argparse.Namespace) -> int:
    if is_sdist(args.project):
        raise InputError(f"{args.project} is an archive, which can't be written to. Unpack it first.")
    if args.kernelship is not None:
        check_requirement(args.kernelship)
    folder = project_folder(args.project).resolve()
    settings = settings_change(folder, found_config(folder), machine.RUNNING_PYTHON)
    caller, pipeline = workflow_changes(folder, args.kernelship or installed_from())
    changes = [settings, caller, pipeline]
    for change in changes:
        change.apply()

    to_do = []
    if caller.path.is_file() and PLACEHOLDER.encode() in caller.path.read_bytes():
        to_do.append(
            f"Before you push a tag, replace {PLACEHOLDER} in {_shown(caller.path)} with the address of "
            "kernelship's wheel, or its git URL. This copy came from no address that GitHub could use."
        )
    if caller.action == "kept" and not releases(caller.path, folder):
        to_do.append(
            f"{_shown(caller.path)} releases another project. To release this one too, copy its job "
            "and change `project`."
        )
    if (
        pipeline.action == "kept"
        and pipeline.path.is_file()
        and pipeline.path.read_bytes() != pipeline_text()
    ):
        to_do.append(
            f"{_shown(pipeline.path)} is not the one that this kernelship writes. To get that one, delete it "
            "and run `kernelship init` again."
        )
    if args.json:
        files = [{"path": str(change.path), "action": change.action} for change in changes]
        terminal.print_json({"files": files, "to_do": to_do})
        return 0
    console = terminal.results()
    for change in changes:
        console.print(f"{_SAID[change.action]} {_shown(change.path)}", soft_wrap=True)
    for line in to_do:
        console.print(line, style="yellow", soft_wrap=True)
    where = "" if folder == Path.cwd() else f" {printable(shlex.quote(str(args.project)))}"
    console.print(f"Next: kernelship plan{where}, and then kernelship release{where}", soft_wrap=True)
    return 0


def _shown(path: Path) -> str:
    return printable(os.path.relpath(path) if path.anchor == Path.cwd().anchor else str(path))
