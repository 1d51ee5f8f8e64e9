"""The `nvcc` that a build sees. It holds the compiler to the cell's targets, and caches what it makes.

`-fatbin` is compiled a target at a time and then packed. That lets NVRTC answer it where the toolkit has no
nvcc, spreads one file over all cores, and lets cells with different arch lists share their work.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from kernelship.compiler.command import Command, with_stable_paths, without_arch_flags
from kernelship.compiler.fast.attempt import Attempt
from kernelship.compiler.fast.nvcc_steps import compile_cuda
from kernelship.compiler.flags import fixed_flags
from kernelship.compiler.inputs import possible_inputs, real_folder, uses_python
from kernelship.compiler.journal import note
from kernelship.compiler.outputs import check_complete
from kernelship.compiler.settings import Settings
from kernelship.facts import CudaVersion, Target, architectures
from kernelship.system.cache import Kind
from kernelship.system.files import digest, file_digest
from kernelship.system.locks import slot

_NVRTC_DRIVER = Path(__file__).with_name("nvrtc.py")
_SPECIFIC = re.compile(r"(?:sm|compute)_\d{2,3}[af]")


class Wrapper:
    def __init__(self, settings: Settings, command: Command) -> None:
        assert settings.cuda
        self.settings, self.cuda, self.cache, self.command = settings, settings.cuda, settings.cache, command
        self.targets = [Target.parse(name) for name in self.cuda.targets]
        if self.cuda.keep_suffixes:
            asked = [Target.parse(name) for name in command.asked_targets if _SPECIFIC.fullmatch(name)]
            self.targets = [target.as_specific_as(asked) for target in self.targets]
        self.gencodes = [target.gencode for target in self.targets]
        if command.arch_flags and not self.cuda.override:
            self.gencodes = command.arch_flags
            self.targets = sorted(map(Target.parse, command.asked_targets)) if command.makes_fatbin else []
        command.arguments = with_stable_paths(fixed_flags(command.arguments, settings, "nvcc"), settings)
        self.inputs = None
        if command.sources and not command.has_side_effects:
            self.inputs = possible_inputs(command.arguments, settings.fixed_folders, settings.aliases)
        self.contents = {
            path: (_stable_name(path, settings.scratch), file_digest(path)) for path in self.inputs or ()
        }

    def run(self) -> None:
        command = self.command
        self._report_override()
        if self.settings.torch and command.sources:
            self._note(f"answered {command.sources[0]}")
        single = len(command.sources) == 1
        if command.makes_fatbin and single:
            output = Path(command.output or Path(command.sources[0]).with_suffix(".fatbin").name)
            self._make_fatbin(output)
        elif not self.cuda.nvcc:
            raise SystemExit(
                f"nvcc: error: CUDA {self.cuda.version} is compiled with NVRTC here, which can only answer "
                "`-fatbin` for one file of device code. Host code in a .cu file needs CUDA 12 or later."
            )
        else:
            nvcc = [*self._nvcc(), *command.arguments, *self.gencodes]
            nvcc += [flag if "compress-mode" in flag else f"-Xfatbin={flag}" for flag in command.packer_flags]
            if not (command.makes_object and single):
                self._execute([*nvcc, "-o", command.output] if command.output else nvcc)
                return
            output = Path(command.output or Path(command.sources[0]).with_suffix(".o").name)
            self._cached("object", nvcc, output, partial(self._make_object, nvcc, output))
        self._write_depfile(output)

    def _make_object(self, nvcc: Sequence[str], output: Path) -> None:
        line = [*nvcc, *self._repeatable(), "-o", str(output)]
        as_written = partial(self._compile, "object", line, output)
        torch = self.settings.torch
        if not (torch and self.settings.fast and self.command.can_be_pruned):
            as_written()
            return
        key = None
        if self.inputs is not None:
            of_python = _within([self.settings.python_headers], self.inputs)
            of_project = set(self.inputs) - of_python - _within(torch.folders, self.inputs)
            unused = set() if uses_python(of_project, of_python) else of_python
            key = [self._stable(nvcc), [each for path, each in self.contents.items() if path not in unused]]
        compile_cuda(Attempt(self.settings, self._source, Kind.DEVICE_CODE, output, as_written), line, key)

    def _repeatable(self) -> Iterator[str]:
        """Otherwise an object has the name of a temporary file, and a hash of the build's random folder."""
        yield "--objdir-as-tempdir"
        if CudaVersion.parse(self.cuda.version) >= CudaVersion(11, 7):
            yield from (
                f"-X{tool}=--orig_src_path_name={digest(self._source)}" for tool in ("cudafe", "cicc")
            )

    def _make_fatbin(self, output: Path) -> None:
        def image(target: Target, folder: Path) -> str:
            file = folder / f"{target}.{'ptx' if target.ptx else 'cubin'}"
            arguments = self.command.without_mode
            if self.cuda.nvrtc:
                compiler = [sys.executable, "-I", "-S", str(_NVRTC_DRIVER), self.cuda.nvrtc, str(target)]
                line = [*compiler, str(file), *arguments]
            else:
                nvcc = self._nvcc(device_only=True)
                line = [*nvcc, f"-{file.suffix[1:]}", target.gencode, *arguments, "-o", str(file)]
            self._cached(str(target), arguments, file, partial(self._compile, str(target), line, file))
            kind = "ptx" if target.ptx else "elf"
            return f"--image3=kind={kind},sm={target.capability.number}{target.suffix},file={file.name}"

        with self.cache.scratch() as folder, ThreadPoolExecutor(self.settings.jobs) as pool:
            images = list(pool.map(lambda target: image(target, folder), self.targets))
            packer = [self.cuda.fatbinary, "-64", "--create=packed.fatbin", *self.command.packer_flags]
            subprocess.run([*packer, *images], cwd=folder, check=True)
            check_complete(folder / "packed.fatbin")
            shutil.copyfile(folder / "packed.fatbin", output)

    def _cached(self, what: str, arguments: Sequence[str], output: Path, make: Callable[[], None]) -> None:
        def fill(folder: Path) -> None:
            make()
            shutil.copyfile(output, folder / "output")

        if self.inputs is None:
            make()
            return
        key = [self.settings.identity, what, self._stable(arguments), list(self.contents.values())]
        entry = self.cache.entry(Kind.DEVICE_CODE, f"cuda-{self.cuda.version}", key, fill)
        shutil.copyfile(entry / "output", output)

    def _compile(self, what: str, line: Sequence[str], output: Path) -> None:
        self._execute(line)
        check_complete(output)
        self._note(f"compiled {self._source} {what}")

    @property
    def _source(self) -> str:
        return _stable_name(Path(self.command.sources[0]), self.settings.scratch)

    def _stable(self, words: Sequence[str]) -> list[str]:
        return [word.replace(self.settings.scratch, "") for word in words]

    def _nvcc(self, *, device_only: bool = False) -> list[str]:
        chosen = any(word.startswith(("-ccbin", "--compiler-bindir")) for word in self.command.arguments)
        cross, compiler = self.cuda.cross, f"{self.settings.scratch}/bin/g++"
        host = [] if chosen else ["-ccbin", cross["native_compiler"] if cross and device_only else compiler]
        host += ["-target-dir", cross["headers"]] if cross else []
        return [str(self.cuda.nvcc), *host, "-Wno-deprecated-gpu-targets"]

    def _execute(self, line: Sequence[str]) -> None:
        # nvcc runs the host compiler within this slot, which must not wait for another.
        environment = os.environ | {"CCACHE_DISABLE": "1", "KERNELSHIP_HOLDS_SLOT": "1"}
        with slot(self.cache.work, self.settings.jobs):
            subprocess.run(line, check=True, env=environment)

    def _report_override(self) -> None:
        asked, used = self.command.asked_targets, set(map(str, self.targets))
        differs = not (asked and asked <= used) if self.cuda.keep_suffixes else asked != used
        if self.command.arch_flags and differs and self.cuda.override:
            self._note(f"overrode {' '.join(self.command.arch_flags)}")

    def _note(self, line: str) -> None:
        note(self.settings.journal, line)

    def _write_depfile(self, output: Path) -> None:
        if self.command.wants_depfile:
            files = self.inputs or [Path(source) for source in self.command.sources]
            self.command.write_depfile(output, files)


