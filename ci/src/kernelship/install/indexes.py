"""Finds and fetches the published wheel that fits a destination."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from kernelship.catalog.manifest import Artifact
from kernelship.compat import Support
from kernelship.doctor.case import Gpu
from kernelship.doctor.choose.wheel import Index
from kernelship.install.destination import Destination
from kernelship.system.addresses import Address, parse_location
from kernelship.system.cache import Cache
from kernelship.system.deadlines import with_deadline
from kernelship.system.errors import KernelshipError
from kernelship.toolchain.downloads import fetch_file


@dataclass(frozen=True)
class Published:
    """A site that `kernelship release` or `publish` has written."""

    index: Index
    location: Path | Address

    @classmethod
    def open(cls, text: str) -> Self:
        return cls(Index.fetch(text), parse_location(text, "--index"))

    def wheels(self, wanted: Callable[[Artifact], bool]) -> list[Artifact]:
        return [each for each in self.index.manifest.artifacts if each.kind == "wheel" and wanted(each)]

    def choose(self, wheels: Sequence[Artifact], destination: Destination) -> Artifact | None:
        """Among the wheels of one project, the one that runs on every GPU that a build would."""
        case, cell = destination.case, destination.cell
        if not case.gpus:
            capabilities = sorted({target.capability for target in cell.targets})
            case = replace(case, gpus=tuple(Gpu(name="", capabilities=(each,)) for each in capabilities))
        ours = [
            each for each in wheels if each.python in (None, cell.python) and each.platform == cell.platform
        ]
        narrowed = replace(self.index, manifest=replace(self.index.manifest, artifacts=tuple(ours)))
        wheel = narrowed.wheel(case, None, case.oldest_level, destination.torch) if ours else None
        if not wheel or wheel.support is Support.PARTLY:
            return None
        return next(each for each in ours if each.requirement == wheel.requirement and each.yanked is None)

    def download(self, wheel: Artifact, cache: Cache) -> Path:
        url = wheel.url or f"{self.index.url}/{wheel.path}"
        if isinstance(self.location, Address) and not wheel.url:
            # The index's own address is the one to show, and has lost its password.
            url = (replace(self.location, path=urlsplit(self.index.url).path) / wheel.path).with_credentials
        try:
            return with_deadline(lambda _: fetch_file(url, wheel.file_name, wheel.sha256, cache), wheel.size)
        except TimeoutError as error:
            raise KernelshipError(f"{wheel.file_name} could not be downloaded: {error}.") from None
