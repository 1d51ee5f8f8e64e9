"""A project's `[tool.kernelship]`, read and checked before anything is downloaded."""

import difflib
import os
import re
import shlex
import tomllib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from kernelship.catalog.requirements import TorchSpan, python_choices
from kernelship.facts import CudaVersion, Platform
from kernelship.facts.platforms import parse_platform, platforms
from kernelship.facts.torch import TORCH_INDEX
from kernelship.project import axes
from kernelship.project.arch_exceptions import ArchException
from kernelship.project.axes import ArchChoice, TorchLabels
from kernelship.project.conda_config import CondaConfig, parse_conda
from kernelship.project.values import as_list, inner_path, read_table, read_text
from kernelship.system.addresses import WEB, Address, parse_address, parse_location
from kernelship.system.errors import InputError
from kernelship.system.wording import parse_size

_T = TypeVar("_T")

OWN_FILE = "kernelship.toml"
# These belong to a list of projects as a whole, and those to one project of it.
LIST_KEYS, _PROJECT_KEYS = ("projects", "published"), ("subdirectory", "patches")
# These choose the cells and test them, and leave what a cell builds as it is.
_BESIDE_THE_BUILD = ("torch", "cuda", "python", "platforms", "conda", "test-command", "test-requires")

# kernelship sets these for each cell. A project that changed them would get a wheel that belies its label.
_RESERVED = re.compile(r"PATH|CC|CXX|CUDACXX|CUDA_HOME|TORCH_CUDA_ARCH_LIST|KERNELSHIP_.*|CCACHE_.*")


@dataclass(frozen=True, kw_only=True)
class Config:
    """A field per key. An axis that is empty was not stated."""

    split: bool = False
    cuda: tuple[CudaVersion | None, ...] = ()
    torch: tuple[TorchSpan, ...] = ()
    labels: tuple[TorchLabels, ...] = ()
    """No key: those in `torch`."""
    host_only: bool = False
    """No key: the project has no CUDA code, so it is built for the CPU unless a CUDA is named."""
    python: tuple[str, ...] = ()
    arch_list: ArchChoice = "torch"
    arch_exceptions: tuple[ArchException, ...] = ()
    platforms: tuple[Platform, ...] = ()
    without_binding: tuple[Platform, ...] = ()
    cuda_home: Mapping[CudaVersion | None, Path] = field(default_factory=dict)
    cuda_image: Mapping[CudaVersion | None, str | Mapping[Platform, str]] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    subdirectories: tuple[PurePosixPath, ...] = ()
    """The key `subdirectory`, which may list several. Each is a project of its own."""
    subdirectory: PurePosixPath = field(default_factory=PurePosixPath)
    """The one that is being built, be it stated or found."""
    patches: tuple[Path, ...] = ()
    abi3: bool = False
    override_arch_flags: bool = True
    repairs: bool = True
    fast_build: bool = True
    build_requires: tuple[str, ...] = ()
    conda_packages: tuple[str, ...] = ()
    test_requires: tuple[str, ...] = ()
    max_size: int | None = None
    release_file: PurePosixPath | None = None
    test_command: tuple[str, ...] = ()
    torch_index: str = TORCH_INDEX
    conda: CondaConfig = field(default_factory=CondaConfig)
    projects: tuple[Mapping[str, Any], ...] = ()
    """Each has a `source`, and its own keys as they were written."""
    published: Path | Address | None = None
    post_release: int = 0
    is_listed: bool = False
    """No key: it is one of another configuration's `projects`."""
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    """No key: the project's own metadata."""
    written: Mapping[str, Any] = field(default_factory=dict)
    """The table that these were read from."""

    def image_for(self, cuda: CudaVersion | None, platform: Platform) -> str | None:
        images = self.cuda_image.get(cuda, {})
        return images if isinstance(images, str) else images.get(platform)

    @property
    def is_grid(self) -> bool:
        """Whether the configuration says what to build, so that the command line only narrows it."""
        return bool(self.cuda or self.torch)

    @property
    def part_of_source(self) -> Mapping[str, Any]:
        """The keys that count as source. A list's grid doesn't, so that a new torch costs only its cells."""
        apart = ("published", *(_BESIDE_THE_BUILD if self.is_listed and not self.split else ()))
        return {key: value for key, value in self.written.items() if key not in apart}

    def names_toolkit(self, cuda: CudaVersion, platform: Platform) -> bool:
        return cuda in self.cuda_home or bool(self.image_for(cuda, platform))


def read_pyproject(path: Path) -> dict[str, Any]:
    try:
        # Decimal keeps a number as it was typed, so that an error can quote 2.10 and not 2.1.
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_pasted(text, error)}") from None


