"""Times the installed ops against its peers, in one run on one GPU. Exits 1 if a target is missed."""

import argparse
import importlib
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from threading import Barrier, BrokenBarrierError, Lock

import torch
from operators import measure
from operators.case import Case
from operators.report import OURS, Result, show, summarise

GROUPS = "overhead", "clouds", "earth_mover", "depth", "openpose", "voting", "deformable"


@dataclass(frozen=True, kw_only=True)
class Team:
    """The processes compile side by side, and then take turns to measure while the others are idle."""

    owners: dict[str, int]
    ready: Barrier
    turn: Lock


def difference(ours: object, theirs: object) -> float:
    if isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor):
        mine, other = ours.detach().double(), theirs.detach().double()
        both_nan = mine.isnan() & other.isnan()
        error = (mine - other).masked_fill(both_nan, 0).norm() / mine.nan_to_num().norm().clamp_min(1e-30)
        return float(error.nan_to_num(nan=float("inf")))
    assert isinstance(ours, tuple | list)
    assert isinstance(theirs, tuple | list)
    return max(difference(mine, other) for mine, other in zip(ours, theirs, strict=True))


def own_cases(args: argparse.Namespace, team: Team) -> Iterator[tuple[int, Case]]:
    cases = (
        case
        for group in args.groups or GROUPS
        for case in importlib.import_module(f"operators.{group}").cases()
    )
    for place, case in enumerate(cases):
        wanted = re.search(args.only, case.name)
        if wanted and team.owners.setdefault(case.name.partition(",")[0], os.getpid()) == os.getpid():
            yield place, replace(case, peers={}) if args.no_peers else case


def warm_up(case: Case) -> Result:
    print(f"preparing {case.name}", file=sys.stderr, flush=True)
    ours = case.ours()
    theirs = {name: peer() for name, peer in case.peers.items()}
    differences = (
        {} if case.tolerance is None else {name: difference(ours, each) for name, each in theirs.items()}
    )
    return Result(case=case, megabytes=measure.peak_megabytes(case.ours), differences=differences)


def work(args: argparse.Namespace, team: Team) -> dict[int, Result]:
    try:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(args.seed)
        results = {place: warm_up(case) for place, case in own_cases(args, team)}
        calls = [(each, {OURS: each.case.ours, **each.case.peers}) for each in results.values()]
        torch.cuda.synchronize()
        team.ready.wait()
        with team.turn:
            for result, each in calls:
                result.wall_ms = measure.wall_ms(each, samples=15 if result.case.in_wall_time else 1)
        team.ready.wait()
        # The profiler takes seconds to start.
        measure.kernel_ms([lambda: torch.zeros(1, device="cuda")], nullcontext())
        team.ready.wait()
        # Whoever went first would find a colder cache, so each case is run twice, and the second time counts.
        twice = [call for _, each in calls for call in 2 * list(each.values())]
        kernels = iter(measure.kernel_ms(twice, team.turn))
        for result, each in calls:
            result.kernels = {name: next(kernels) for name in 2 * list(each)}
    except BaseException:
        team.ready.abort()
        raise
    # The inputs stay in this process.
    return {
        place: replace(each, case=replace(each.case, ours=tuple, peers={})) for place, each in results.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; default: all"
    )
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="the cases whose names have this in them"
    )
    parser.add_argument("--no-peers", action="store_true", help="time ops alone, which compiles nothing")
    parser.add_argument("--kernels", action="store_true", help="also show the time of each kernel")
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile the peers; default: 1")
    parser.add_argument("--seed", type=int, default=0, help="for the inputs; default: 0")
    args = parser.parse_args()
    # The processes are forked, so that they share the imports. This one must not start CUDA before that.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    if args.jobs > 1:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    if not args.no_peers:
        importlib.import_module("torch._dynamo").config.recompile_limit = 256
        importlib.import_module("torch._inductor.compile_fx")
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager, ProcessPoolExecutor(args.jobs, context) as pool:
        team = Team(owners=manager.dict(), ready=manager.Barrier(args.jobs), turn=manager.Lock())
        jobs = [pool.submit(work, args, team) for _ in range(args.jobs)]
        # A process that fails breaks the barrier for the others, and its error is the one to show.
        jobs.sort(key=lambda job: isinstance(job.exception(), BrokenBarrierError))
        found = {place: result for job in jobs for place, result in job.result().items()}
    if not found:
        parser.error(f"no case's name matches {args.only}")
    results = [found[place] for place in sorted(found)]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for result in results:
        show(result, kernels=args.kernels)
    misses = summarise(results)
    for miss in misses:
        print(f"MISSED: {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
