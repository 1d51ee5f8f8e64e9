"""What a project requires and the environment lacks. It is listed, and never installed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from charset_normalizer import from_path
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kernelship.catalog.requirements import TORCH_COMPANIONS
from kernelship.facts.torch import TORCH_INDEX
from kernelship.facts.undeclared import pypi_names
from kernelship.install.extension import BuiltExtension
from kernelship.toolchain.user_python import UserPython


def unmet_requirements(
    extensions: Iterable[BuiltExtension], python: UserPython
) -> tuple[list[str], list[str]]:
    """The requirements that are missing, and sentences on those that are there in another version."""
    extensions, missing, others = list(extensions), dict[str, str](), dict[str, str]()
    versions: Mapping[str, str] = {
        **python.versions,
        **{canonicalize_name(each.name): "" for each in extensions},
    }
    for extension in extensions:
        for requirement in _requirements(extension):
            name = canonicalize_name(requirement.name)
            if name == "torch" or (requirement.marker and not requirement.marker.evaluate(python.markers)):
                continue
            requirement.marker = None
            wanted = str(requirement)
            if name not in versions:
                missing.setdefault(name, wanted)
            elif versions[name] and not requirement.specifier.contains(versions[name], prereleases=True):
                others[name] = f"{extension.name} requires {wanted}, and {versions[name]} is installed."
    return sorted(missing.values(), key=str.lower), list(others.values())


def pip_arguments(missing: Sequence[str], torch: str) -> list[str]:
    """What installs them beside that version of torch. With the pin, pip fails rather than replace it."""
    label = torch.partition("+")[2]
    names = {canonicalize_name(Requirement(line).name) for line in missing}
    needs_index = re.fullmatch(r"cu\d+", label) and names.intersection(TORCH_COMPANIONS)
    index = ["--extra-index-url", f"{TORCH_INDEX}/{label}"] if needs_index else []
    return [*missing, f"torch=={torch}", *index]


def _requirements(extension: BuiltExtension) -> Iterator[Requirement]:
    yield from map(Requirement, extension.metadata.get_all("Requires-Dist", []))
    if checkout := extension.checkout:
        for folder in dict.fromkeys([checkout.folder, checkout.root]):
            yield from _listed_in(folder / "requirements.txt")


def _listed_in(file: Path) -> Iterator[Requirement]:
    """Without their versions: these are what the author had then, and seldom suit a new torch."""
    for line in str(from_path(file).best() or "").splitlines() if file.is_file() else ():
        with suppress(InvalidRequirement):
            requirement = Requirement(re.split(r"(?:^|\s)(?:#|--|\\)", line)[0])
            name = pypi_names().get(canonicalize_name(requirement.name), requirement.name)
            if name and not requirement.url:
                requirement.name, requirement.specifier = name, SpecifierSet()
                yield requirement
