"""What trio-agent aims for, judged on one run."""

from collections.abc import Callable, Iterator
from statistics import median

import attrs

from .subjects import OURS
from .suite import Plan, Results
from .summary import CLOCKS, advantage, median_costs

TIMES_CHEAPER = 2


@attrs.frozen
class Verdict:
    target: str
    measured: str = ""
    met: bool | None = None
    """`None` if the run did not measure it."""


def judge(plan: Plan, results: Results) -> Iterator[Verdict]:
    yield _latency(results, "Streaming interrupt, p50", "streaming", median, 2)
    yield _latency(results, "Tool that ignores the request, max", "ignoring-tool", max, 110)
    yield _latency(results, "Tool that shields itself, max", "shielded-tool", max, 110)
    for unit in ("turn", "tool step"):
        for size in plan.history_sizes:
            yield _cost(results, unit, size)


def _latency(
    results: Results,
    title: str,
    phase: str,
    statistic: Callable[[list[float]], float],
    limit_ms: float,
) -> Verdict:
    target = f"{title}: at most {limit_ms} ms"
    ours = [t.latency for t in results.trials if (t.library, t.phase) == (OURS.name, phase)]
    if not ours:
        return Verdict(target)
    measured_ms = statistic(ours) * 1000
    return Verdict(target, f"{measured_ms:.2f} ms", measured_ms <= limit_ms)


def _cost(results: Results, unit: str, size: int) -> Verdict:
    target = f"A {unit} after {size} items: at least {TIMES_CHEAPER}x cheaper than the best peer"
    wall, cpu = (advantage(median_costs(results, unit, size, clock)) for clock in CLOCKS)
    if wall is None or cpu is None:
        return Verdict(target)
    return Verdict(target, f"{wall:.2f}x wall, {cpu:.2f}x CPU", min(wall, cpu) >= TIMES_CHEAPER)
