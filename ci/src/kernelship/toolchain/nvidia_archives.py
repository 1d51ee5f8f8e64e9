"""nvcc for CUDA 11, from the archives that NVIDIA publishes of each part of its toolkit."""

import hashlib
import json
import re
import tarfile
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelship.facts import CudaVersion, toolkits
from kernelship.facts.platforms import native_platform
from kernelship.system import mirrors, process, terminal
from kernelship.system.addresses import Address
from kernelship.system.cache import Cache, Kind
from kernelship.system.errors import KernelshipError
from kernelship.system.wording import byte_size
from kernelship.toolchain.names import nvcc_name

if TYPE_CHECKING:
    import httpx2

_NEEDED = ("cuda_nvcc", "cuda_cudart")
# Thrust and CUB, nvToolsExt.h, and cuda_profiler_api.h, which was nvprof's up to 11.7.
_WANTED = (("cuda_cccl",), ("cuda_nvtx",), ("cuda_profiler_api", "cuda_nvprof"))
_RECORD = "archives.json"
_ADVICE = f"Name a mirror in {mirrors.CUDA_ARCHIVES}, or an installed toolkit in `cuda-home`."


@dataclass(frozen=True)
class ArchivedToolkit:
    home: Path
    cuda: CudaVersion
    nvcc_version: str
    archives: Mapping[str, str]
    """The SHA-256 of each."""


def archived_toolkit(cache: Cache, cuda: CudaVersion) -> ArchivedToolkit:
    """That CUDA's own, or else the next one of its major version that the archives have."""

    def fill(folder: Path) -> None:
        from kernelship.toolchain.torch_wheels import index_client

        address = mirrors.cuda_archives()
        with (
            terminal.step(f"Fetching nvcc for CUDA {cuda} from {address}") as report,
            closing(index_client(address.with_credentials)) as client,
            cache.scratch() as scratch,
        ):
            try:
                found, manifest = _manifest(client, address, cuda)
                version, archives = _archives(manifest)
                for path, sha256 in archives.items():
                    _download(client, address / path, sha256, scratch / "archive", report)
                    _unpack(scratch / "archive", path, folder)
            except KernelshipError as error:
                raise KernelshipError(f"nvcc can't be had: {str(error).rstrip('.')}. {_ADVICE}") from None
        # nvcc looks where NVIDIA's installer puts the libraries.
        if not (folder / "lib64").exists():
            (folder / "lib64").symlink_to("lib")
        (folder / _RECORD).write_text(json.dumps([str(found), version, archives]))

    home = cache.entry(Kind.TOOLCHAINS, nvcc_name(cuda), [_NEEDED, _WANTED, native_platform()], fill)
    found, version, archives = json.loads((home / _RECORD).read_text())
    return ArchivedToolkit(home, CudaVersion.parse(found), version, archives)


def _manifest(client: "httpx2.Client", address: Address, cuda: CudaVersion) -> tuple[CudaVersion, bytes]:
    from kernelship.toolchain.remote_file import retrying

    def read(file: Address) -> bytes | None:
        response = client.get(file.url, follow_redirects=True)
        return None if response.status_code == 404 else response.raise_for_status().content

    later = (row for row in toolkits().values() if row.archives and row.cuda >= cuda)
    names = {row.cuda: f"redistrib_{row.archives}.json" for row in later if row.cuda.major == cuda.major}
    for found, name in names.items():
        if (manifest := retrying(str(address / name), partial(read, address / name))) is not None:
            return found, manifest
    raise KernelshipError(f"{address} has no {' or '.join(names.values())}")


def _archives(manifest: bytes) -> tuple[str, dict[str, str]]:
    """nvcc's version, and the SHA-256 of each file to fetch, by its path."""
    processor, _, system = str(native_platform().cuda_target).partition("-")
    platform = f"{system}-{processor}"
    try:
        parts: dict[str, Any] = json.loads(manifest)
        wanted = (
            next((name for name in names if platform in parts.get(name, ())), None) for names in _WANTED
        )
        files = [parts[name][platform] for name in (*_NEEDED, *filter(None, wanted))]
        return parts["cuda_nvcc"]["version"], {
            file["relative_path"]: file["sha256"].lower() for file in files
        }
    except KeyError as error:
        raise KernelshipError(f"the list of archives has no {error}") from None
    except (ValueError, TypeError, AttributeError):
        raise KernelshipError("the list of archives is not in NVIDIA's format") from None


def _download(
    client: "httpx2.Client", file: Address, sha256: str, store: Path, report: Callable[[str], None]
) -> None:
    from kernelship.toolchain.remote_file import DownloadError, retrying

    def attempt() -> None:
        received = hashlib.sha256()
        with client.stream("GET", file.url, follow_redirects=True) as response, store.open("wb") as writer:
            for chunk in response.raise_for_status().iter_bytes(2**20):
                process.check_not_stopping()
                received.update(chunk)
                writer.write(chunk)
                report(f"{file.path.rpartition('/')[2]}, {byte_size(writer.tell())}")
        if received.hexdigest() != sha256:
            raise DownloadError("its SHA-256 is not the one that the list of archives gives")

    retrying(str(file), attempt)


def _unpack(archive: Path, name: str, home: Path) -> None:
    """Each holds one folder, whose contents together make up a toolkit."""

    def within_home(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        path, linked = (re.sub(r"^(\./)?[^/]*/?", "", each or "") for each in (member.name, member.linkname))
        linked = linked if member.islnk() else member.linkname
        return tarfile.data_filter(member.replace(name=path, linkname=linked), folder) if path else None

    if not hasattr(tarfile, "data_filter"):
        raise KernelshipError("unpacking it safely needs Python 3.11.4")
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(home, filter=within_home)
    except (tarfile.TarError, LZMAError, EOFError) as error:
        raise KernelshipError(f"{name} can't be unpacked: {str(error).splitlines()[0]}") from None
