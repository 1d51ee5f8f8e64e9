"""From what the user typed to folders to build and published wheels to take. No project's code runs."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelship.catalog.manifest import Artifact
from kernelship.install.destination import Destination
from kernelship.install.indexes import Published
from kernelship.project import build_scripts
from kernelship.project.discovery import find_extensions
from kernelship.project.folder_choice import NothingToBuildError
from kernelship.project.git import git
from kernelship.project.project import Project
from kernelship.project.remote import GitUrl, parse_source
from kernelship.project.sdist import SDIST_SUFFIXES
from kernelship.system import terminal
from kernelship.system.cache import Cache
from kernelship.system.errors import InputError
from kernelship.system.wording import listed, printable
from kernelship.toolchain.downloads import fetch_sdist

_READS_A_VARIABLE = r"\b(?:environ|getenv)\b"
_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]+)["']""")
# These describe the user's machine or its toolchain, and the build has its own.
_NOT_THE_PROJECTS = re.compile(
    r"(?:CONDA|CUDA|CUDNN|CMAKE|CCACHE|KERNELSHIP|PYTHON|TORCH|LD|LC|VIRTUAL)(?:_.*|[A-Z]*)|.*PROXY"
    r"|(?:C|CPLUS_INCLUDE_|C_INCLUDE_|LIBRARY_|PKG_CONFIG_)?PATH|.*(?:TOKEN|SECRET|PASSWORD|KEY(?![A-Z]{2})).*"
    r"|CC|CXX|NVCC|CI|HOME|USER|TMPDIR|MAX_JOBS|FORCE_CUDA|(?:C|CPP|CXX)FLAGS"
)


@dataclass(frozen=True, kw_only=True)
class InstallSource:
    """One extension. It has a project to build, or else a published wheel."""

    name: str
    """For messages."""
    argument: str
    """What names it to `kernelship install`. It holds no password."""
    project: Project | None = None
    wheel: Artifact | None = None

    @property
    def checkout(self) -> Path | None:
        """The top of the user's own copy. An sdist or a git URL leaves none to import from."""
        if not self.project or self.project.unpacked:
            return None
        return _repository_of(self.project.folder)


def _repository_of(folder: Path) -> Path:
    """The folder itself, unless git tracks something in it."""
    top = git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")
    return Path(top).resolve() if top and git(folder, "ls-files") else folder


def find_sources(
    arguments: Sequence[str],
    config: Path | None,
    destination: Destination,
    published: Published | None,
    cache: Cache,
) -> list[InstallSource]:
    found = list[InstallSource]()
    for text in arguments:
        if requirement := _as_name(text):
            found += _by_name(requirement, config, destination, published, cache)
        else:
            found += _by_place(text, config)
    # `.` and `ops` may name one folder twice.
    return list(
        {each.argument if each.checkout else (each.argument, each.name): each for each in found}.values()
    )


def _as_name(text: str) -> Requirement | None:
    if text.lower().endswith(".whl"):
        raise InputError(
            f"{printable(Path(text).name)} is a wheel, and there is nothing to build. "
            "Check it with `kernelship doctor`, and install it with pip."
        )
    if os.path.lexists(text) or text.lower().endswith(SDIST_SUFFIXES) or re.search("[/:]", text):
        return None
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise InputError(f"{text!r} is not a folder, an sdist, a git URL or a package's name.") from None


