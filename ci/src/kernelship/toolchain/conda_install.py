"""Solves and installs one conda prefix. A process of its own, so that an interrupt can end a download."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import InstallerError

from kernelship.system import mirrors

_ATTEMPTS = 3
# What an emulated machine offers.
_SYSTEMS = {"linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}, "win": {"__win": "10"}}


def _virtual_packages(subdir: str | None, driver: str | None) -> list[Any]:
    # The build machine's driver, if it has one, must not narrow the choice of toolkits.
    detected = (
        [] if subdir else [each for each in rattler.VirtualPackage.detect() if "Cuda" not in repr(each)]
    )
    stated = (_SYSTEMS[subdir.partition("-")[0]] if subdir else {}) | ({"__cuda": driver} if driver else {})
    return detected + [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in stated.items()
    ]


async def _install(request: dict[str, Any]) -> None:
    scratch, subdir = Path(request["scratch"]), request["subdir"]
    client = rattler.Client.from_config(rattler.Config.load_from_default_locations("pixi"))
    records = await rattler.solve(
        [*request["channels"], mirrors.conda_forge()],
        request["specs"],
        platforms=[subdir, "noarch"] if subdir else None,
        gateway=rattler.Gateway(cache_dir=Path(request["repodata"]), client=client),
        virtual_packages=_virtual_packages(subdir, request["driver"]),
    )
    if request["only"]:
        records = [record for record in records if record.name.normalized in request["only"]]
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            await rattler.install(
                records,
                request["prefix"],
                alternative_target_prefix=request["final_prefix"],
                cache_dir=scratch / "packages",
                platform=rattler.Platform(subdir) if subdir else None,
                client=client,
                show_progress=False,
            )
            break
        except InstallerError as error:
            if attempt == _ATTEMPTS:
                raise
            print(f"Trying again after: {error}", flush=True)
    packages = {record.name.normalized: f"{record.version} {record.build}" for record in records}
    Path(request["prefix"], "packages.json").write_text(json.dumps(packages, indent=1, sort_keys=True))


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_install(json.loads(sys.argv[1])))
    except Exception as error:
        print(error, flush=True)
        status = 1
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(status)
