"""Statistics over a run's samples."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

from .subjects import OURS
from .suite import Results

Clock = Literal["wall", "cpu"]
CLOCKS: tuple[Clock, ...] = ("wall", "cpu")
P99_SAMPLES = 100


def p99(values: Sequence[float]) -> float | None:
    """By nearest rank. `None` for so few values that it would be their maximum."""
    if len(values) < P99_SAMPLES:
        return None
    return sorted(values)[math.ceil(len(values) * 99 / 100) - 1]


def median_costs(results: Results, unit: str, size: int, clock: Clock) -> dict[str, float]:
    samples: dict[str, list[float]] = {}
    for cost in results.costs:
        if (cost.unit, cost.earlier_items) == (unit, size):
            samples.setdefault(cost.library, []).append(getattr(cost, clock))
    return {library: median(values) for library, values in samples.items()}


def advantage(costs: dict[str, float]) -> float | None:
    """The best peer's cost over ours. `None` without both, or if noise made one negative."""
    peers = [cost for library, cost in costs.items() if library != OURS.name]
    if not peers or OURS.name not in costs or min(costs.values()) <= 0:
        return None
    return min(peers) / costs[OURS.name]
