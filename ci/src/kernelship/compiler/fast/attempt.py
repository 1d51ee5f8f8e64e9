"""Tries the short way, falls back on the file as written, and remembers which of them worked."""

import gc
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelship.compiler.fast.bodies import Pass, Trap
from kernelship.compiler.fast.declarations import UnprunableError
from kernelship.compiler.fast.pruning import Pruner
from kernelship.compiler.journal import note
from kernelship.compiler.outputs import check_complete
from kernelship.compiler.settings import Settings
from kernelship.system.cache import Kind
from kernelship.system.files import digest
from kernelship.system.locks import slot

FAILURES = (subprocess.CalledProcessError, UnprunableError)
# Any bytes pass through this encoding unchanged.
_BYTES = "latin-1"


class Attempt:
    """One file's way through the compiler's steps. What they print is shown only if all of them succeed."""

    def __init__(
        self, settings: Settings, source: str, kind: Kind, output: Path, as_written: Callable[[], None]
    ) -> None:
        assert settings.torch
        self.settings, self.output = settings, output
        self.variables = os.environ | {"CCACHE_DISABLE": "1", "KERNELSHIP_HOLDS_SLOT": "1"}
        # nvcc's front ends chase pointers through hundreds of megabytes, which huge pages speed up.
        self.variables.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
        self._source, self._kind, self._as_written = source, kind, as_written
        libraries = settings.torch.folders
        libraries += (folder for folder in settings.fixed_folders if Path(folder).name != "packages")
        self.pruner = Pruner(libraries, settings.python_headers)
        self.whole = ""
        """The text for the host, before it is pruned."""
        self.sprung: list[Trap] = []
        self._printed: list[bytes] = []
        # Pruning makes a million objects and no garbage.
        gc.disable()

    @property
    def is_heavy(self) -> bool:
        """Without this header, a file has too little of torch for pruning to pay."""
        return "/ATen/core/TensorBase.h" in self.whole

    def run(self, line: Sequence[str]) -> bytes:
        with slot(self.settings.cache.work, self.settings.jobs):
            return subprocess.run(line, env=self.variables, capture_output=True, check=True).stderr

    def steps(self, lines: Iterable[Sequence[str]]) -> None:
        """Run them side by side."""
        with ThreadPoolExecutor(self.settings.jobs) as pool:
            self._printed += pool.map(self.run, lines)

    def prune(self, file: Path, purpose: Pass, text: str | None = None) -> str:
        """Write what is left of `text` to the file, and return it. The default is the file's own."""
        with slot(self.settings.cache.work, self.settings.jobs):
            text = text or file.read_bytes().decode(_BYTES)
            if self.is_heavy:
                text = self.pruner.prune(text, purpose)
                file.write_bytes(text.encode(_BYTES))
            return text

    def finish(self, file: Path, key: object, compile_it: Callable[[], None]) -> None:
        """`file` is preprocessed for the host. `key` stands for all other input, or is None if unknown."""
        self.whole = file.read_bytes().decode(_BYTES)
        while True:
            purpose = Pass.HOST if Trap.BODY in self.sprung else Pass.SHORT_HOST
            try:
                text = self.prune(file, purpose, self.whole)
            except UnprunableError as error:
                self.give_up(error)
                return
            # With this directive, the assembler reads a file that no key covers.
            known = key is not None and ".incbin" not in text
            contents = [[trap.name for trap in self.sprung], digest(text.replace(self.settings.scratch, ""))]
            if not (trap := self._make([key, contents] if known else None, compile_it)):
                return
            if trap in self.sprung:
                self.give_up(UnprunableError(trap.value))
                return
            self.sprung.append(trap)

    def note_trap(self, name: str) -> None:
        note(self.settings.journal, f"trapped {self._source} {name}")

    def give_up(self, error: Exception) -> None:
        cause = next((line for line in _said(error).splitlines() if "error" in line), error)
        note(self.settings.journal, f"retried {self._source} {cause}")
        self._as_written()

    def _make(self, key: object, compile_it: Callable[[], None]) -> Trap | None:
        """Makes the output, unless a trap stops it. An empty cache entry stands for any other failure."""
        cache, is_made = self.settings.cache, False

        def fill(folder: Path) -> None:
            nonlocal is_made
            is_made = True
            try:
                compile_it()
            except FAILURES as error:
                if trap := _sprung_in(error):
                    self.note_trap(trap.name)
                    (folder / trap.name).touch()
                else:
                    self.give_up(error)
                return
            check_complete(self.output)
            shutil.copyfile(self.output, folder / "output")
            sys.stderr.buffer.write(b"".join(dict.fromkeys(self._printed)))
            what = "object" if self._kind is Kind.DEVICE_CODE else "host"
            note(self.settings.journal, f"compiled {self._source} {what}")

        with cache.scratch() as entry:
            if key is None:
                fill(entry)
            else:
                entry = cache.entry(self._kind, "pruned", [self.settings.identity, key], fill)
            trap = next((trap for trap in Trap if (entry / trap.name).exists()), None)
        if not (trap or is_made):
            if (entry / "output").exists():
                shutil.copyfile(entry / "output", self.output)
            else:
                self._as_written()
        return trap


def _sprung_in(error: Exception) -> Trap | None:
    """An assembler names it in quotes of its own, and a compiler only where it shows a line of source."""
    return next((trap for trap in Trap if re.search(f'(?<!"){trap.value}', _said(error))), None)


def _said(error: Exception) -> str:
    return error.stderr.decode(_BYTES) if isinstance(error, subprocess.CalledProcessError) else str(error)
