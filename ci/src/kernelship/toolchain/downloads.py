"""Fetches a file into the cache: by its address, or an sdist by its name on PyPI."""

import shutil
from pathlib import Path
from typing import cast

import httpx2
from packaging.requirements import Requirement
from unearth import PackageFinder, TargetPython
from unearth.fetchers import Fetcher

from kernelship.facts.versions import dotted
from kernelship.system import mirrors, terminal
from kernelship.system.cache import Cache, Kind
from kernelship.system.errors import InputError, KernelshipError
from kernelship.system.files import file_digest
from kernelship.system.wording import byte_size, printable, redact
from kernelship.toolchain.remote_file import RemoteFile, retrying
from kernelship.toolchain.torch_wheels import index_client


def fetch_sdist(requirement: Requirement, python: str | None, cache: Cache) -> tuple[Path, str]:
    """The newest that suits that Python, from the index in the user's pip or uv settings, and its address."""
    index, name = mirrors.package_index().rstrip("/") + "/", requirement.name
    target = TargetPython(py_ver=dotted(python)) if python else None
    with index_client(index) as client:
        finder = PackageFinder(
            cast(Fetcher, client),
            index_urls=[index],
            target_python=target,
            ignore_compatibility=not python,
            no_binary=[":all:"],
        )
        if best := finder.find_best_match(requirement).best:
            sha256 = (best.link.hash_option or {}).get("sha256", [None])[0]
            url = best.link.url_without_fragment
            return _download(client, url, best.link.filename, sha256, cache), url
        # The finder takes a failed request for an empty page.
        page = retrying(index, lambda: client.get(f"{index}{name}/", follow_redirects=True))
    where = redact(index.rstrip("/"))
    if page.status_code == httpx2.codes.NOT_FOUND:
        raise InputError(f"{name} is not a folder or a file here, and {where} has no project of that name.")
    if page.is_error:
        raise KernelshipError(f"{where} answered {page.status_code} when it was asked for {name}.")
    for_python = f" for Python {python.rpartition('.')[0]}" if python else ""
    step = "Check the version, or give" if requirement.specifier else "Give"
    raise InputError(
        f"{where} has no source code of {requirement}{for_python}. "
        f"{step} the address of the project's git repository instead."
    )


def fetch_file(url: str, name: str, sha256: str | None, cache: Cache) -> Path:
    with index_client(url) as client:
        return _download(client, url, name, sha256, cache)


def _download(client: httpx2.Client, url: str, name: str, sha256: str | None, cache: Cache) -> Path:
    name = Path(name).name

    def fill(folder: Path) -> None:
        with (
            terminal.step(f"Downloading {printable(name)} to {cache.root}") as say,
            cache.scratch() as scratch,
        ):
            remote = RemoteFile(client, url, sha256, scratch / "parts", lambda size: say(byte_size(size)))
            with remote, (folder / name).open("wb") as file:
                shutil.copyfileobj(remote, file)
        if sha256 and file_digest(folder / name) != sha256:
            raise KernelshipError(
                f"{printable(name)} arrived with another SHA-256 than the one stated for it."
            )

    return cache.entry(Kind.DOWNLOADS, "file", [name, sha256 or url], fill) / name
