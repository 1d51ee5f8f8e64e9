"""`release.json`: what a folder of artifacts holds, and what was measured of each."""

import json
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename
from packaging.version import Version

from kernelship.facts import Capability, CudaVersion, Target
from kernelship.system.errors import InputError
from kernelship.system.files import file_digest
from kernelship.system.records import check_type

FORMAT = 1
FILE_NAME = "release.json"
# Beside it: `doctor` and `inspect` in one file.
ZIPAPP = "kernelship.pyz"
# The folder of the index from which uv picks a wheel by GPU.
VARIANTS = "variants"

# These become paths on any system, so none may lead out of the folder or onto one of its pages.
_PART = r"\w[\w.+!-]*"
_PATHS = {"wheel": rf"wheels/{_PART}\.whl", "conda": rf"conda(/{_PART}){{3}}\.(conda|tar\.bz2)"}
_VARIANT = r"(cpu|cu\d+)[\w-]*"


@dataclass(frozen=True, kw_only=True)
class _Record:
    """An object of the file. A later kernelship may add keys without a new format number."""

    unknown: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The keys that this version doesn't know, which it writes back as they were."""

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        types = {each.name: each.type for each in fields(cls) if each.name != "unknown"}
        known = {key: value for key, value in row.items() if key in types}
        for key, value in known.items():
            check_type(key, value, types[key])
        return cls(**known, unknown={key: value for key, value in row.items() if key not in types})

    def to_json(self) -> dict[str, Any]:
        # `asdict` copies every coverage table, which takes seconds for a large index.
        return {key: value for key, value in vars(self).items() if key != "unknown"} | self.unknown


@dataclass(frozen=True, kw_only=True)
class Source(_Record):
    commit: str | None
    dirty: bool
    digest: str
    url: str | None = None
    """Of the repository or the sdist, if it was fetched."""
    sha256: str | None = None
    """Of the sdist."""
    subdirectory: str = "."
    patches: list[dict[str, str]] = field(default_factory=list)
    """The `name` and `sha256` of each, in the order in which they were applied."""


@dataclass(frozen=True, kw_only=True)
class LoadTest(_Record):
    status: Literal["passed", "failed", "not-run"]
    torch: str | None = None
    python: str | None = None
    note: str | None = None
    """Why it didn't run, or what stood in for the torch that was wanted."""


@dataclass(frozen=True, kw_only=True)
class GpuTest(_Record):
    status: Literal["passed", "loaded", "failed"]
    """`loaded` if the driver took every module, but there was no command to run them."""
    gpu: str
    capability: str
    driver: str
    torch: str
    python: str
    time: str
    modules: int = 0
    command: list[str] = field(default_factory=list)
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class WheelVariant(_Record):
    """A copy of a wheel that says which GPUs and drivers it is for."""

    path: str
    sha256: str
    properties: dict[str, list[str]]
    """In the namespace `nvidia`. The variant for machines without a GPU has none."""
    url: str | None = None

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]


_LISTS: dict[str, type[_Record]] = {"tests": LoadTest, "gpu_tests": GpuTest, "wheel_variants": WheelVariant}


