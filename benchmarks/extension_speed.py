"""Times real projects from PyPI with and without kernelship's compilers. Exits 1 if a target is missed.

    python benchmarks/extension_speed.py [NAME ...] [--sdists FOLDER]

Run it with a Python that has torch, pip, ninja, setuptools-scm and kernelship, and with g++, cuobjdump and
CUDA_HOME. The stock side is `pip wheel --no-build-isolation`. Both use those compilers, with nothing cached.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from extensions.compilers import Machine
from extensions.kernels import kernels_of
from extensions.projects import PROJECTS, WITH_ATEN, WITH_PYTHON

from kernelship.builders.notices import read_journal
from kernelship.builders.tools import journal

SIX = "7.5;8.0;8.6;9.0;10.0;12.0+PTX"
# What the `.cu` files include, and the speed-up that is asked for with one Python.
TARGETS = {WITH_PYTHON: 4, WITH_ATEN: 2}
FOUR_PYTHONS, SLOWEST, MEMORY = 8, 1 / 1.1, 0.5
# Each takes the folder for the wheel, and then the source.
STOCK = ["-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--quiet", "--wheel-dir"]
OURS = [str(Path(__file__).with_name("extensions") / "backend.py")]


@dataclass(frozen=True)
class Cost:
    seconds: float
    """Of CPU, in all processes."""
    megabytes: int
    """Of the largest process."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    project: str
    stock: Cost
    ours: list[Cost]
    """For each Python in turn, with one cache."""
    retried: list[str]
    kernels: int
    differing: list[str]

    @property
    def speedup(self) -> float:
        return self.stock.seconds / self.ours[0].seconds

    @property
    def speedup_for_all(self) -> float:
        """The stock route shares nothing between Pythons, so it is run for one of them."""
        return self.stock.seconds * len(self.ours) / sum(cost.seconds for cost in self.ours)


def build(frontend: list[str], sdist: Path, scratch: Path, out: Path, variables: Mapping[str, str]) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    shutil.unpack_archive(sdist, scratch / "source", filter="data")
    line = [sys.executable, *frontend, str(out.resolve()), *map(str, (scratch / "source").iterdir())]
    variables = {**os.environ, **PROJECTS[out.parent.name].variables, **variables}
    _, status, usage = os.wait4(os.posix_spawn(line[0], line, variables), 0)
    if status:
        raise SystemExit(f"{sdist.name} could not be built.")
    cost = Cost(round(usage.ru_utime + usage.ru_stime, 1), usage.ru_maxrss // 1024)
    print(f"{out.parent.name}, {out.name}: {cost.seconds} s, {cost.megabytes} MB", flush=True)
    return cost


def compare(sdist: Path, machine: Machine, pythons: list[Path], out: Path) -> Comparison:
    """The two sides run at the same time, so that whatever else slows the machine slows both."""
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder, ours, retried = Path(name), [], []
        stock = pool.submit(build, STOCK, sdist, folder / "stock", out / "stock", machine.plain)
        for number, headers in enumerate(pythons):
            variables = machine.wrapped(folder / "cell", folder / "cache", headers)
            ours.append(build(OURS, sdist, folder / "cell", out / f"kernelship-{number}", variables))
            entries = read_journal(journal(folder / "cell").read_text())
            retried += entries["retried"] + entries["trapped"]
        stock_cost = stock.result()
    theirs, mine = (kernels_of(next((out / side).glob("*.whl"))) for side in ("stock", "kernelship-0"))
    return Comparison(
        project=out.name,
        stock=stock_cost,
        ours=ours,
        retried=retried,
        kernels=len(theirs | mine),
        differing=sorted(name for name in theirs | mine if theirs.get(name) != mine.get(name)),
    )


def verdicts(results: list[Comparison], *, six: bool) -> Iterator[tuple[str, bool]]:
    for headers, target in TARGETS.items():
        if six and (group := [each for each in results if PROJECTS[each.project].headers == headers]):
            mean = statistics.geometric_mean(each.speedup for each in group)
            yield f"{headers}: {mean:.1f} times as fast, target {target}", mean >= target
            if headers == WITH_PYTHON and len(group[0].ours) == 4:
                mean = statistics.geometric_mean(each.speedup_for_all for each in group)
                yield (
                    f"{headers}, four Pythons: {mean:.1f} times, target {FOUR_PYTHONS}",
                    mean >= FOUR_PYTHONS,
                )
    for each in results:
        memory, same = each.ours[0].megabytes / each.stock.megabytes, each.kernels - len(each.differing)
        yield f"{each.project}: {each.speedup:.1f} times as fast", each.speedup >= SLOWEST
        yield f"{each.project}: {memory:.2f} of the memory, target {MEMORY}", memory <= MEMORY
        yield f"{each.project}: {same} of {each.kernels} kernels are equal", 0 < same == each.kernels


def fetched(project: str, folder: Path) -> Path:
    if not (sdist := folder / f"{project}.tar.gz").exists():
        pip = [sys.executable, "-m", "pip", "download", "--no-build-isolation", "--no-deps"]
        requirement = "==".join(project.rsplit("-", 1))
        subprocess.run([*pip, "--no-binary=:all:", f"--dest={folder}", requirement], check=True)
    return sdist


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("projects", nargs="*", metavar="NAME", help=f"default: {' '.join(PROJECTS)}")
    add("--sdists", type=Path, default="build/sdists", help="where the sdists are, or are downloaded to")
    add("--out", type=Path, default="build/extension-speed", help="where the wheels go")
    add("--arch-list", default=SIX)
    add("--python-headers", type=Path, nargs="*", default=[], help="of other Pythons, to build for as well")
    args = parser.parse_args()
    if unknown := set(args.projects) - set(PROJECTS):
        parser.error(f"no such project: {', '.join(unknown)}")
    if missing := [name for name in ("g++", "ninja", "cuobjdump") if not shutil.which(name)]:
        parser.error(f"not on PATH: {', '.join(missing)}")
    machine = Machine(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), args.arch_list)
    pythons, results = [Path(sysconfig.get_path("include")), *map(Path.resolve, args.python_headers)], []
    for project in args.projects or PROJECTS:
        results.append(compare(fetched(project, args.sdists), machine, pythons, args.out / project))
        print(json.dumps(asdict(results[-1])), flush=True)
    judged = list(verdicts(results, six=args.arch_list == SIX))
    for verdict, met in judged:
        print(f"{'met' if met else 'MISSED'}: {verdict}")
    return 0 if all(met for _, met in judged) else 1


if __name__ == "__main__":
    sys.exit(main())
