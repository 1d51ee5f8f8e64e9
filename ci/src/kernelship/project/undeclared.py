"""Supplies what a build imports or includes, and the project neither declares nor carries."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelship.facts.undeclared import header_libraries, packages_by_module
from kernelship.project.build_scripts import find_lines
from kernelship.project.config import Config, pyproject_in
from kernelship.project.discovery import is_incidental
from kernelship.project.setup_script import setup_modules
from kernelship.system import terminal
from kernelship.system.wording import printable

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.M)


def with_undeclared(config: Config, top: Path) -> Config:
    """`top` is the snapshot. Each addition is told, with the line that needs it."""
    if config.split or not config.repairs:
        return config
    return replace(
        config,
        build_requires=(*config.build_requires, *_told(_requirements(config, top))),
        conda_packages=(*config.conda_packages, *_told(_headers(config, top))),
    )


def _told(needs: Iterator[tuple[str, str]]) -> list[str]:
    first: dict[str, str] = {}
    for package, reason in needs:
        if first.setdefault(package, reason) is reason:
            terminal.say(printable(f"{reason}; {package} was added to the build."), "yellow")
    return list(first)


def _requirements(config: Config, top: Path) -> Iterator[tuple[str, str]]:
    root, table = top / config.subdirectory, packages_by_module()
    system = pyproject_in(root).get("build-system")
    declared = _names(config.build_requires) | _names(isinstance(system, dict) and system.get("requires"))
    needs = [(each.module, f"{each.file.relative_to(top)}:{each.line}") for each in setup_modules(root)[1]]
    # setuptools calls Cython for such a source, and a Makefile asks pybind11 for its flags.
    hints = {"Cython": r"\.pyx[\"']", "pybind11": r"-m pybind11|find_package\s*\(\s*pybind11"}
    for module, pattern in hints.items():
        needs += [(module, str(config.subdirectory / line.place)) for line in find_lines(root, pattern)]
    for module, place in needs:
        if module in table and table[module] not in declared:
            yield table[module], f"{place} needs {module}, which the project doesn't declare"


def _headers(config: Config, top: Path) -> Iterator[tuple[str, str]]:
    declared = _names(config.conda_packages)
    libraries = [each for each in header_libraries() if not _names([each.package]) & declared]
    carried = "".join(f"/{file.relative_to(top).as_posix()}\n" for file in top.rglob("*"))
    root = top / config.subdirectory
    for file in sorted(root.rglob("*")):
        if (
            file.suffix in _SOURCES
            and file.is_file()
            and not is_incidental(file.relative_to(root).as_posix())
        ):
            text = file.read_text(encoding="utf-8", errors="replace")
            for include in _INCLUDE.finditer(text):
                library = next((each for each in libraries if include[1].startswith(each.includes)), None)
                if library and f"/{include[1]}\n" not in carried:
                    line = text.count("\n", 0, include.end()) + 1
                    place = f"{file.relative_to(top)}:{line}"
                    yield library.package, f"{place} includes {include[1]}, which the project doesn't carry"


def _names(requirements: object) -> set[str]:
    """Of pip's requirements or conda's."""
    lines = requirements if isinstance(requirements, list | tuple) else ()
    return {canonicalize_name(re.split(r"[^\w.-]", str(line).strip())[0]) for line in lines}