@dataclass(frozen=True, kw_only=True)
class Artifact(_Record):
    """A file that passed the gate."""

    kind: Literal["wheel", "conda"]
    path: str
    """From the folder of release.json: `wheels/<file>`, or `conda/<channel>/<subdir>/<file>`."""
    sha256: str
    size: int
    name: str
    version: str
    summary: str | None
    variant: str
    slim: bool
    platform: str
    cuda: str | None
    python: str | None
    requires_python: str | None
    requires_torch: str | None
    metadata_sha256: str | None
    """Of `<path>.metadata`, which only a wheel has."""
    source: Source
    toolchain: dict[str, str]
    cells: list[str]
    missing_cells: list[str]
    """Configured, but narrowed away or failed."""
    missing_targets: list[str]
    """Configured, but left out by --arch-list."""
    sass: list[str]
    ptx: list[str]
    oldest_driver: str | None
    coverage: dict[str, dict[str, str | None]]
    checks: dict[str, str]
    tests: list[LoadTest] = field(default_factory=list)
    test_command: list[str] = field(default_factory=list)
    test_requires: list[str] = field(default_factory=list)
    """These two are the configuration's, which a machine with a GPU needn't have."""
    gpu_tests: list[GpuTest] = field(default_factory=list)
    conda: dict[str, Any] | None = None
    """A conda package's whole record in repodata.json."""
    url: str | None = None
    """Where the file is served, if not at `path`."""
    yanked: str | None = None
    """Why it was withdrawn, which may be empty. None while it stands."""
    upload_time: str | None = None
    """When it was published, in UTC: `2026-01-31T12:00:00Z`."""
    wheel_variants: list[WheelVariant] = field(default_factory=list)

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def project(self) -> str:
        """The normalized name. pip goes by the one in a wheel's file name."""
        return canonicalize_name(self.name if self.conda else self.file_name.partition("-")[0])

    @property
    def release(self) -> Version:
        """The version without its label."""
        return Version(self.version.partition("+")[0])

    @property
    def label(self) -> str:
        """The local version. A conda package goes by its variant, whatever its version."""
        return self.variant if self.conda else self.version.partition("+")[2] or self.variant

    @property
    def gaps(self) -> list[str]:
        """The configured cells and targets that it lacks."""
        return self.missing_cells + self.missing_targets

    @property
    def is_portable(self) -> bool:
        """Whether it runs on any processor, whichever built it."""
        return self.path.endswith("-any.whl") or "/noarch/" in self.path

    @property
    def slot(self) -> tuple[str, ...]:
        """Two files in one slot are two builds of one thing, though their tags or hashes may differ."""
        torch = (self.requires_torch or "") if self.conda else ""
        platform = "any" if self.is_portable else self.platform
        version = canonicalize_version(self.version)
        return self.kind, self.project, version, self.label, torch, platform, self.python or ""

    @property
    def index_folder(self) -> str:
        """Of a wheel. A slim one sorts above the full one, so it must not be listed beside it."""
        return self.variant if self.slim else "simple"

    @property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of the file, and of its metadata and variants if it has any, by path."""
        metadata = {f"{self.path}.metadata": self.metadata_sha256} if self.metadata_sha256 else {}
        return {self.path: self.sha256} | metadata | {each.path: each.sha256 for each in self.wheel_variants}

    @property
    def files(self) -> list[str]:
        return list(self.digests)

    @property
    def channel(self) -> str:
        """Of a conda package."""
        return self.path.split("/")[1]

    @property
    def requirement(self) -> str:
        """What pip or conda is given to install this build and no other."""
        if self.conda:
            return "{name}={version}={build}".format_map(self.conda)
        return f"{self.name}=={self.version}"

    def serves(self, platform: str, python: str | None) -> bool:
        return (self.platform == platform or self.is_portable) and self.python in (None, python)

    def is_intact(self, folder: Path) -> bool:
        """Whether `folder` has it, with its metadata and variants, as it passed the gate."""
        return all(
            (folder / path).is_file() and file_digest(folder / path) == sha256
            for path, sha256 in self.digests.items()
        )

    def with_gpu_tests_of(self, others: Iterable["Artifact"]) -> Self:
        """Results belong to a file's bytes. For each GPU, driver, torch and Python, the latest stands."""
        tests = [test for each in others if each.sha256 == self.sha256 for test in each.gpu_tests]
        by_time = sorted([*self.gpu_tests, *tests], key=lambda test: test.time)
        latest = {(test.gpu, test.driver, test.torch, test.python): test for test in by_time}
        return replace(self, gpu_tests=[latest[key] for key in sorted(latest)]) if tests else self

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        check_type("source", row["source"], dict)
        check_type("tests", row["tests"], list)
        nested: dict[str, Any] = {"source": Source.from_json(row["source"])}
        for key, kind in _LISTS.items():
            check_type(key, rows := row.get(key, []), list[dict[str, Any]])
            nested[key] = list(map(kind.from_json, rows))
        artifact = super().from_json(row | nested)
        _check(artifact)
        return artifact

    def to_json(self) -> dict[str, Any]:
        nested = {key: [each.to_json() for each in getattr(self, key)] for key in _LISTS}
        return super().to_json() | nested | {"source": self.source.to_json()}


