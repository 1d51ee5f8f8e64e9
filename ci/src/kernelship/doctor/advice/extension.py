"""What to do when an extension is at fault: install its published wheel, or rebuild it."""

from typing import TYPE_CHECKING

from kernelship.catalog.requirements import TORCH_COMPANIONS
from kernelship.compat import Support
from kernelship.doctor import judging
from kernelship.doctor.advice.context import FixContext
from kernelship.doctor.case import Cause, Extension, Finding, Fix, Torch
from kernelship.doctor.choose import rebuild
from kernelship.doctor.choose.driver import last_level
from kernelship.doctor.choose.torch import best_torch, install_command

if TYPE_CHECKING:
    from kernelship.doctor.choose.wheel import Wheel


def fix_for(context: FixContext, finding: Finding) -> Fix:
    extension, torch = finding.extension, context.next_torch
    package = extension.package if extension else None
    if package and package in TORCH_COMPANIONS and torch and torch.cuda and torch.version:
        command = install_command(torch, "--force-reinstall", package)
        if context.case.clues.conda:
            command = f'conda install -c conda-forge "{package}=*=cuda*"'
        return Fix.of(f"Install the {package} that was released with {torch}:", command)
    fix = replacement(context, extension)
    if finding.cause is Cause.CPU_ONLY:
        fix += Fix.of("Set FORCE_CUDA=1 as well, and CUDA_HOME to the toolkit.")
    if finding.cause is Cause.CXX11_ABI:
        fix = _twin_wheel(context).otherwise(fix)
    if finding.cause in (Cause.TORCH_ABI, Cause.CXX11_ABI):
        return fix.otherwise(_its_own_torch(context, extension))
    return fix


def replacement(context: FixContext, extension: Extension | None, *, same_driver: bool = False) -> Fix:
    return published(context, extension).otherwise(rebuilt(context, extension, same_driver=same_driver))


def published(context: FixContext, extension: Extension | None = None) -> Fix:
    """The index's wheel, with another torch if it has none for this one."""
    case, index, level = context.case, context.index, context.level
    package = extension.package if extension else None
    if not index or (package and not index.has(package)):
        return Fix()
    # Where torch can be read in several ways, one wheel must suit them all.
    wheels = {index.wheel(case, package, level, torch) for torch in context.kept_torches}
    if len(wheels) == 1 and (wheel := wheels.pop()):
        return _install("Install the published wheel that fits:", wheel)
    if (wheel := index.wheel(case, package, level)) and wheel.torch:
        reason = ", since there is none for the present torch" if context.kept_torches else ""
        return _install(
            f"Install {context.name(wheel.torch)}, and the published wheel for it{reason}:", wheel
        )
    if not case.torches and (wheel := index.wheel(case, package, level, Torch())):
        return _install("Install the published wheel. No published torch suits this machine:", wheel)
    return Fix()


def _install(text: str, wheel: "Wheel") -> Fix:
    fix = Fix.of(text, *([install_command(wheel.torch)] if wheel.torch else []), wheel.command)
    is_partial = wheel.support is Support.PARTLY
    return fix + Fix.of("Some of its kernels have no code for this machine.") if is_partial else fix


def rebuilt(context: FixContext, extension: Extension | None, *, same_driver: bool = False) -> Fix:
    case = context.case
    torch = None if extension and extension.uses_torch is False else context.next_torch
    found = rebuild.recipe(case, extension, torch, context.level)
    if not found and not same_driver:
        found = rebuild.recipe(case, extension, torch, last_level(case))
    if not found:
        return Fix()
    name = (extension.package or extension.name) if extension else "the extension"
    if case.clues.torchless or (extension and extension.uses_torch is False):
        fix = _without_torch(name, found)
    elif not found.targets and not (torch and torch.cuda):
        by_hand = Fix.of("Rebuild it on that machine, in its source folder:", *rebuild.commands(case, found))
        return context.build_with_kernelship().otherwise(by_hand)
    else:
        against = f" against {torch}" if torch and len(case.torches) == 1 else ""
        text = f"Rebuild {name}{against} with CUDA {found.cuda}. In its cleaned source folder:"
        fix = Fix.of(text, *rebuild.commands(case, found))
        if case.clues.arch_flags and found.targets:
            text = (
                "Flags in the project's own setup.py or Makefile override that variable. Add these to them:"
            )
            fix += Fix.of(text, rebuild.gencode_flags(found))
        elif not torch and found.targets:
            fix += Fix.of(f"For a CMake project, pass {rebuild.cmake_flag(found)} instead.")
        # It builds with torch's own CUDA, which must then be the one to use.
        if not torch or torch.cuda == found.cuda:
            fix = context.build_with_kernelship().otherwise(fix)
    modules = (module for choice in (extension.choices if extension else ()) for module in choice)
    if any(code.concatenated for module in modules for code in module.codes):
        fix += Fix.of("Take `--concat` out of its nvcc flags first.")
    return fix + context.driver_step(rebuild.rebuilt(found)) if context.level else fix


def _without_torch(name: str, found: rebuild.Recipe) -> Fix:
    if not found.targets:
        return Fix.of(f"Get a build of {name} for this GPU, or build it from source on that machine.")
    text = (
        f"Get a build of {name} for this GPU, or build it with CUDA {found.cuda}. "
        f"For CMake, pass {rebuild.cmake_flag(found)}. For nvcc, the flags are:"
    )
    return Fix.of(text, rebuild.gencode_flags(found))


def _twin_wheel(context: FixContext) -> Fix:
    abi = context.next_torch.cxx11_abi if context.next_torch else None
    name = "other" if abi is None else f"cxx11abi{str(abi).upper()}"
    return Fix.of(f"Install the {name} wheel of the same release, if the project has one for each C++ ABI.")


def _its_own_torch(context: FixContext, extension: Extension | None) -> Fix:
    case, built_for = context.case, extension.built_for if extension else None
    if not (extension and built_for and built_for.versions):
        return Fix.of("Install the torch that it was built for, which its release notes should name.")
    if not judging.runs_in(case, extension, context.level):
        return Fix()

    def suits(torch: Torch) -> bool:
        if not (torch.version and torch.cuda and built_for.serves(torch.version)):
            return False
        has_its_runtime = not extension.cuda or torch.cuda.major == extension.cuda.major
        return has_its_runtime and built_for.cxx11_abi in (None, torch.cxx11_abi)

    if not (torch := best_torch(case, context.level, suits)):
        return Fix()
    return context.install("Install the torch that it was built for,", torch, same_version=True)
