"""Builds a wheel in this Python's environment, with the calls that kernelship makes of a build backend.

python backend.py OUT SOURCE
"""

import os
import sys
from pathlib import Path

from kernelship.builders.backend import backend, may_require_more
from kernelship.toolchain.environments import VirtualEnvironment

if __name__ == "__main__":
    out, source = map(Path, sys.argv[1:])
    environment, log = VirtualEnvironment(Path(sys.prefix)), out / "build.log"
    ask = may_require_more(source)
    with backend(source, [], lambda _: environment, os.environ, log, explain=True, ask=ask) as project:
        project.build("wheel", out)
