"""What a run finds, and statistics over it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import attrs

P99_SAMPLES = 100

Unit = Literal["seconds", "bytes", "count"]
Checks = Mapping[str, bool | None]
"""By column title. `None` where the question did not arise."""


@attrs.frozen
class Sample:
    figure: str
    contender: str
    value: float
    unit: Unit = "seconds"
    checks: Checks = attrs.field(factory=dict)
    """What an interrupt left behind. Any other work gives no sample unless it was done right."""
    problem: str | None = None
    load: float | None = None
    """Deltas a second, over all sessions."""


def by_figure(samples: Iterable[Sample]) -> dict[str, dict[str, list[Sample]]]:
    """And then by contender."""
    figures: dict[str, dict[str, list[Sample]]] = {}
    for sample in samples:
        figures.setdefault(sample.figure, {}).setdefault(sample.contender, []).append(sample)
    return figures


def values(samples: Iterable[Sample]) -> list[float]:
    return [sample.value for sample in samples]


def p99(numbers: Sequence[float]) -> float | None:
    """By nearest rank. `None` for so few values that it would be their maximum."""
    if len(numbers) < P99_SAMPLES:
        return None
    return sorted(numbers)[math.ceil(len(numbers) * 99 / 100) - 1]


_SCALES: dict[Unit, list[tuple[float, str]]] = {
    "seconds": [(1, " s"), (1e-3, " ms"), (1e-6, " µs")],
    "bytes": [(1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1, " B")],
    "count": [(1, "")],
}


def show(value: float | None, unit: Unit = "seconds") -> str:
    if value is None:
        return "-"
    scales = _SCALES[unit]
    scale, symbol = next((each for each in scales if abs(value) >= each[0]), scales[-1])
    scaled = value / scale
    places = 0 if abs(scaled) >= 100 or scaled.is_integer() else 1 if abs(scaled) >= 10 else 2
    return f"{scaled:,.{places}f}{symbol}"
