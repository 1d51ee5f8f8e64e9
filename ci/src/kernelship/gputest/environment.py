"""A throwaway environment that holds the wheels to test, in front of another that holds torch."""

import os
import shutil
from collections.abc import Container, Iterable, Sequence
from importlib.metadata import Distribution
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.scripts import Script
from installer.sources import WheelFile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelship.system import process
from kernelship.toolchain.environments import VirtualEnvironment
from kernelship.toolchain.user_python import UserPython


def environment_with(
    wheels: Sequence[Path],
    requirements: Sequence[str],
    base: UserPython,
    environment: VirtualEnvironment,
    log: Path,
) -> None:
    """Make `environment`. The network is needed only for a requirement that `base` doesn't meet."""
    command = [str(base.executable), "-m", "venv", "--without-pip", str(environment.path)]
    process.run(command, failure="an environment could not be made", log=log, cwd=environment.path.parent)
    site, scripts = environment.site_packages, environment.python.parent
    folders = {
        "purelib": site,
        "platlib": site,
        "scripts": scripts,
        "headers": site,
        "data": environment.path,
    }
    schemes = {kind: str(folder) for kind, folder in folders.items()}
    for wheel in wheels:
        with WheelFile.open(wheel) as source:
            destination = SchemeDictionaryDestination(schemes, str(environment.python), "posix")
            installer.install(source, destination, {})
    own = {canonicalize_name(each.name): each for each in Distribution.discover(path=[str(site)])}
    others = {canonicalize_name(each.name): each for each in reversed(base.distributions())}
    others = {name: each for name, each in others.items() if name not in own}
    lines = [*(line for each in own.values() for line in each.requires or ()), *requirements]
    if unmet := [line for line in lines if not is_met(Requirement(line), base, own)]:
        _install_beside(others.values(), [*unmet, f"torch=={base.versions['torch']}"], environment, log)
    # Plain paths come after the environment's own, and start none of the import hooks of editable installs.
    (site / "base.pth").write_bytes(b"\n".join(map(os.fsencode, base.path)))
    # The scripts in `base`, such as pytest, would start its own Python, which doesn't see the wheel.
    for entry in (each for other in others.values() for each in other.entry_points):
        script = scripts / Path(entry.name).name
        if entry.group == "console_scripts" and entry.attr and not script.exists():
            launcher = Script(entry.name, entry.module, entry.attr, "console")
            script.write_bytes(launcher.generate(str(environment.python), "posix")[1])
            script.chmod(0o755)


def is_met(requirement: Requirement, base: UserPython, settled: Container[str] = ()) -> bool:
    """Whether nothing has to be downloaded for it."""
    name = canonicalize_name(requirement.name)
    if name == "torch" or name in settled:
        return True
    if requirement.marker and not requirement.marker.evaluate(base.markers):
        return True
    return name in base.versions and requirement.specifier.contains(base.versions[name], True)


def _install_beside(
    present: Iterable[Distribution], requirements: Sequence[str], environment: VirtualEnvironment, log: Path
) -> None:
    """uv looks in one folder only. While it runs, that has the metadata of what is `present` elsewhere."""
    stand_ins = []
    for each in present:
        name = canonicalize_name(each.name).replace("-", "_")
        stand_ins.append(folder := environment.site_packages / f"{name}-{each.version}.dist-info")
        folder.mkdir()
        metadata = each.read_text("METADATA") or each.read_text("PKG-INFO") or ""
        (folder / "METADATA").write_text(metadata, encoding="utf-8")
        (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n{folder.name}/RECORD,,\n")
    environment.install(requirements, log)
    for folder in stand_ins:
        if not (folder / "WHEEL").exists():
            shutil.rmtree(folder, ignore_errors=True)
