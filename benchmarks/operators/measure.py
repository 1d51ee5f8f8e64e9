"""GPU time, wall time and peak memory of one call."""

import gc
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import torch
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], object]
RUNS = 15
# The kernel that marks the end of each run.
SLEEP = "spin_kernel"


def peak_megabytes(call: Call) -> float:
    """Above the inputs, results included."""
    # The collector, or autograd's thread, could free the tensors of an earlier call meanwhile.
    gc.disable()
    with torch.autograd.set_multithreading_enabled(False):
        call()  # cuBLAS allocates a workspace once for each thread.
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_stats()["requested_bytes.all.current"]
        call()
    gc.enable()
    return float(torch.cuda.memory_stats()["requested_bytes.all.peak"] - held) / 1e6


def wall_ms(calls: Mapping[str, Call], samples: int) -> dict[str, float]:
    """The median time of back-to-back calls. They take turns, so that all meet the same noise."""
    repeats = {name: max(1, min(50, int(3 / _time(call, 1)))) for name, call in calls.items()}
    rounds = [{name: _time(call, repeats[name]) for name, call in calls.items()} for _ in range(samples)]
    return {name: statistics.median(each[name] for each in rounds) for name in calls}


def kernel_ms(calls: Sequence[Call], turn: AbstractContextManager[object]) -> list[dict[str, float]]:
    """For each call, the time of each kernel, copy and memset, in the median one of several runs.

    It uses the GPU only within `turn`. Launches stay slower once the profiler has run.
    """
    with turn, profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for call in calls:
            for _ in range(RUNS):
                call()
                torch.cuda._sleep(0)
        torch.cuda.synchronize()
    events = [each for each in profiler.events() if each.device_type == torch.autograd.DeviceType.CUDA]
    runs: list[defaultdict[str, float]] = [defaultdict(float)]
    for event in sorted(events, key=lambda each: each.time_range.start):
        if SLEEP in event.name:
            runs.append(defaultdict(float))
        else:
            runs[-1][event.name] += event.device_time / 1000
    if runs.pop() or len(runs) != RUNS * len(calls) or not all(runs):
        raise RuntimeError("The profiler did not see every call run on the GPU.")
    by_call = (runs[first : first + RUNS] for first in range(0, len(runs), RUNS))
    return [dict(sorted(each, key=lambda run: sum(run.values()))[RUNS // 2]) for each in by_call]


def _time(call: Call, repeats: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()  # So that the GPU is busy, and autograd's thread awake, when the clock starts.
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / repeats
