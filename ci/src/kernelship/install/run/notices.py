"""Says what the compilers did otherwise than they were asked. ninja would hide whatever they printed."""

import os
import select
from pathlib import Path

from kernelship.builders.notices import notices, read_journal
from kernelship.grid.cells import Cell
from kernelship.system import terminal

_SECONDS_BETWEEN_READS = 1.0


def follow_in_background(journal: Path, cell: Cell) -> None:
    """Start a process that reports until this one, or whatever takes its place, has ended.

    It inherits the open cache's lock, which keeps `cache prune` away from the compilers meanwhile.
    """
    ended, running = os.pipe()
    os.set_inheritable(running, True)
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        # The command must not find a child that it didn't start, and Ctrl-C is for the command.
        if not os.fork():
            os.setsid()
            for descriptor in (0, 1, running):
                os.close(descriptor)
            _follow(journal, ended, cell)
    finally:
        os._exit(0)


def _follow(journal: Path, ended: int, cell: Cell) -> None:
    said, is_over = set[str](), False
    with journal.open(encoding="utf-8") as file:
        while not is_over:
            is_over = bool(select.select([ended], [], [], _SECONDS_BETWEEN_READS)[0])
            for notice in notices(cell, read_journal(text), Path.cwd()) if (text := file.read()) else ():
                if notice not in said:
                    said.add(notice)
                    terminal.say(f"kernelship: {notice}", "yellow")
