"""What to build for: an environment, its torch, the GPUs and the driver, found as `doctor` finds them."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from kernelship.builders.user_environment import UserEnvironment
from kernelship.catalog.requirements import TorchSpan
from kernelship.doctor import judging
from kernelship.doctor.case import Case, Cause, Clues, Culprit, Finding, Remarks, Torch
from kernelship.doctor.choose.rebuild import Recipe, recipe
from kernelship.doctor.diagnosis import Verdict, diagnose
from kernelship.doctor.local import hardware
from kernelship.doctor.local.environment import (
    Environment,
    activated_prefix,
    active_environment,
    environment_at,
)
from kernelship.doctor.local.installed_torch import InstalledTorch
from kernelship.doctor.local.loader import Loader
from kernelship.facts import Platform, Target, toolkits
from kernelship.facts.platforms import native_platform
from kernelship.grid.arch_choice import choose_targets
from kernelship.grid.cells import Cell, TorchSource
from kernelship.project.axes import too_old_to_fetch
from kernelship.system.errors import InputError, KernelshipError
from kernelship.toolchain.user_python import UserPython


@dataclass(frozen=True, kw_only=True)
class Destination:
    environment: UserEnvironment
    case: Case
    """The GPUs that are built for, the driver and the torch. With `case.live`, they are this machine's."""
    cell: Cell
    """The toolkit and the targets."""
    notes: tuple[str, ...]
    """How the flags were read, and which GPUs were passed over."""

    @property
    def torch(self) -> Torch:
        return self.case.torches[0]

    @property
    def python(self) -> UserPython:
        return self.environment.python


def find_destination(prefix: Path | None, gpus: Sequence[str], driver: str | None) -> Destination:
    """Raises if nothing that is built there could run. Once a GPU or a driver is named, none is probed."""
    platform = native_platform()
    # `run` forks and then execs. After a cuInit in this process, the command's own would fail with error 304.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        probed = None if gpus or driver is not None else child.submit(_this_machine)
        python = python_of(prefix)
        files = Environment(python.prefix, python.path, python.version)
        installed = files.torch and InstalledTorch(files, files.torch)
        torch = installed and installed.build
        libraries = installed.needs(Loader(files.library_folders, live=True)) if installed else {}
        case, remarks = probed.result() if probed else _described(gpus, driver)
    case = replace(case, host=replace(case.host, python=python.version), environment=str(python.prefix))
    case = replace(case, clues=Clues(conda=files.has_condas_torch))
    if not (installed and torch):
        message = (
            f"{python.prefix} has no torch. Activate the environment that has it, or name it with --env."
        )
        missing = Finding(culprit=Culprit.TORCH, cause=Cause.TORCH_MISSING, message=message)
        raise InputError(_with_fix(case, missing))
    case = _where_torch_runs(replace(case, torches=(torch,)), remarks)
    if not torch.version:
        raise InputError(f"{installed.folder / 'version.py'} names no version, so this torch is damaged.")
    found = _recipe(case, platform)
    return Destination(
        environment=UserEnvironment(
            python=python,
            torch=installed.folder,
            torch_version=installed.version,
            cuda_libraries={name: file for name, file in libraries.items() if file},
        ),
        case=case,
        cell=Cell(
            platform=platform,
            cuda=found.cuda,
            targets=found.targets,
            torch=TorchSpan(torch.version),
            torch_source=TorchSource.USER,
            cxx11_abi=torch.cxx11_abi,
            python=python.version,
        ),
        notes=tuple(dict.fromkeys(remarks.notes)),
    )


