"""Files and torch builds, reduced to what decides whether they suit a machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from kernelship import compat
from kernelship.catalog.label import Label
from kernelship.catalog.manifest import Artifact
from kernelship.catalog.requirements import admitted_pythons
from kernelship.compat import Support
from kernelship.facts import Capability, CudaVersion, Platform, Target, TorchVersion, architectures
from kernelship.facts.torch import builds_on, nearest_release, pypi_cuda


class GpuSupport(NamedTuple):
    """How a GPU runs some code, and from which driver on."""

    support: Support
    driver: CudaVersion


# The GPUs that run some code. None is a machine without one.
SupportTable = Mapping[Capability | None, GpuSupport]


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A file without its name, so that releases made from the same grid share their answers."""

    conda: bool = False
    cuda: CudaVersion | None
    slim: bool
    for_one_variant: bool
    """Built against one CUDA variant of torch. A split project's wheel takes any."""
    torch: SpecifierSet
    pythons: frozenset[str]
    gpus: frozenset[tuple[Capability | None, GpuSupport]]

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        tags = None if artifact.conda else parse_wheel_filename(artifact.file_name)[3]
        pythons = admitted_pythons(artifact.requires_python or "", tags)
        return cls(
            conda=artifact.kind == "conda",
            cuda=CudaVersion.parse(artifact.cuda) if artifact.cuda else None,
            slim=artifact.slim,
            for_one_variant=bool(Label.parse(artifact.label).torch),
            torch=Requirement(artifact.requires_torch or "torch").specifier,
            pythons=frozenset([artifact.python]) if artifact.conda and artifact.python else pythons,
            gpus=frozenset(measured_support(artifact).items()),
        )


@dataclass(frozen=True, kw_only=True)
class TorchOffer:
    """A build of torch. Of one that is installed, the version or the CUDA may be unknown."""

    version: TorchVersion | None
    cuda: CudaVersion | None
    on_pypi: bool = False
    targets: frozenset[Target] | None = None
    """None where its GPUs are not in question: it is installed and runs, or it is conda-forge's."""
    cxx11_abi: bool | None = None
    """Of one that is installed, which may not be PyTorch's own build."""


@cache
def torch_offers(version: TorchVersion, platform: Platform) -> tuple[TorchOffer, ...]:
    """The builds that PyTorch publishes. A version that the tables lack gets those of the nearest."""
    release = nearest_release(version)
    pypi = pypi_cuda(version, platform)
    with_cuda = (
        TorchOffer(version=version, cuda=build.cuda, on_pypi=build.cuda == pypi, targets=build.targets)
        for build in builds_on(release, platform)
    )
    return TorchOffer(version=version, cuda=None, targets=frozenset()), *with_cuda


def measured_support(artifact: Artifact) -> SupportTable:
    """What the gate measured. A GPU that it didn't yet know is judged by the file's targets."""
    cuda = CudaVersion.parse(artifact.cuda) if artifact.cuda else None
    table = dict(planned_support(frozenset(map(Target.parse, artifact.sass + artifact.ptx)), cuda))
    for gpu in architectures() if cuda else ():
        if row := artifact.coverage.get(str(gpu)):
            table.pop(gpu, None)
            if row["support"] != Support.NONE and row["oldest_driver"]:
                table[gpu] = GpuSupport(Support(str(row["support"])), CudaVersion.parse(row["oldest_driver"]))
    return table


@cache
def planned_support(targets: frozenset[Target], cuda: CudaVersion | None) -> SupportTable:
    if cuda is None:
        return {None: GpuSupport(Support.NATIVE, compat.ANY_DRIVER)}
    rows = compat.coverage_table([compat.planned(targets, cuda)]).values()
    return {row.gpu: GpuSupport(row.support, row.oldest_driver) for row in rows if row.oldest_driver}
