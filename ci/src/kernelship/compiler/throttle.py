"""What ccache puts before the host compiler on a miss: waits for a free core, and notes the file."""

import os
import subprocess
from pathlib import Path

from kernelship.compiler.command import Command
from kernelship.compiler.journal import note
from kernelship.system.locks import slot


def main(slots: str, jobs: str, journal: str, *line: str) -> int:
    if "-c" not in line or "KERNELSHIP_HOLDS_SLOT" in os.environ:
        os.execv(line[0], line)
    with slot(Path(slots), int(jobs)):
        status = subprocess.run(line, check=False).returncode
    for source in Command(arguments=list(line)).sources:
        note(journal, f"compiled {Path(source).name} host")
    return status