def _within(folders: Sequence[str], files: Sequence[Path]) -> set[Path]:
    real = tuple(real_folder(folder) + os.sep for folder in folders)
    return {file for file in files if f"{real_folder(file.parent)}/".startswith(real)}


def _stable_name(path: Path, scratch: str) -> str:
    """From the project's root; outside it, as the command names it, since build folders are random."""
    real, source = f"{real_folder(path.parent)}/{path.name}", f"{scratch}/source/"
    return real.removeprefix(source) if real.startswith(source) else str(path).replace(scratch, "")


def _for_one_target(words: list[str], command: Command, settings: Settings) -> list[str]:
    """`-M`, `-E`, `-ptx` and their kin keep the project's targets, unless this nvcc would refuse one."""
    assert settings.cuda
    cuda = CudaVersion.parse(settings.cuda.version)
    known = {str(gpu.number) for gpu, row in architectures().items() if row.known_to(cuda)}
    asked = {name.partition("_")[2].rstrip("af") for name in command.asked_targets}
    if asked <= known or not settings.cuda.override:
        return words
    note(settings.journal, f"overrode {' '.join(command.arch_flags)}")
    return [*without_arch_flags(words), f"-arch={min(map(Target.parse, settings.cuda.targets))}"]


def main(settings_file: str, *arguments: str) -> int:
    settings = Settings.read(Path(settings_file))
    cuda = settings.cuda
    assert cuda
    before, after = (shlex.split(os.environ.pop(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
    words = [*before, *arguments, *after]
    try:
        command = Command.parse(words)
        if command.takes_targets:
            Wrapper(settings, command).run()
        elif cuda.nvcc:
            if settings.torch and command.sources:
                note(settings.journal, f"answered {command.sources[0]}")
            words = _for_one_target(words, command, settings)
            subprocess.run([cuda.nvcc, *fixed_flags(words, settings, "nvcc")], check=True)
        elif {"-V", "--version"} & set(words):
            print(f"Cuda compilation tools (NVRTC), release {cuda.version}, V{cuda.version}.0")
        else:
            raise SystemExit(
                f"nvcc: error: CUDA {cuda.version} is compiled with NVRTC, which only answers -fatbin."
            )
    except subprocess.CalledProcessError as error:
        return max(error.returncode, 1)
    except OSError as error:
        raise SystemExit(f"nvcc: error: {error}") from error
    return 0
