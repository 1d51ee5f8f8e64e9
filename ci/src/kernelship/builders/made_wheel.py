"""Packs what a Makefile or CMake made into a wheel, under the names by which the project imports it."""

import json
import re
import shutil
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from kernelship.builders.in_place import MadeFiles
from kernelship.builders.run import Run
from kernelship.builders.tools import journal
from kernelship.compiler.journal import note
from kernelship.project.build_scripts import stated_version
from kernelship.project.config import pyproject_in
from kernelship.system.errors import KernelshipError
from kernelship.system.wording import listed, printable
from kernelship.wheel.archive import WheelTree

PLACES = "places.json"
"""In such a wheel's .dist-info: for each member that the build made, its path from the checkout's top."""


def pack_made_files(run: Run, made: MadeFiles, python: str, platform: str, scratch: Path) -> Path | None:
    """None if the build only prepared for its setup.py, which has yet to make the module."""
    libraries = _libraries(made)
    if run.extension.has_setup and not any(map(_is_module, libraries)):
        note(
            str(journal(scratch)),
            f"said {run.extension.system} was run before setup.py, which needs what it compiles.",
        )
        return None
    if not libraries:
        raise KernelshipError(f"{run.extension.system} ran without an error, but made no library (*.so).")
    stem = run.distribution.lower().replace("-", "_")
    members = dict(member for library in libraries for member in _members(library, made.top, stem))
    tree = WheelTree(scratch / "made")
    for name, file in members.items():
        (tree.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tree.root / name)

    version = stated_version(run.build_root, pyproject_in(run.build_root))
    info, tag = tree.root / f"{stem}-{version}.dist-info", f"cp{python.replace('.', '')}"
    # Before 3.8, the ABI's tag said that Python has its own allocator.
    abi = tag + "m" * (python in ("3.6", "3.7"))
    places = {
        name: file.relative_to(made.top).as_posix() for name, file in members.items() if file in made.files
    }
    info.mkdir()
    for name, text in {
        "METADATA": f"Metadata-Version: 2.1\nName: {run.distribution}\nVersion: {version}\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: kernelship\nRoot-Is-Purelib: false\n"
        f"Tag: {tag}-{abi}-linux_{platform}\n",
        PLACES: json.dumps(places, indent=1) + "\n",
    }.items():
        (info / name).write_text(text, encoding="utf-8")
    packed = printable(listed(name for name in members if name.endswith(".so")))
    note(
        str(journal(scratch)),
        f"said {run.extension.system} made no wheel; {run.distribution} was packed with {packed}.",
    )
    (scratch / "built").mkdir()
    return tree.pack(scratch / "built")


def _libraries(made: MadeFiles) -> list[Path]:
    """One that was copied out of the build folder counts where it was copied to."""

    def in_build(file: Path) -> bool:
        return "build" in file.relative_to(made.top).parts

    libraries = [file for file in made.files if file.suffix == ".so"]
    delivered = {file.name for file in libraries if not in_build(file)}
    return [file for file in libraries if not (in_build(file) and file.name in delivered)]


def _is_module(library: Path) -> bool:
    return f"PyInit_{library.name.partition('.')[0]}\0".encode() in library.read_bytes()


def _members(library: Path, top: Path, stem: str) -> Iterator[tuple[str, Path]]:
    """A library in a package comes with that package. Those around it are left empty, as namespaces."""
    folders = takewhile(lambda folder: folder != top, library.parents)
    packages = [folder for folder in folders if (folder / "__init__.py").is_file()]
    if not packages or re.search(r"[^\w/]|/build/", f"/{library.parent.relative_to(packages[-1].parent)}/"):
        yield library.name if _is_module(library) else f"{stem}/{library.name}", library
        return
    modules = packages[0].rglob("*.py") if packages[0] == library.parent else ()
    for file in (library, *modules):
        if file.name != "setup.py" and "build" not in file.relative_to(packages[0]).parts:
            yield file.relative_to(packages[-1].parent).as_posix(), file
