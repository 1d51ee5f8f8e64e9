"""Compiles a CUDA file by running nvcc's own steps: each on pruned input, and the targets side by side."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelship.compiler.fast.attempt import FAILURES, Attempt
from kernelship.compiler.fast.bodies import Pass, Trap
from kernelship.compiler.fast.declarations import UnprunableError
from kernelship.compiler.fast.operators import write_short_lists
from kernelship.system.cache import Kind
from kernelship.system.files import file_digest

# The step with this flag makes the name that all others give to anonymous namespaces.
_NAMES_THE_MODULE = "--gen_module_id_file"
# What the host's steps read of the device's: the packed code, the stubs that launch it, and that name.
_FOR_THE_HOST = (".fatbin.c", ".stub.c", ".module_id")
# How nvcc launches a kernel template, unless a stub specializes that.
_LAUNCHES_NOTHING = b"::cudaLaunchKernel(0, 0, 0, 0, 0, 0);"


class _Steps:
    """What `nvcc --dryrun` lists: variables to set, and then commands for the shell."""

    def __init__(self, listing: str) -> None:
        lines = [line[3:].strip() for line in listing.splitlines() if line.startswith("#$ ")]
        self.variables = dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))
        self._rest = [line for line in lines if not re.match(r"\w+=", line)]
        self.temporaries = [Path(line[3:].strip('"')) for line in self._take(r"rm ")]
        self.preprocess_host = self._take(r'.* -E .*\.cpp4\.ii"$')
        self.preprocess_devices = self._take(r'.* -E .*\.cpp1\.ii"$')
        self.translate_host = self._take(r'\S*\bcudafe\+\+"? ')
        self.compile_host = self._take(r'.* -c .*\.cudafe1\.cpp" ')
        self.compile_devices = [
            self._take(f".*{_NAMES_THE_MODULE}"),
            self._take(r'\S*\bcicc"? '),
            self._take(r'\S*\bptxas"? '),
            self._take(r'\S*\bfatbinary"? '),
        ]
        self.for_the_host = [file for file in self.temporaries if file.name.endswith(_FOR_THE_HOST)]
        if self._rest or not (len(self.preprocess_host) == 1 and self.compile_host and self.for_the_host):
            raise UnprunableError("this command has other steps than the usual ones")

    def _take(self, pattern: str) -> list[str]:
        taken = [step for step in self._rest if re.match(pattern, step)]
        self._rest = [step for step in self._rest if step not in taken]
        return taken


def compile_cuda(attempt: Attempt, line: Sequence[str], key: object) -> None:
    """`key` stands for all that the device code depends on, or is None if that isn't known."""
    try:
        steps = _Steps(os.fsdecode(attempt.run([*line, "--dryrun"])))
    except FAILURES as error:
        attempt.give_up(error)
        return
    attempt.variables |= steps.variables
    try:
        _Compilation(attempt, steps, key).run()
    finally:
        for file in steps.temporaries:
            file.unlink(missing_ok=True)


@dataclass
class _Compilation:
    attempt: Attempt
    steps: _Steps
    key: object
    _compiled: Pass | None = None

    def run(self) -> None:
        try:
            self._run(self.steps.preprocess_host)
        except FAILURES as error:
            self.attempt.give_up(error)
        else:
            self.attempt.finish(_output(self.steps.preprocess_host[0]), self.key, self._compile)

    def _run(self, commands: Iterable[str]) -> None:
        self.attempt.steps(["/bin/sh", "-c", command] for command in commands)

    def _compile(self) -> None:
        steps, is_short = self.steps, self.attempt.is_heavy and Trap.KERNEL not in self.attempt.sprung
        self._run(step for step in steps.translate_host if _NAMES_THE_MODULE in step)
        if self._compiled is not (purpose := Pass.BARE_DEVICE if is_short else Pass.DEVICE):
            self._share_devices(purpose)
            self._compiled = purpose
        self._run(step for step in steps.translate_host if _NAMES_THE_MODULE not in step)
        if is_short:
            _trap_missing_kernels(Path(shlex.split(steps.compile_host[0])[-3]))
        self._run(steps.compile_host)

    def _share_devices(self, purpose: Pass) -> None:
        """A file that binds with pybind11 has other host code for each Python, and the same device code."""
        settings, output, files = self.attempt.settings, self.attempt.output, self.steps.for_the_host

        def fill(folder: Path) -> None:
            self._compile_devices(purpose)
            for file in filter(Path.exists, files):
                shutil.copy(file, folder)

        if self.key is None:
            self._compile_devices(purpose)
            return
        # The stubs have the names of the module and of the output in them.
        module = [file_digest(file) for file in files if file.suffix == ".module_id" and file.exists()]
        key = [settings.identity, self.key, purpose.name, module, output.name]
        for file in settings.cache.entry(Kind.DEVICE_CODE, "stubs", key, fill).iterdir():
            shutil.copy(file, output.parent)

    def _compile_devices(self, purpose: Pass) -> None:
        attempt, commands = self.attempt, self.steps.preprocess_devices
        with attempt.settings.cache.scratch() as folder:
            if attempt.is_heavy:
                write_short_lists(attempt.whole, attempt.pruner.kept_files(attempt.whole, purpose), folder)
            self._run(each.replace(" -E ", f" -E -I{shlex.quote(str(folder))} ", 1) for each in commands)
        for command in commands:
            attempt.prune(_output(command), purpose)
        try:
            for stage in self.steps.compile_devices:
                self._run(stage)
        except subprocess.CalledProcessError:
            if purpose is not Pass.BARE_DEVICE:
                raise
            attempt.note_trap(purpose.name)
            self._compile_devices(Pass.SHORT_DEVICE)


def _trap_missing_kernels(host_code: Path) -> None:
    """The host's pass sees every instance of a kernel. One that the device's didn't would launch nothing."""
    text = host_code.read_bytes()
    if b"__wrapper__device_stub_" in text and _LAUNCHES_NOTHING not in text:
        raise UnprunableError("this nvcc writes its stubs in an unknown way")
    host_code.write_bytes(text.replace(_LAUNCHES_NOTHING, Trap.KERNEL.statement.encode()))


def _output(command: str) -> Path:
    return Path(shlex.split(command)[-1])
