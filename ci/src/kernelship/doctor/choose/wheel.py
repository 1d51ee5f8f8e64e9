"""The wheel of a published index that suits a machine. The catalog chooses it, as it does for the page."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from packaging.utils import canonicalize_name

from kernelship import compat
from kernelship.catalog.choice import TORCH_VERSIONS, Choice, Machine, candidates, choose, choose_torch
from kernelship.catalog.groups import artifact_groups
from kernelship.catalog.manifest import FILE_NAME, Manifest
from kernelship.catalog.offers import Offer, TorchOffer, torch_offers
from kernelship.compat import Support
from kernelship.doctor import judging
from kernelship.doctor.case import Case, Torch
from kernelship.doctor.torch_builds import published_builds
from kernelship.facts import CudaVersion
from kernelship.system.addresses import Address, parse_location
from kernelship.system.deadlines import with_deadline
from kernelship.system.errors import InputError
from kernelship.system.wording import printable

_PAGES = (FILE_NAME, "index.html")


class Wheel(NamedTuple):
    requirement: str
    index_url: str
    support: Support
    torch: Torch | None
    """The one to install first, if the present one won't do."""

    @property
    def command(self) -> str:
        return shlex.join(["pip", "install", self.requirement, "--extra-index-url", self.index_url])


@dataclass(frozen=True)
class Index:
    # Of the folder that holds release.json, without any password.
    url: str
    manifest: Manifest

    @classmethod
    def fetch(cls, address: str) -> Self:
        """From the site's address or folder, or from that of anything directly in it, such as `simple/`."""
        place = parse_location(address, "--index")
        problems = []
        for root in _possible_roots(place):
            shown = root.as_uri() if isinstance(root, Path) else _shown(root)
            try:
                return cls(shown, Manifest.parse(_read(root / FILE_NAME), f"{shown}/{FILE_NAME}"))
            except OSError as error:
                problems.append(f"can't read {shown}/{FILE_NAME}: {error.strerror or error}.")
                if isinstance(error, TimeoutError):
                    break
        raise InputError(problems[0])

    @property
    def projects(self) -> list[str]:
        return sorted({file.project for file in self.manifest.artifacts})

    def has(self, package: str) -> bool:
        return canonicalize_name(package) in self.projects

    def of(self, project: str) -> Self:
        """As if it had only that project."""
        files = tuple(file for file in self.manifest.artifacts if file.project == project)
        return replace(self, manifest=replace(self.manifest, artifacts=files))

    def wheel(
        self, case: Case, package: str | None, level: CudaVersion | None, kept: Torch | None = None
    ) -> Wheel | None:
        """For the `kept` torch, or else with the torch to install. `package` may be the only one."""
        projects = self.projects
        wanted = canonicalize_name(package) if package else min(projects) if len(projects) == 1 else None
        for group in artifact_groups(self.manifest.artifacts) if case.capabilities else ():
            if (group.project, group.platform, group.kind) != (wanted, case.platform, "wheel"):
                continue
            if choice := _choice(list(map(Offer.of, group.files)), case, level, kept):
                file, version = group.files[choice.offer], choice.torch.version
                builds = published_builds(version, case.platform) if version and not kept else []
                torch = next((build for build in builds if build.cuda == choice.torch.cuda), None)
                return Wheel(file.requirement, f"{self.url}/{file.index_folder}", choice.support, torch)
        return None


def _choice(
    offers: Sequence[Offer], case: Case, level: CudaVersion | None, kept: Torch | None
) -> Choice | None:
    machine = Machine(tuple(case.capabilities), case.host.python)
    if case.driver and (last := compat.last_driver(machine.gpus)) and case.driver.levels[0] > last:
        return None
    level = min(filter(None, (judging.level_for(case, offer.cuda, level) for offer in offers)), default=None)

    def best(torches: Sequence[TorchOffer], driver: CudaVersion | None) -> Choice | None:
        return choose(candidates(offers, machine, torches), machine, driver)

    if kept:
        torch = [TorchOffer(version=kept.version, cuda=kept.cuda, cxx11_abi=kept.cxx11_abi)]
        # With no driver named, the one that torch needs is all that is sure to be there.
        return best(torch, level or judging.oldest_driver(kept, case.capabilities)) or best(torch, level)
    present = case.torches[0].version if case.torches else None
    same = (
        best(torch_offers(present, case.platform), level)
        if present and present >= TORCH_VERSIONS[-1]
        else None
    )
    others = (best(torch_offers(version, case.platform), level) for version in TORCH_VERSIONS)
    return same or choose_torch(others, present)


def _possible_roots(place: Path | Address) -> list[Path | Address]:
    """The place itself, and the two above it: it may be `simple/demo/` or `cu128/`, but a site may be too."""
    if isinstance(place, Path):
        folder = place.absolute().parent if place.name in _PAGES else place.absolute()
        return [folder, *folder.parents[:2]] if _is_in_a_site(folder.parts) else [folder]
    parts = [part for part in place.path.split("/") if part and part not in _PAGES]
    depths = range(len(parts), max(len(parts) - 3, -1), -1) if _is_in_a_site(parts) else [len(parts)]
    return [replace(place, path="".join(f"/{part}" for part in parts[:depth])) for depth in depths]


def _shown(address: Address) -> str:
    """With a mark where the user must put their password back."""
    return str(address).replace("://", "://****@", 1) if address.credentials else str(address)


def _is_in_a_site(parts: Sequence[str]) -> bool:
    return any(part == "simple" or part.startswith(("cu1", "cpu")) for part in parts[-2:])


def _read(file: Path | Address) -> bytes:
    if isinstance(file, Path):
        return file.read_bytes()
    import requests

    # requests' own messages have the query in them, which may be a token.
    try:
        response = with_deadline(
            lambda timeout: requests.get(file.url, auth=file.credentials, timeout=timeout)
        )
    except (requests.RequestException, ValueError) as error:
        raise OSError(f"the request failed ({type(error).__name__})") from None
    if not response.ok:
        raise OSError(f"the server answers {response.status_code} {printable(response.reason)}")
    return response.content