def _by_name(
    requirement: Requirement,
    config: Path | None,
    destination: Destination,
    published: Published | None,
    cache: Cache,
) -> Iterator[InstallSource]:
    name = canonicalize_name(requirement.name)
    if name == "torch":
        raise InputError(
            "kernelship builds extensions for the torch that you have, and never installs torch."
        )
    if published:
        wheels = published.wheels(lambda each: each.project == name and each.version in requirement.specifier)
        if wheel := published.choose(wheels, destination):
            yield InstallSource(name=wheel.name, argument=str(requirement), wheel=wheel)
            return
        reason = f"no wheel of {requirement} that fits" if wheels else f"no {requirement}"
        terminal.say(f"The index has {reason}, so its source is taken from PyPI.", "yellow")
    sdist, _ = fetch_sdist(requirement, destination.python.full_version, cache)
    try:
        projects = Project.load_all(sdist, config)
    except NothingToBuildError:
        projects = []
    # Anyone can own a name on PyPI, and a slip of the keyboard must not run their code.
    if not (projects and any(each.cuda for each in find_extensions(projects[0].folder, sdist=True))):
        raise InputError(
            f"{requirement.name} is not a folder here, and {printable(sdist.name)} from PyPI has no "
            "CUDA extension, so none of its code was run. If you do mean that package, install it with pip."
        )
    yield from (
        InstallSource(name=each.name, argument=str(requirement), project=_with_variables(each))
        for each in projects
    )


def _by_place(text: str, config: Path | None) -> Iterator[InstallSource]:
    place = parse_source(text)
    if isinstance(place, Path) and not place.exists():
        raise InputError(f"{text!r} doesn't exist. Give a folder, an sdist, a git URL or a name from PyPI.")
    try:
        within = _in_its_repository(place.resolve()) if isinstance(place, Path) and not config else []
        projects = within or Project.load_all(text, config, host_only=True)
    except NothingToBuildError as error:
        raise InputError(f"{error} {_compiles_itself(error.folder)}".strip()) from None
    first = projects[0]
    if not (first.config.written or find_extensions(first.folder, sdist=first.is_sdist)):
        shown = first.folder if not first.unpacked else first.name
        advice = _compiles_itself(first.folder) or "Install it with pip."
        raise InputError(f"{shown} has no extension: its build compiles nothing. {advice}")
    if isinstance(place, GitUrl) and not place.subdirectory and first.config.subdirectory.name:
        terminal.say(
            f"Only the extensions of {place.address} are installed, and not the rest of its code. "
            "To run that, clone it and use `kernelship install` in the clone.",
            "yellow",
        )
    for project in projects:
        if isinstance(place, GitUrl):
            argument = f"{place.address}@{place.ref}" if place.ref else str(place.address)
        else:
            argument = str(
                place.resolve() if project.unpacked else project.folder / project.config.subdirectory
            )
        yield InstallSource(name=project.name, argument=argument, project=_with_variables(project))


def _in_its_repository(folder: Path) -> list[Project]:
    """The extensions in a subfolder, as the whole repository builds them: a build may reach outside it."""
    if not folder.is_dir() or (top := _repository_of(folder)) == folder:
        return []
    if not any((top / each.path).is_relative_to(folder) for each in find_extensions(top)):
        return []
    projects = Project.load_all(top, host_only=True)
    return [each for each in projects if (each.folder / each.config.subdirectory).is_relative_to(folder)]


def _compiles_itself(folder: Path) -> str:
    scripts = (file for depth in range(4) for file in build_scripts.files_like(folder, "*/" * depth + "*.py"))
    pattern = re.compile(rb"cpp_extension(?:\.| import [^\n]*)\bload")
    script = next((file for file in scripts if pattern.search(file.read_bytes())), None)
    if not script:
        return ""
    return (
        f"{printable(str(script.relative_to(folder)))} compiles its code while it runs, "
        "so start your program with: kernelship run -- python ..."
    )


def _with_variables(project: Project) -> Project:
    """A build inherits no variables, but `WITH_FP16=1 kernelship install` must work as it does with pip."""
    lines = build_scripts.find_lines(project.folder / project.config.subdirectory, _READS_A_VARIABLE)
    names = {name for line in lines for name in _QUOTED_NAME.findall(line.text)}
    given = {
        name: os.environ[name]
        for name in sorted(names & set(os.environ))
        if not _NOT_THE_PROJECTS.fullmatch(name)
    }
    if not given:
        return project
    terminal.say(f"{printable(project.name)} reads {listed(given)} from your environment.")
    variables = {**project.config.environment, **given}
    return replace(project, config=replace(project.config, environment=variables))
