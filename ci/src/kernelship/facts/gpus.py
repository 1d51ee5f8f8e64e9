"""GPU models by name, and the systems that Jetsons get their driver from."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from kernelship.facts.tables import read_table
from kernelship.facts.targets import Capability
from kernelship.facts.versions import CudaVersion, dotted


class Model(NamedTuple):
    name: str
    capability: Capability

    @property
    def arm_only(self) -> bool:
        """By its name, where its capability doesn't tell."""
        return self.name in read_table("gpus")["arm-only"]


class JetPack(NamedTuple):
    version: tuple[int, ...]
    l4t: tuple[int, ...]
    cuda: CudaVersion
    driver: tuple[int, ...] | None
    last_for: frozenset[Capability]


def models() -> list[Model]:
    return [
        Model(f"{brand} {name}".strip(), Capability.parse(capability))
        for capability, brands in read_table("gpus")["model"].items()
        for brand, names in brands.items()
        for name in names.split(", ")
    ]


def geforce_series() -> Mapping[str, Capability]:
    return {
        series: Capability.parse(capability) for series, capability in read_table("gpus")["series"].items()
    }


@cache
def jetpacks() -> list[JetPack]:
    """The releases that brought a new CUDA, oldest first."""
    return [
        JetPack(
            version=dotted(row["version"]),
            l4t=dotted(row["l4t"]),
            cuda=CudaVersion.parse(row["cuda"]),
            driver=dotted(row["driver"]) if "driver" in row else None,
            last_for=frozenset(map(Capability.parse, row.get("last-for", ()))),
        )
        for row in read_table("gpus")["jetpack"]
    ]
