"""The container engine that cibuildwheel is given, and the containers that a run must not leave behind."""

import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kernelship.builders.in_container import HOME
from kernelship.builders.run import Run
from kernelship.project.config import pyproject_in
from kernelship.system.errors import InputError
from kernelship.system.files import digest
from kernelship.system.locks import locked

_VOLUME = "kernelship-cache"
_ENGINE_SECONDS = 60


def project_settings(source: Path) -> dict[str, Any]:
    """Its [tool.cibuildwheel]."""
    settings: dict[str, Any] = pyproject_in(source).get("tool", {}).get("cibuildwheel", {})
    return settings


def engine_setting(run: Run) -> str:
    """The user's choice of engine, with a volume in which containers share toolchains and compiled code."""
    project = project_settings(run.build_root)
    own = project.get("linux", {}).get("container-engine") or project.get("container-engine")
    setting = os.environ.get("CIBW_CONTAINER_ENGINE") or own or "docker"
    if isinstance(setting, dict):
        fields = {key: value if isinstance(value, list) else [str(value)] for key, value in setting.items()}
        name = fields.pop("name", ["docker"])[0]
        setting = "; ".join([name, *(f"{key}: {shlex.join(value)}" for key, value in fields.items())])
    if not shutil.which(engine := _program(setting)):
        raise InputError(f"cibuildwheel needs {engine}, which is not on PATH. The native builder needs none.")
    key = "create-args" if "create-args" in setting else "create_args"
    return f"{setting}; {key}: '--volume={_VOLUME}:{HOME}/cache' '--label={_label(run)}'"


@contextmanager
def only_container(run: Run) -> Iterator[str]:
    """Yields the engine's setting.

    A container can't see a run's limit on compilers, so the runs that share a cache have one at a time.
    Any other with that cache's label was therefore left by a run that was killed.
    """
    setting = engine_setting(run)
    with locked(run.cache.root / "locks/container"):
        _remove_containers(_program(setting), _label(run))
        try:
            yield setting
        finally:
            if not os.environ.get("CIBW_DEBUG_KEEP_CONTAINER"):
                _remove_containers(_program(setting), _label(run))


def _program(setting: str) -> str:
    return setting.partition(";")[0].removeprefix("name:").strip()


def _label(run: Run) -> str:
    return f"kernelship={digest([socket.gethostname(), run.cache.root])[:16]}"


def _remove_containers(engine: str, label: str) -> None:
    """Not through `process.run`, which starts nothing once the run is interrupted."""

    def call(*arguments: str) -> list[str]:
        command = [engine, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=_ENGINE_SECONDS).stdout.split()

    # cibuildwheel has the better words for an engine that doesn't work.
    with suppress(subprocess.TimeoutExpired):
        if names := call("ps", "--all", "--quiet", f"--filter=label={label}"):
            call("rm", "--force", "--volumes", *names)
