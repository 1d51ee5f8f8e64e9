"""Which wheels should run on a GPU, and beside which torch. Pure, and asks the catalog's chooser."""

from dataclasses import dataclass

from packaging.utils import parse_wheel_filename

from kernelship.catalog.choice import TORCH_VERSIONS, Choice, Machine, candidates, choose, choose_torch
from kernelship.catalog.manifest import Artifact
from kernelship.catalog.offers import Offer, TorchOffer, measured_support, torch_offers
from kernelship.catalog.requirements import python_order
from kernelship.facts import CudaVersion, TorchVersion
from kernelship.gputest.bench import Bench
from kernelship.loadtest.wheels import TorchSetup
from kernelship.toolchain.torch_install import TorchVariant


@dataclass(frozen=True, kw_only=True)
class WorkingTorch:
    """One that has been seen to run a kernel on the GPU."""

    release: str
    """As `torch.__version__` gives it."""
    version: TorchVersion
    cuda: CudaVersion
    cxx11_abi: bool


def why_not(wheel: Artifact, bench: Bench) -> str | None:
    """None if it should run there."""
    if wheel.kind != "wheel":
        return "conda packages are not tested on GPUs"
    if not wheel.cuda:
        return "it has no GPU code"
    if wheel.yanked is not None:
        return "it is yanked"
    tags = sorted(tag.platform for tag in parse_wheel_filename(wheel.file_name)[3])
    if not (wheel.is_portable or bench.tags.intersection(tags)):
        return f"it is for {tags[-1]}"
    if not (support := measured_support(wheel).get(bench.capability)):
        return f"it has no code for sm_{bench.capability.number}"
    return f"it needs a driver for CUDA {support.driver}" if support.driver > bench.level else None


def suits(wheel: Artifact, bench: Bench, torch: WorkingTorch, python: str) -> bool:
    installed = TorchOffer(version=torch.version, cuda=torch.cuda, cxx11_abi=torch.cxx11_abi)
    return bool(_best(Offer.of(wheel), bench, python, installed))


def torch_to_fetch(wheel: Artifact, bench: Bench, running_python: str) -> TorchSetup | None:
    """The one that the front page would give a visitor with this GPU, if any runs there."""
    offer = Offer.of(wheel)
    choices = (_best(offer, bench, None, *torch_offers(each, bench.platform)) for each in TORCH_VERSIONS)
    if not ((choice := choose_torch(choices, None)) and choice.torch.version):
        return None
    python = running_python if running_python in choice.pythons else max(choice.pythons, key=python_order)
    return TorchSetup((TorchVariant(choice.torch.version, choice.torch.cuda),), python)


def _best(offer: Offer, bench: Bench, python: str | None, *torches: TorchOffer) -> Choice | None:
    machine = Machine((bench.capability,), python)
    return choose(candidates([offer], machine, torches), machine, bench.level)
