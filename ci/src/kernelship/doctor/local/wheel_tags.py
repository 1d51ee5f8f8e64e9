"""Whether a wheel is for the system that was described."""

from collections.abc import Iterator
from dataclasses import replace

from kernelship.doctor.case import Cause, Culprit, Finding, Host
from kernelship.doctor.messages import system_too_old
from kernelship.facts.manylinux import glibc_needed

_IN_TAGS = {"linux": "linux", "wsl": "linux", "windows": "win", "macos": "macosx"}


def tag_faults(file_name: str, host: Host) -> Iterator[Finding]:
    tags = file_name.removesuffix(".whl").rpartition("-")[2].split(".")
    # Where only the GPU shows that the machine is Arm, it runs Linux.
    name = host.os or ("linux" if host.arm else None)
    if file_name.count("-") < 4 or "any" in tags or not name:
        return

    def fits(tag: str) -> bool:
        is_arm = tag.endswith(("aarch64", "arm64"))
        return _IN_TAGS[name] in tag and host.arm in (None, is_arm)

    if not (fitting := list(filter(fits, tags))):
        system = name + {None: "", True: " on Arm", False: " on x86-64"}[host.arm]
        message = f"{file_name} is for {tags[0]}, so it can't be installed on {system}."
        yield Finding(culprit=Culprit.EXTENSION, cause=Cause.WRONG_PLATFORM, message=message)
    elif host.glibc and (needed := min(map(glibc_needed, fitting))) > host.glibc:
        fault = system_too_old(file_name, f"GLIBC_{'.'.join(map(str, needed))}", host)
        yield replace(fault, message=fault.message.replace("loaded", "installed"))
