"""What trio-agent aims for, and how one run is judged."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median

import attrs

from .samples import Sample, Unit, by_figure, p99, show, values
from .subjects import FLOOR, OURS

Contenders = Mapping[str, Sequence[Sample]]

_STATISTICS: dict[str, Callable[[list[float]], float | None]] = {
    "": median,
    "p99": p99,
    "max": max,
}


@attrs.frozen
class Verdict:
    goal: str
    measured: str = ""
    met: bool | None = None
    """`None` if the run did not measure it."""


def advantage(contenders: Contenders) -> float | None:
    """The best rival's median over ours. `None` without both, or if noise made one negative."""
    medians = {name: median(values(samples)) for name, samples in contenders.items()}
    medians.pop(FLOOR.name, None)
    ours = medians.pop(OURS.name, 0)
    best = min(medians.values(), default=0)
    return best / ours if min(ours, best) > 0 else None


def _faults(samples: Sequence[Sample]) -> list[str]:
    """Speed counts for nothing if we broke a promise. Work may go on only with a warning."""
    return sorted(
        {
            check
            for sample in samples
            for check, passed in sample.checks.items()
            if passed is False and not (check == "Stopped" and sample.checks.get("Warned"))
        }
    )


def _verdict(goal: str, measured: str, met: bool, ours: Sequence[Sample]) -> Verdict:
    if faults := _faults(ours):
        return Verdict(goal, f"{measured}, but failed: {', '.join(faults)}", False)
    return Verdict(goal, measured, met)


@attrs.frozen
class Ahead:
    """The best rival's median is at least `times` ours."""

    figure: str
    times: float

    def judge(self, samples: Sequence[Sample]) -> Verdict:
        wanted = f"{self.times:g}x less than" if self.times > 1 else "no more than"
        if self.times < 1:
            wanted = f"at most {1 / self.times:g}x"
        goal = f"{self.figure}: {wanted} the best rival"
        contenders = by_figure(samples).get(self.figure, {})
        if (ratio := advantage(contenders)) is None:
            return Verdict(goal)
        measured = f"{ratio:.2f}x less" if ratio >= 1 else f"{1 / ratio:.2f}x more"
        return _verdict(goal, measured, ratio >= self.times, contenders[OURS.name])


@attrs.frozen
class AtMost:
    figure: str
    limit: float
    statistic: str = ""
    """"p99", "max", or by default the median."""
    unit: Unit = "seconds"

    def judge(self, samples: Sequence[Sample]) -> Verdict:
        subject = ", ".join(filter(None, (self.figure, self.statistic)))
        goal = f"{subject}: at most {show(self.limit, self.unit)}"
        ours = by_figure(samples).get(self.figure, {}).get(OURS.name)
        if not ours or (value := _STATISTICS[self.statistic](values(ours))) is None:
            return Verdict(goal)
        return _verdict(goal, show(value, self.unit), value <= self.limit, ours)


@attrs.frozen
class Flat:
    """The median does not grow from one figure to the other, by more than a share for noise."""

    small: str
    large: str
    share: float

    def judge(self, samples: Sequence[Sample]) -> Verdict:
        goal = f"{self.large}: at most {self.share:.0%} above the shorter history's"
        found = [
            values(s for s in samples if s.figure == each) for each in (self.small, self.large)
        ]
        if not all(found):
            return Verdict(goal)
        growth = median(found[1]) / median(found[0]) - 1
        return Verdict(goal, f"{growth:+.0%}", growth <= self.share)


Goal = Ahead | AtMost | Flat
