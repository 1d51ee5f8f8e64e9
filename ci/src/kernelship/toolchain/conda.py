"""Prefixes from conda-forge, kept in the cache."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelship.facts import CudaVersion, Platform
from kernelship.facts.platforms import native_platform
from kernelship.system import process, terminal
from kernelship.system.cache import Cache, Kind


@dataclass(frozen=True)
class Prefix:
    path: Path

    @property
    def packages(self) -> dict[str, str]:
        """Version and build by name: what identifies this prefix in a cache key."""
        packages: dict[str, str] = json.loads((self.path / "packages.json").read_text())
        return packages

    def version(self, package: str) -> str:
        return self.packages[package].split()[0]


def conda_prefix(
    cache: Cache,
    name: str,
    specs: Sequence[str],
    *,
    adapt: Callable[[Path], None] | None = None,
    revision: int = 0,
    only: Sequence[str] = (),
    platform: Platform | None = None,
) -> Prefix:
    """Install `specs`. `adapt` edits the prefix before it is kept; raise `revision` when `adapt` changes.

    With `only`, those packages are installed without what they depend on. With `platform`, they are
    for that one and not for this machine.
    """
    # A prefix has its own path written into it, so a cache that has moved fetches it again.
    key = [list(specs), revision, platform or native_platform(), cache.root]

    def fill(folder: Path) -> None:
        with terminal.step(f"Fetching {name} from conda-forge"):
            install_prefix(
                cache,
                folder,
                specs,
                failure=f"{name} could not be fetched from conda-forge",
                log=cache.new_log(f"fetch-{name}"),
                only=only,
                platform=platform,
                moved_to=cache.path(Kind.TOOLCHAINS, name, key),
            )
            if adapt:
                adapt(folder)

    return Prefix(cache.entry(Kind.TOOLCHAINS, name, key, fill))


def install_prefix(
    cache: Cache,
    folder: Path,
    specs: Sequence[str],
    *,
    failure: str,
    log: Path,
    only: Sequence[str] = (),
    platform: Platform | None = None,
    moved_to: Path | None = None,
    channel: Path | None = None,
    driver: CudaVersion | None = None,
) -> None:
    """`channel` is a folder that comes before conda-forge. The solver knows of no driver but `driver`."""
    with cache.scratch() as scratch:
        request = {
            "specs": list(specs),
            "only": list(only),
            "subdir": platform and platform.conda_subdir,
            "channels": [channel.as_uri()] if channel else [],
            "driver": driver and str(driver),
            "prefix": str(folder),
            "final_prefix": str(moved_to or folder),
            "scratch": str(scratch),
            "repodata": str(cache.work / "repodata"),
        }
        command = [sys.executable, "-m", "kernelship.toolchain.conda_install", json.dumps(request)]
        process.run(command, failure=failure, log=log)
