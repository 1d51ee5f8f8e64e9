"""The driver and the torch that every fix must suit, so that the fixes of one case agree."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from kernelship.catalog.requirements import OLDEST_TORCH
from kernelship.doctor import judging
from kernelship.doctor.case import Case, Extension, Fix, Torch
from kernelship.doctor.choose.driver import driver_name, last_driver_name, last_level, needed_level
from kernelship.doctor.choose.torch import best_torch, conda_command, install_command, python_caveat
from kernelship.facts import CudaVersion

if TYPE_CHECKING:
    from kernelship.doctor.choose.wheel import Index

_CUDA_11 = CudaVersion(11, 0)


@dataclass(frozen=True)
class FixContext:
    case: Case
    index: "Index | None"

    @property
    def level(self) -> CudaVersion | None:
        """The driver that a fix must run under: the oldest that it could be, once it has every GPU."""
        last, level = last_level(self.case), self.case.oldest_level
        return min(level, last) if level and last else level

    @cached_property
    def kept_torches(self) -> list[Torch]:
        """The readings of torch that can stay."""
        with_cuda = (torch for torch in self.case.torches if not torch.cpu_only)
        return [torch for torch in with_cuda if judging.runs_in(self.case, torch, self.level)]

    @cached_property
    def new_torch(self) -> Torch | None:
        """The one to install, under this driver if any runs there. A published wheel decides which."""
        wheel = self.index and self.index.wheel(self.case, None, self.level)
        if wheel and wheel.torch:
            return wheel.torch
        return best_torch(self.case, self.level) or best_torch(self.case, last_level(self.case))

    @cached_property
    def next_torch(self) -> Torch | None:
        """The one that will be there once its own fault, if any, is fixed."""
        if self.kept_torches or not self.case.torches:
            cudas = {self.case.clues.toolkit, *(each.cuda for each in self.case.extensions)}
            return min(self.kept_torches, key=lambda torch: torch.cuda not in cudas, default=None)
        current = self.case.torches[0]
        if not current.cpu_only and judging.runs(current, self.case.capabilities, last_level(self.case)):
            return current
        return self.new_torch

    @property
    def these_gpus(self) -> str:
        return "these GPUs" if len(self.case.gpus) > 1 else "this GPU"

    def name(self, torch: Torch) -> str:
        return f"{torch}{python_caveat(self.case, torch)}"

    def install(self, before: str, torch: Torch, after: str = "", *, same_version: bool = False) -> Fix:
        """A sentence that names a torch, and its command. pip must not replace what conda installed."""
        if not (self.case.clues.conda and (command := conda_command(torch, same_version=same_version))):
            # pip would take a build from source that has the same version for the one that is asked for.
            is_namesake = any(str(each) == str(torch) for each in self.case.torches)
            command = install_command(torch, *["--force-reinstall"] * is_namesake)
            return Fix.of(f"{before} {self.name(torch)}{after}:", command)
        text = f"{before} {self.name(torch)}{after}. Yours came from conda, so take conda's nearest build:"
        return Fix.of(text, command)

    def build_with_kernelship(self) -> Fix:
        """Empty where kernelship can't build: it needs Linux, and a torch that isn't too old."""
        case, torch = self.case, self.next_torch
        too_old = torch and (
            (torch.version or OLDEST_TORCH) < OLDEST_TORCH or (torch.cuda or _CUDA_11) < _CUDA_11
        )
        if too_old or case.host.os in ("windows", "macos") or case.is_jetson or case.clues.torchless:
            return Fix()
        what = "Let kernelship build it, with compilers that suit torch and with old code repaired."
        where = f" --env {shlex.quote(case.environment)}" if case.environment else ""
        if case.clues.run_time:
            return Fix.of(
                f"{what} Start your program with it:", f"kernelship run{where} -- python YOUR_SCRIPT.py"
            )
        return Fix.of(f"{what} In the project's folder, run:", f"kernelship install{where}")

    def driver_step(self, code: Torch | Extension) -> Fix:
        """What to add where a fix needs another driver too, or where none was stated."""
        needed, last = needed_level(self.case, [code]), last_level(self.case)
        if last and self.case.driver and self.case.driver.levels[0] > last:
            return Fix.of(f"It also needs {last_driver_name(self.case, last)}.")
        if not needed or (self.level and needed <= self.level):
            return Fix()
        return Fix.of(f"It {'also needs' if self.level else 'needs'} {driver_name(self.case, needed)}.")
