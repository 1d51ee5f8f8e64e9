"""Gives a wheel's test the other projects of its index that it needs, which PyPI has only as source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelship.catalog.label import Label, write_label
from kernelship.catalog.manifest import Artifact
from kernelship.release.published import fetch_published, published_files
from kernelship.system.addresses import Address
from kernelship.system.cache import Cache
from kernelship.wheel.archive import read_metadata


@dataclass(frozen=True)
class Siblings:
    new: Sequence[tuple[Path, Artifact]]
    """The files of this release. They come before those of the `published` index."""
    published: Path | Address | None
    cache: Cache
    is_at_hand: Callable[[Requirement], bool] | None = None
    """What the machine has already isn't looked for in `published`, which may be out of reach."""

    def needed_by(self, file: Path, wheel: Artifact, python: str) -> list[Path]:
        """Those that the wheel or its `test-requires` names, and those that they name in turn."""
        found, waiting = {wheel.project: file}, [*_requirements(file), *map(Requirement, wheel.test_requires)]
        while waiting:
            needed = waiting.pop(0)
            name = canonicalize_name(needed.name)
            if name not in found and (sibling := self._find(needed, wheel, python)):
                found[name] = sibling
                waiting += _requirements(sibling)
        return list(found.values())[1:]

    def _find(self, needed: Requirement, wheel: Artifact, python: str) -> Path | None:
        for label in _labels_beside(wheel):
            for file, each in self._offered(needed):
                if (
                    (each.kind, each.label, each.yanked) == ("wheel", label, None)
                    and each.serves(wheel.platform, python)
                    and each.project == canonicalize_name(needed.name)
                    and each.version in needed.specifier
                ):
                    return file or fetch_published(self.published, each, self.cache)
        return None

    def _offered(self, needed: Requirement) -> Iterator[tuple[Path | None, Artifact]]:
        yield from self.new
        if not (self.is_at_hand and self.is_at_hand(needed)):
            for each in sorted(published_files(self.published), key=lambda each: each.release, reverse=True):
                yield None, each


def _labels_beside(wheel: Artifact) -> Iterable[str]:
    """Best first. A project that has no CUDA code is built for the CPU."""
    for_cpu = (write_label(None, torch, None) for torch in Label.parse(wheel.label).torch)
    return wheel.label, wheel.variant, *for_cpu, "cpu"


def _requirements(file: Path) -> Iterator[Requirement]:
    lines = BytesHeaderParser().parsebytes(read_metadata(file)).get_all("Requires-Dist", [])
    return (each for each in map(Requirement, lines) if "extra" not in str(each.marker))
