"""What was measured for each case, how it stands against its targets, and the summary of each sweep."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from .case import Case

OURS = "ops"


@dataclass(kw_only=True)
class Result:
    case: Case
    megabytes: float
    differences: dict[str, float]
    wall_ms: dict[str, float] = field(default_factory=dict)
    kernels: dict[str, dict[str, float]] = field(default_factory=dict)

    def gpu_ms(self, name: str = OURS) -> float:
        return sum(self.kernels[name].values())

    @property
    def ratio(self) -> float | None:
        times = {
            name: wall if self.case.in_wall_time else self.gpu_ms(name) for name, wall in self.wall_ms.items()
        }
        ours = times.pop(OURS)
        return min(times.values()) / ours if times else None

    def misses(self) -> Iterator[str]:
        case = self.case
        for name, difference in self.differences.items():
            if case.tolerance is not None and difference > case.tolerance:
                yield f"differs from {name} by {difference:.1e}, allowed {case.tolerance:g}"
        if case.target_ratio and self.ratio and self.ratio < case.target_ratio:
            yield f"{self.ratio:.2f} times the best peer, target {case.target_ratio:g}"
        if case.target_ms and self.gpu_ms() > case.target_ms:
            yield f"{self.gpu_ms():.4f} ms, target {case.target_ms:g}"
        if case.max_megabytes and self.megabytes > case.max_megabytes:
            yield f"{self.megabytes:.1f} MB, at most {case.max_megabytes:g}"


def show(result: Result, *, kernels: bool) -> None:
    ratio = f"{result.ratio:.2f} times the best peer" if result.ratio else "no peer was timed"
    limit = f", {result.gpu_ms() / result.case.limit_ms:.1f} times the limit" if result.case.limit_ms else ""
    print(f"{result.case.name}: {ratio}{limit}, {result.megabytes:.1f} MB")
    for name, wall in result.wall_ms.items():
        print(f"  {name:<28} {result.gpu_ms(name):9.4f} ms GPU {wall:9.4f} ms wall")
        for kernel, ms in result.kernels[name].items() if kernels and name == OURS else ():
            print(f"      {ms:9.4f}  {kernel[:80]}")


def summarise(results: Sequence[Result]) -> list[str]:
    """Prints a row for each sweep, and returns the targets that were missed."""
    sweeps = defaultdict(list)
    for result in results:
        sweeps[result.case.sweep or result.case.name].append(result)
    misses = [f"{each.case.name}: {miss}" for each in results for miss in each.misses()]
    print(f"\n{'':<48}{'':>6}{'times the best peer':>22}{'times the limit':>22}")
    print(f"{'':<48}{'cases':>6}{'mean':>14}{'worst':>8}{'mean':>14}{'worst':>8}")
    in_gpu_time = [each for each in results if not each.case.in_wall_time]
    totals = {"all that are compared in GPU time": in_gpu_time} if in_gpu_time else {}
    for sweep, members in (sweeps | totals).items():
        ratios = [each.ratio for each in members if each.ratio]
        gaps = [each.gpu_ms() / each.case.limit_ms for each in members if each.case.limit_ms]
        speed = f"{geometric_mean(ratios):14.2f}{min(ratios):8.2f}" if ratios else f"{'not checked':>22}"
        room = f"{geometric_mean(gaps):14.1f}{max(gaps):8.1f}" if gaps else ""
        print(f"{sweep:<48}{len(members):>6}{speed}{room}")
        target = members[0].case.target_mean
        if sweep in sweeps and target and ratios and geometric_mean(ratios) < target:
            misses.append(f"{sweep}: a geometric mean of {geometric_mean(ratios):.2f}, target {target:g}")
    return misses
