"""The flags that `release`, `install` and `run` pass on to the compilers."""

import argparse

from kernelship.system.errors import InputError


def add_compiler_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-fast-build",
        action="store_false",
        dest="fast_build",
        help="compile every file whole, with all of torch's headers",
    )


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be 1 or more, and is {jobs}.")