def python_of(prefix: Path | None) -> UserPython:
    if prefix and prefix.is_file() and os.access(prefix, os.X_OK):
        return UserPython.ask(prefix.absolute())
    # An activated environment that has no torch must not be passed over for another that has.
    activated = activated_prefix()
    prefix = prefix or (Path(activated) if activated and Path(activated).is_dir() else None)
    found = environment_at(prefix) if prefix else active_environment()
    folders = (found.prefix, *found.prefix.parents[:3])
    names = (f"python{found.python}", "python3", "python")
    above = folders if found.prefix.name.endswith("-packages") else folders[:1]
    for executable in (folder / "bin" / name for folder in above for name in names):
        if executable.exists():
            return UserPython.ask(executable)
    raise InputError(f"{found.prefix} has no bin/python that exists. Name its interpreter with --env.")


def _described(gpus: Sequence[str], driver: str | None) -> tuple[Case, Remarks]:
    from kernelship.doctor.description import Description, read_description

    remarks = Remarks()
    case = read_description(Description(gpus=list(gpus), driver=driver), remarks)
    if remarks.questions:
        raise InputError(" ".join(remarks.questions))
    return replace(case, host=hardware.this_host()), remarks


def _this_machine() -> tuple[Case, Remarks]:
    host, remarks = hardware.this_host(), Remarks()
    found = hardware.probe(host, remarks)
    remarks.notes += [fault.message for fault in found.faults]
    gpus = tuple(gpu for gpu in found.gpus if gpu.capabilities)
    # A login node's driver says nothing of the nodes that have the GPUs.
    return Case(gpus=gpus, driver=found.driver if gpus else None, host=host, live=True), remarks


def _where_torch_runs(case: Case, remarks: Remarks) -> Case:
    """Without any GPU of this machine that torch can't use, such as an old one that drives the screen."""
    (torch,) = case.torches
    if torch.cpu_only:
        message = f"{torch} in {case.environment} was built without CUDA, so it can't load a CUDA extension."
        raise KernelshipError(
            _with_fix(case, Finding(culprit=Culprit.TORCH, cause=Cause.CPU_ONLY, message=message))
        )
    asked = Remarks()
    diagnosis = diagnose(case, asked)
    usable = tuple(gpu for gpu, verdict in diagnosis.by_gpu.items() if verdict is Verdict.RUNS)
    if diagnosis.findings and case.live and usable:
        remarks.notes += [f"{fault.message} Nothing is built for it." for fault in diagnosis.findings]
        return replace(case, gpus=usable)
    if diagnosis.findings:
        raise KernelshipError(_with_fix(case, diagnosis.findings[0]))
    if not judging.runs_in(case, torch, case.oldest_level):
        # A name such as "Titan" stands for several GPUs, and torch has code for only some.
        raise InputError(asked.questions[0])
    return case


def _with_fix(case: Case, finding: Finding) -> str:
    from kernelship.doctor.advice import advise

    (advised,), _ = advise(case, (finding,), None)
    steps = ("\n    ".join([text, *commands]) for text, commands in advised.fix.steps)
    return "\n".join([finding.message, *steps])


def _recipe(case: Case, platform: Platform) -> Recipe:
    (torch,) = case.torches
    assert torch.cuda
    major = torch.cuda.major
    fetchable = [cuda for cuda, row in toolkits().items() if row.compiler and cuda.major == major]
    if not fetchable:
        raise KernelshipError(
            f"nothing can be built for {torch}: {too_old_to_fetch(torch.cuda, torch.version)}."
        )
    found = recipe(case, None, torch, case.oldest_level, among=fetchable)
    if not found:
        gpus = " and ".join(dict.fromkeys(map(str, case.gpus)))
        raise KernelshipError(
            f"no compiler of CUDA {major}, which {torch} needs, makes code that runs on {gpus}."
        )
    if found.targets:
        return found
    if not torch.module:
        return Recipe(found.cuda, choose_targets("all", found.cuda, platform, ()))
    # As in a release, the newest has PTX too, for the GPUs that come later.
    plain = {Target(target.capability) for target in torch.module.targets}
    wanted = frozenset({*plain, replace(max(plain), ptx=True)})
    return Recipe(found.cuda, choose_targets(wanted, found.cuda, platform, ()))
