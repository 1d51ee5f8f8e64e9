"""Which versions of torch and Python a wheel or a conda package admits, and which it can be loaded under."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.tags import Tag
from packaging.version import InvalidVersion, Version

from kernelship.facts import TorchVersion, torch_releases

OLDEST_TORCH = TorchVersion(1, 8)
FIRST_STABLE_ABI = TorchVersion(2, 10)
TORCH_COMPANIONS = ("torchvision", "torchaudio")
"""Each is compiled for one variant of torch. PyPI's have no label, and are for PyPI's torch."""


@dataclass(frozen=True, order=True)
class TorchSpan:
    """The torch versions that one build serves: one minor, or through the stable ABI, all from it on."""

    version: TorchVersion
    and_later: bool = False

    def serves(self, version: TorchVersion) -> bool:
        return version == self.version or (self.and_later and version > self.version)

    def __str__(self) -> str:
        return f"{self.version}{'+' * self.and_later}"


def torch_requirement(spans: Iterable[TorchSpan]) -> str:
    """A requirement that admits exactly the versions that `spans` serve."""
    spans = sorted(set(spans))
    first, last = spans[0], spans[-1]
    if first == last and not last.and_later:
        return f"torch=={first}.*"
    between = (version for version in torch_releases() if first.version < version < last.version)
    gaps = [f"!={version}.*" for version in between if not any(span.serves(version) for span in spans)]
    end = [] if last.and_later else [f"<{last.version.next}"]
    return "torch" + ",".join([f">={first.version}", *gaps, *end])


@cache
def admits_torch(specifier: SpecifierSet, version: TorchVersion) -> bool:
    """Whether any release of this minor version is admitted, be it one that the tables lack."""
    # A clause may name a patch, a nightly or a label that no list of guesses would hold.
    named = [each for each in _named(specifier) if (each.major, each.minor) == (version.major, version.minor)]
    patches = [f"{version}.{patch}" for patch in (0, 99, *(each.micro + 1 for each in named))]
    return any(specifier.contains(each, prereleases=True) for each in (*patches, *map(str, named)))


def admitted_torches(specifier: SpecifierSet) -> list[TorchVersion]:
    """Those among the known versions and the ones that it names, oldest first. See also `has_no_end`."""
    named = (TorchVersion(each.major, each.minor) for each in _named(specifier))
    return [version for version in sorted({*torch_releases(), *named}) if admits_torch(specifier, version)]


def has_no_end(specifier: SpecifierSet) -> bool:
    """Whether it admits whatever minor version comes next."""
    return admits_torch(specifier, max([*admitted_torches(specifier), *torch_releases()]).next)


def wrongly_admitted(
    specifier: SpecifierSet, built_for: Collection[TorchVersion], *, stable: bool
) -> TorchVersion | None:
    """A torch that an installer would put beside a library, and that the library can't be loaded under."""
    spans = [TorchSpan(version, stable and version >= FIRST_STABLE_ABI) for version in built_for]
    admitted = [*admitted_torches(specifier), max([*built_for, *torch_releases()]).next]
    unfit = (version for version in admitted if not any(span.serves(version) for span in spans))
    wrong = [version for version in unfit if admits_torch(specifier, version)]
    return next((version for version in wrong if version > max(built_for)), wrong[-1] if wrong else None)


def _named(specifier: SpecifierSet) -> list[Version]:
    versions = []
    for clause in specifier:
        with suppress(InvalidVersion):
            versions.append(Version(clause.version.removesuffix(".*")))
    return versions


def conda_specifier(depends: Iterable[str], *names: str) -> str | None:
    """The versions that conda's `depends` admit of a package, as pip would write them. None if not needed."""
    specs = [re.split(r"\s+|(?=[<>=!~])", each.strip(), maxsplit=1) for each in depends]
    versions = [re.split(r"\s|(?<=[\w*])=", "".join(rest))[0] for name, *rest in specs if name in names]
    clauses = []
    for clause in filter(None, ",".join(versions).split(",")):
        # conda writes `a0` to keep out the prereleases of an upper bound, which pip's `<` does anyway.
        clause = re.sub(r"^(<.*?)(\.0)?a0$", r"\1", clause)
        clause = re.sub(r"^=([\d.]*\d)(\.?\*)?$|^([\d.]*\d)\*$", r"\1\3.*", clause)
        # Alternatives and a bare `*` have no such form, and are left out.
        with suppress(InvalidSpecifier):
            clauses.append(str(Specifier(f"=={clause}" if clause[0].isdigit() else clause)))
    return ",".join(dict.fromkeys(clauses)) if versions else None


def admits_python(specifier: SpecifierSet, python: str) -> bool:
    """Whether the newest release of this minor version is admitted, since people have that one."""
    return f"{python}.99" in specifier


@cache
def admitted_pythons(requires_python: str, tags: frozenset[Tag] | None = None) -> frozenset[str]:
    """The Pythons that install a package. A conda package has no tags."""

    def takes(python: str, tag: Tag) -> bool:
        minor, built_for = python_order(python), int(tag.interpreter[3:] or 0)
        exact = tag.interpreter.startswith("cp") and tag.abi != "abi3"
        return tag.interpreter[2:3] == "3" and (minor == built_for if exact else minor >= built_for)

    pythons = (f"3.{minor}" for minor in range(6, 50))
    tagged = (python for python in pythons if tags is None or any(takes(python, tag) for tag in tags))
    return frozenset(python for python in tagged if admits_python(SpecifierSet(requires_python), python))


def python_choices() -> list[str]:
    releases = (release for release in torch_releases().values() if release.version >= OLDEST_TORCH)
    return list(dict.fromkeys(python for release in releases for python in release.pythons))


def python_order(python: str | None) -> int:
    """3.9 comes before 3.10."""
    return int(python.removeprefix("3.")) if python else 0
