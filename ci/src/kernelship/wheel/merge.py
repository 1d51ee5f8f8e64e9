"""Makes one wheel of the several that a setup.py writes if it calls setup() more than once."""

from collections.abc import Sequence
from configparser import ConfigParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelship.wheel.archive import WheelTree, serves_every_python


def merge(wheels: Sequence[Path], folder: Path) -> Path:
    """It has the first one's name and version. A later file replaces an earlier, as it would if installed."""
    first, *others = trees = [WheelTree.unpack(wheel, folder / str(n)) for n, wheel in enumerate(wheels)]
    narrowest, _ = min(
        zip(trees, wheels, strict=True), key=lambda each: (each[0].is_pure, serves_every_python(each[1]))
    )
    (first.dist_info / "WHEEL").write_bytes((narrowest.dist_info / "WHEEL").read_bytes())
    _merge_requirements(trees)
    _merge_entry_points(trees)
    for other in others:
        for file in other.files:
            top, *rest = file.relative_to(other.root).parts
            if not top.endswith(".dist-info"):
                top = f"{first.dist_info.stem}.data" if top.endswith(".data") else top
                target = first.root.joinpath(top, *rest)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    # It would list only the first one's modules, and tools that lack it read RECORD.
    (first.dist_info / "top_level.txt").unlink(missing_ok=True)
    return first.pack(folder)


def _merge_requirements(trees: Sequence[WheelTree]) -> None:
    """One may require another, which no index will have."""
    headers = [tree.headers("METADATA") for tree in trees]
    own = {canonicalize_name(each["Name"]) for each in headers}
    lines = dict.fromkeys(line for each in headers for line in each.get_all("Requires-Dist", []))
    needed = [line for line in lines if canonicalize_name(Requirement(line).name) not in own]
    trees[0].set_header("METADATA", "Requires-Dist", needed)


def _merge_entry_points(trees: Sequence[WheelTree]) -> None:
    groups = ConfigParser(delimiters="=", interpolation=None)
    groups.optionxform = str  # type: ignore[assignment, method-assign]
    if groups.read([tree.dist_info / "entry_points.txt" for tree in trees], encoding="utf-8"):
        with (trees[0].dist_info / "entry_points.txt").open("w", encoding="utf-8") as file:
            groups.write(file)