@dataclass(frozen=True)
class Manifest(_Record):
    artifacts: tuple[Artifact, ...] = ()
    published: bool = False
    """A lasting index only grows, whereas `dist/` holds one source's files."""
    site_files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each page as it was written, and of the zipapp, by path."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Empty if the folder has none."""
        file = folder / FILE_NAME
        return cls.parse(file.read_bytes(), file) if file.exists() else cls()

    @classmethod
    def parse(cls, data: bytes, file: Path | str) -> Self:
        """`file` is the path or address that an error names."""
        try:
            document = json.loads(data)
            check_type("format", number := document.pop("format"), int)
            if number > FORMAT:
                raise InputError(f"{file} has format {number}, from a newer kernelship. Upgrade it.")
            check_type("artifacts", rows := document.pop("artifacts"), list[dict[str, Any]])
            return replace(cls.from_json(document), artifacts=tuple(map(Artifact.from_json, rows)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{file} is damaged, or was not written by kernelship: {reason}.") from None

    def to_json(self) -> dict[str, Any]:
        artifacts = [artifact.to_json() for artifact in self.artifacts]
        return {"format": FORMAT} | super().to_json() | {"artifacts": artifacts}

    def to_text(self) -> str:
        """JSON with a line for each key of an artifact, which reads and diffs well and is quick to write."""
        document = self.to_json()
        rows = (
            ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in row.items())
            for row in document.pop("artifacts")
        )
        artifacts = ",\n".join(f" {{\n{row}\n }}" for row in rows)
        return f'{json.dumps(document).removesuffix("}")}, "artifacts": [\n{artifacts}\n]}}\n'


def timestamp(seconds: float | None = None) -> str:
    """As release.json writes a time. By default, the present one."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _check(artifact: Artifact) -> None:
    """Raise now for whatever the pages could not be written from, rather than halfway through them."""
    if not (re.fullmatch(_PATHS[artifact.kind], artifact.path) and re.fullmatch(_VARIANT, artifact.variant)):
        raise ValueError(f"{artifact.path!r} of {artifact.variant!r} is outside its folder")
    if not re.fullmatch("[0-9a-f]{64}", artifact.sha256):
        raise ValueError(f"{artifact.path} has no SHA-256")
    for each in artifact.wheel_variants:
        if not re.fullmatch(rf"{VARIANTS}/{_PART}/{_PART}-{_PART}\.whl", each.path):
            raise ValueError(f"{each.path!r} is outside its folder")
    if artifact.kind == "wheel":
        parse_wheel_filename(artifact.file_name)
        check_type("conda", artifact.conda, type(None))
    else:
        for key in ("name", "version", "build"):
            check_type(f"conda.{key}", (artifact.conda or {}).get(key), str)
    Version(artifact.version)
    if artifact.python is not None and not re.fullmatch(r"\d+\.\d+", artifact.python):
        raise ValueError(f"`python` can't be {artifact.python!r}")
    _check_texts(datetime.fromisoformat, artifact.upload_time, *(test.time for test in artifact.gpu_tests))
    if not artifact.cells:
        raise ValueError(f"{artifact.path} has no cells")
    drivers = [artifact.oldest_driver, *(row.get("oldest_driver") for row in artifact.coverage.values())]
    _check_texts(SpecifierSet, artifact.requires_python)
    _check_texts(Requirement, artifact.requires_torch)
    _check_texts(CudaVersion.parse, artifact.cuda, *drivers)
    _check_texts(Target.parse, *artifact.sass, *artifact.ptx)
    _check_texts(Capability.parse, *artifact.coverage, *(test.capability for test in artifact.gpu_tests))
    for row in artifact.coverage.values():
        if row["support"] not in ("native", "jit", "partly", "none"):
            raise ValueError(f"{artifact.path} has the unknown support {row['support']!r}")


@cache
def _check_texts(parse: Callable[[str], object], *texts: str | None) -> None:
    try:
        for text in texts:
            if text is not None:
                parse(text)
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from None