def pyproject_in(folder: Path) -> dict[str, Any]:
    """Empty if it has none."""
    file = folder / "pyproject.toml"
    return read_pyproject(file) if file.is_file() else {}


def _pasted(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names what came along from a web page or a chat, which is often invisible in an editor."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
    if rest.startswith("```"):
        return ". Remove the ``` lines."
    if not rest[:1].isascii():
        return f". There is a {unicodedata.name(rest[0], 'character that is not ASCII').lower()} there."
    return ""


def parse_config(pyproject: Mapping[str, Any], origin: Path) -> Config:
    tools = pyproject.get("tool", {})
    if not isinstance(tools, dict):
        raise InputError(f"{origin}: `tool` must be a table.")
    if "kernelship" not in tools:
        misplaced = {f"tool.{name}": name for name in tools} | {name: name for name in pyproject}
        misplaced |= {f"tools.{name}": name for name in pyproject.get("tools", ())}
        for table, name in misplaced.items():
            if difflib.get_close_matches(name.lower(), ["kernelship"], cutoff=0.8):
                raise InputError(f"{origin}: unknown table [{table}]. Did you mean [tool.kernelship]?")
    return parse_settings(tools.get("kernelship", {}), f"{origin}: [tool.kernelship]")


def parse_own_file(document: Mapping[str, Any], origin: Path) -> Config:
    """kernelship.toml has the keys at its top, or under the heading that they have in pyproject.toml."""
    if "tool" not in document:
        return parse_settings(
            document.get("kernelship", document) if len(document) == 1 else document, f"{origin}:"
        )
    if stray := sorted(document.keys() & {name.replace("_", "-") for name in _READERS}):
        raise InputError(
            f"{origin}: {stray[0]} stands above a [tool] heading. In this file, remove [tool.kernelship], "
            "and write [conda] for [tool.kernelship.conda]."
        )
    config = parse_config(document, origin)
    if "kernelship" not in document["tool"]:
        raise InputError(f"{origin} has no [tool.kernelship].")
    return config


def parse_settings(settings: Mapping[str, Any], origin: str) -> Config:
    try:
        values = read_table(settings, _READERS)
        for key in (key for key in _PROJECT_KEYS if key in settings and "projects" in settings):
            raise InputError(f"`{key}` can't be shared by all `projects`. Move it into one project's table.")
        values["subdirectories"] = values.pop("subdirectory", ())
        values["labels"] = axes.parse_labels(map(read_text, as_list(settings.get("torch", []))))
        return Config(**values, written=settings)
    except InputError as error:
        raise InputError(f"{origin} {error}") from None


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{value!r} must be true or false, without quotes.")
    return value


def _versions(
    parse: Callable[[str], _T], choices: Callable[[], Sequence[str]]
) -> Callable[[object], tuple[_T, ...]]:
    def read(value: object) -> tuple[_T, ...]:
        items = as_list(value)
        for item in items:
            if isinstance(item, int | Decimal) and not isinstance(item, bool):
                raise InputError(
                    f"{item} is a number, and TOML reads a number such as 2.10 as 2.1. "
                    f'Write it in quotes: "{item}". '
                    f"The choices are: {', '.join(choices())}."
                )
        if not items:
            raise InputError(f"the list is empty. The choices are: {', '.join(choices())}.")
        return tuple(dict.fromkeys(parse(read_text(item)) for item in items))

    return read


def _arch_list(value: object) -> ArchChoice:
    return axes.parse_archs(";".join(map(read_text, as_list(value))))


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise InputError('this must be a table, such as { WITH_FP16 = "1" }.')
    for name in value:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise InputError(f"{name!r} is not the name of an environment variable.")
        if _RESERVED.fullmatch(name):
            raise InputError(f"{name} is set by kernelship for each cell, and can't be changed.")
    return {name: read_text(item) for name, item in value.items()}


def _image(value: object) -> str | dict[Platform, str]:
    """One image, or one for each processor."""
    if not isinstance(value, dict):
        return read_text(value)
    return {parse_platform(name): read_text(image) for name, image in value.items()}


def _by_cuda(read: Callable[[object], _T]) -> Callable[[object], dict[CudaVersion | None, _T]]:
    def read_table(value: object) -> dict[CudaVersion | None, _T]:
        # TOML reads a bare 11.8 as the key 8 in a table named 11.
        if not isinstance(value, dict) or not all(
            isinstance(item, str) or (isinstance(item, dict) and not any(map(str.isdecimal, item)))
            for item in value.values()
        ):
            raise InputError('this must be a table with the versions in quotes, such as { "11.8" = "..." }.')
        return {CudaVersion.parse(cuda): read(item) for cuda, item in value.items()}

    return read_table


def _texts(value: object) -> tuple[str, ...]:
    texts = tuple(read_text(item).strip() for item in as_list(value))
    if not all(texts):
        raise InputError("an entry is empty.")
    return texts


def _requirements(value: object) -> tuple[str, ...]:
    for text in _texts(value):
        try:
            name = Requirement(text).name
        except InvalidRequirement:
            raise InputError(
                f'{text!r} is not a requirement. Write a list like ["numpy", "cython>=3"].'
            ) from None
        if name.lower() == "torch":
            raise InputError("each cell has its own torch. Choose the versions with the key `torch`.")
    return _texts(value)


def parse_command(value: object) -> tuple[str, ...]:
    try:
        return tuple(map(read_text, value) if isinstance(value, list) else shlex.split(read_text(value)))
    except ValueError as error:
        raise InputError(f"{value!r} can't be split into words: {error}.") from None


def _address(value: object) -> str:
    address = parse_address(read_text(value), "this", (*WEB, "file"))
    if address.query:
        raise InputError("this can't have a query, since a variant such as /cu128 is put after it.")
    return address.with_credentials.rstrip("/")


def parse_subdirectories(value: object) -> tuple[PurePosixPath, ...]:
    what = 'a folder within the project, such as "csrc/ops"'
    if not as_list(value):
        raise InputError(f"the list is empty. Name {what}.")
    return tuple(dict.fromkeys(inner_path(item, what) for item in as_list(value)))


def _release_file(value: object) -> PurePosixPath:
    what = 'a path within the wheel, such as "package/_release.json"'
    if not (path := inner_path(value, what)).name:
        raise InputError(f"{value!r} must be {what}.")
    return path


def _arch_exception(value: object) -> ArchException:
    row = read_table(value, {"library": read_text, "kernels": read_text, "arch_list": _arch_list})
    if isinstance(targets := row.pop("arch_list", "all"), str):
        raise InputError('each exception needs the targets that it excuses, such as arch-list = "7.5".')
    return ArchException(**row, targets=targets)


def _projects(value: object) -> tuple[dict[str, Any], ...]:
    readers = {key: read for key, read in _READERS.items() if key not in LIST_KEYS}
    entries = [each if isinstance(each, dict) else {"source": each} for each in as_list(value)]
    if not entries:
        raise InputError("the list is empty.")
    for number, entry in enumerate(entries, 1):
        try:
            if "published" in entry:
                raise InputError("`published` is for the whole list. Move it to the top of the file.")
            if not read_table(entry, {"source": read_text, **readers}).get("source", "").strip():
                raise InputError('it needs a `source`: a folder, a git URL, an sdist, or "NAME==VERSION".')
        except InputError as error:
            raise InputError(f"project {number}: {error}") from None
    return tuple(entry | {"source": read_text(entry["source"]).strip()} for entry in entries)


def _published(value: object) -> Path | Address:
    """The top of the site, also if the address of its page or its pip index was copied."""
    return parse_location(
        re.sub(r"/(simple/?|index\.html|release\.json)$", "", read_text(value).strip()), "this"
    )


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise InputError(f"{value!s} must be a whole number such as 1, without quotes.")
    return value


_READERS: dict[str, Callable[[object], Any]] = {
    "split": _flag,
    "cuda": _versions(axes.parse_cuda, axes.cuda_choices),
    "torch": _versions(axes.parse_torch, axes.torch_choices),
    "python": _versions(axes.parse_python, python_choices),
    "arch_list": _arch_list,
    "arch_exceptions": lambda value: tuple(map(_arch_exception, as_list(value))),
    "platforms": _versions(parse_platform, platforms),
    "without_binding": _versions(parse_platform, platforms),
    "cuda_home": _by_cuda(lambda text: Path(os.path.expanduser(read_text(text)))),  # noqa: PTH111
    "cuda_image": _by_cuda(_image),
    "environment": _environment,
    "subdirectory": parse_subdirectories,
    "patches": lambda value: tuple(Path(text.replace("\\", "/")) for text in _texts(value)),
    "abi3": _flag,
    "override_arch_flags": _flag,
    "repairs": _flag,
    "fast_build": _flag,
    "build_requires": _requirements,
    "conda_packages": _texts,
    "test_requires": _requirements,
    "max_size": lambda value: parse_size(read_text(value)),
    "release_file": _release_file,
    "test_command": parse_command,
    "torch_index": _address,
    "conda": parse_conda,
    "projects": _projects,
    "published": _published,
    "post_release": _count,
}
