"""Which published file, and which build of torch, suit a machine. Pure: values in, a choice out.

The front page, `doctor` and the table inside a wheel all ask here, so they give the same answer:

    ranked = candidates(offers, machine, torch_offers(version, platform))    # whatever the driver
    choice = choose(ranked, machine, driver)
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelship import compat
from kernelship.catalog.offers import GpuSupport, Offer, SupportTable, TorchOffer, planned_support
from kernelship.catalog.requirements import OLDEST_TORCH, admits_torch, python_order
from kernelship.compat import Support
from kernelship.facts import Capability, CudaVersion, TorchVersion, torch_releases
from kernelship.facts.torch import nearest_release, release_distance

# Those that are offered to a user who names none, newest first.
TORCH_VERSIONS = tuple(version for version in reversed(list(torch_releases())) if version >= OLDEST_TORCH)


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Capability, ...]
    """Empty for a machine without one."""
    python: str | None = None


@dataclass(frozen=True)
class Choice:
    offer: int
    """A position among the offers."""
    torch: TorchOffer
    support: Support
    torch_support: Support | None
    """None where torch's GPUs are not in question."""
    driver: CudaVersion
    """The oldest on which both run."""
    pythons: frozenset[str]


def candidates(offers: Sequence[Offer], machine: Machine, torches: Sequence[TorchOffer]) -> list[Choice]:
    """Every file that runs beside one of these builds of a torch version, under some driver. Best first."""
    found = []
    for position, offer in enumerate(offers):
        if not (own := support_on(machine, dict(offer.gpus))):
            continue
        for torch in [TorchOffer(version=torches[0].version, cuda=offer.cuda)] if offer.conda else torches:
            its = (
                own
                if torch.targets is None
                else support_on(machine, planned_support(torch.targets, torch.cuda))
            )
            if (
                its
                and _go_together(offer, torch)
                and (pythons := shared_pythons(offer, torch, machine.python))
            ):
                torch_support = None if torch.targets is None else its.support
                driver = max(own.driver, its.driver)
                found.append(Choice(position, torch, own.support, torch_support, driver, pythons))
    return sorted(found, key=lambda choice: _rank(choice, offers[choice.offer]))


def choose(ranked: Iterable[Choice], machine: Machine, driver: CudaVersion | None) -> Choice | None:
    """The best that runs under a driver; if none is given, under the newest that has the GPUs."""
    last = compat.last_driver(machine.gpus)
    if driver and last and driver > last:
        return None
    level = driver or last
    return next((choice for choice in ranked if level is None or choice.driver <= level), None)


def choose_torch(choices: Iterable[Choice | None], near: TorchVersion | None) -> Choice | None:
    """Among the choices for each torch version: machine code, then the nearest to `near`, or the newest."""

    def rank(choice: Choice) -> tuple[object, ...]:
        version = choice.torch.version or TORCH_VERSIONS[0]
        return (
            *_quality(choice),
            release_distance(version, near) if near else 0,
            -version.major,
            -version.minor,
        )

    return min(filter(None, choices), key=rank, default=None)


def support_on(machine: Machine, table: SupportTable) -> GpuSupport | None:
    """On the worst of a machine's GPUs. None if one of them doesn't run the code."""
    rows = [table[gpu] for gpu in machine.gpus or (None,) if gpu in table]
    if len(rows) < max(len(machine.gpus), 1):
        return None
    return GpuSupport(
        max((row.support for row in rows), key=list(Support).index), max(r.driver for r in rows)
    )


def shared_pythons(offer: Offer, torch: TorchOffer, python: str | None) -> frozenset[str]:
    """The Pythons that install both. Empty if the file doesn't admit this torch."""
    pythons = offer.pythons & {python} if python else offer.pythons
    if torch.version is None:
        return pythons
    if not admits_torch(offer.torch, torch.version):
        return frozenset()
    # An installed torch has its Python, and conda-forge builds torch for Pythons of its own choosing.
    is_settled = torch.targets is None and len(pythons) == 1
    return pythons if is_settled else pythons.intersection(nearest_release(torch.version).pythons)


def _go_together(offer: Offer, torch: TorchOffer) -> bool:
    if offer.for_one_variant and _has_another_abi(torch):
        return False
    if not (offer.for_one_variant and offer.cuda):
        return True
    if not (torch.version and torch.cuda):
        return False
    if torch.version in torch_releases() and offer.cuda in torch_releases()[torch.version].builds:
        return torch.cuda == offer.cuda
    # A stable-ABI wheel outlives its variant of torch, but still loads that major's CUDA runtime.
    return torch.cuda.major == offer.cuda.major


def _has_another_abi(torch: TorchOffer) -> bool:
    """A wheel for one torch has the C++ ABI of pip's, which up to 2.6 is not that of conda-forge's."""
    if not (torch.version and torch.cuda) or torch.cxx11_abi is None:
        return False
    pips = nearest_release(torch.version).builds.get(torch.cuda)
    return bool(pips and pips.cxx11_abi != torch.cxx11_abi)


def _quality(choice: Choice) -> tuple[int, int]:
    return list(Support).index(choice.support), list(Support).index(choice.torch_support or Support.NATIVE)


def _rank(choice: Choice, offer: Offer) -> tuple[int, ...]:
    """Least is best: machine code, then the torch that PyPI has, then the newest of everything."""
    newest = (-(cuda or compat.ANY_DRIVER).number for cuda in (offer.cuda, choice.torch.cuda))
    python = max(map(python_order, choice.pythons))
    return *_quality(choice), offer.slim, not choice.torch.on_pypi, *newest, -python
