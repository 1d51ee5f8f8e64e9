"""Another machine, as flags and pasted reports describe it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from kernelship import compat
from kernelship.causes.cuda_errors import CudaError
from kernelship.doctor.case import Case, Clues, Extension, Finding, Host, Remarks, Torch
from kernelship.doctor.parsing.cuda import read_cuda
from kernelship.doctor.parsing.drivers import read_driver
from kernelship.doctor.parsing.gpus import names_an_amd_gpu, names_an_arm_gpu, read_gpus
from kernelship.doctor.parsing.hosts import read_host
from kernelship.doctor.parsing.torch import read_built_for, read_torch
from kernelship.doctor.torch_builds import builds_of
from kernelship.facts import CudaVersion, Target, architectures
from kernelship.system.errors import InputError


@dataclass(kw_only=True)
class Description:
    """Names and versions are still as they were typed."""

    gpus: list[str] = field(default_factory=list)
    driver: str | None = None
    system: str | None = None
    torch: str | None = None
    # Where a report shows them. Otherwise the tables are asked.
    torch_targets: frozenset[Target] | None = None
    extensions: list[Extension] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    errors: list[CudaError] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)
    clues: Clues = field(default_factory=Clues)

    def under(self, flags: "Description") -> "Description":
        """With what flags state in place of what a report does. They take no failure away."""
        return Description(
            gpus=flags.gpus or self.gpus,
            driver=flags.driver or self.driver,
            system=flags.system or self.system,
            torch=_fuller(flags.torch, self.torch),
            torch_targets=flags.torch_targets or (None if flags.torch else self.torch_targets),
            extensions=flags.extensions or self.extensions,
            faults=self.faults + flags.faults,
            errors=self.errors + flags.errors,
            complaints=self.complaints + flags.complaints,
            clues=self.clues.under(flags.clues),
        )


def _fuller(stated: str | None, reported: str | None) -> str | None:
    """`--torch 2.1` doesn't make a report's `2.1.0+cu118` any vaguer."""
    agrees = stated and reported and re.match(rf"{re.escape(stated)}(?!\d)", reported)
    return reported if agrees else stated or reported


def described_extension(
    name: str, targets: Iterable[Target], cuda: str | None, torch: str | None, remarks: Remarks
) -> Extension:
    built_for, labelled = read_built_for(torch, remarks) if torch else (None, None)
    cudas = read_cuda(cuda) if cuda else (labelled,) if labelled else ()
    module = compat.planned(targets, cudas[0] if len(cudas) == 1 else None)
    if len(cudas) > 1:
        # A major version fixes the driver for machine code, but not the one for PTX.
        module = replace(module, cuda=cudas[0])
        if any(target.ptx for target in module.targets):
            remarks.unchecked.append(
                f"the driver that the PTX of {name} needs (--cuda with its minor version)"
            )
    elif cudas:
        remarks.notes += _impossible_targets(module.targets, cudas[0])
    return Extension(
        name=name,
        choices=((module,),) if module.codes else (),
        cuda=cudas[0] if len(cudas) == 1 or (cudas and module.codes) else None,
        built_for=built_for,
        needs_cuda_torch=bool(module.codes or cudas),
    )


def read_description(description: Description, remarks: Remarks) -> Case:
    host = read_host(description.system) if description.system else Host()
    named = (gpu for text in description.gpus for gpu in read_gpus(text, remarks))
    case = Case(
        gpus=tuple(replace(gpu, index=index) for index, gpu in enumerate(named)),
        driver=read_driver(description.driver, host.numbering, remarks) if description.driver else None,
        host=host,
        extensions=tuple(description.extensions),
        faults=tuple(description.faults),
        errors=tuple(description.errors),
        complaints=tuple(description.complaints),
        clues=description.clues.under(Clues(rocm=any(map(names_an_amd_gpu, description.gpus)))),
    )
    if host.arm is None and (case.platform.is_arm or any(names_an_arm_gpu(gpu.name) for gpu in case.gpus)):
        case = replace(case, host=replace(host, arm=True))
    readings = read_torch(description.torch, remarks) if description.torch else []
    if case.is_jetson and "+cu" not in (description.torch or ""):
        # PyTorch's own wheels for Arm have a label. One without is NVIDIA's, which the tables lack.
        readings = [replace(torch, custom=not torch.cpu_only) for torch in readings]
    if targets := description.torch_targets:
        known = readings or ([] if description.torch else [Torch()])
        readings = [replace(torch, module=compat.planned(targets, torch.cuda)) for torch in known]
    return replace(case, torches=builds_of(readings, case.platform, remarks))


def check_system(text: str) -> None:
    if not read_host(text).os:
        raise InputError(
            f"{text!r} is not an operating system that doctor knows. Write linux, windows or wsl, "
            'or with the processor, "linux aarch64".'
        )


def _impossible_targets(targets: Iterable[Target], cuda: CudaVersion) -> list[str]:
    rows = {architectures().get(target.capability) for target in targets}
    unknown = sorted(row.capability for row in rows if row and not row.known_to(cuda))
    if not unknown:
        return []
    names = ", ".join(map(str, unknown))
    return [f"CUDA {cuda} can't compile for {names}, so check that version and the arch list."]
