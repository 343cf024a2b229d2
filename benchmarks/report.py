"""A run as Markdown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from .goals import Contenders, advantage
from .samples import Sample, by_figure, p99, show, values
from .subjects import FLOOR, LIBRARIES, OURS
from .suite import Results

Row = Sequence[str]

_OUTCOMES = {True: "met", False: "**missed**", None: "not measured"}
_ORDER = [*dict.fromkeys(library.name for library in LIBRARIES), "library", "server", "command"]


def sections(machine: Mapping[str, str], parts: Iterable[Results]) -> dict[str, str]:
    facts = "\n".join(f"- {name}: {value}" for name, value in machine.items())
    return {"machine": facts} | {part.name: "\n\n".join(_blocks(part)) for part in parts}


def updated_page(page: str, new: Mapping[str, str]) -> str:
    """Replace what stands between `<!-- NAME -->` and `<!-- /NAME -->`, for each section."""
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)",
        lambda old: f"{old[1]}{new[old[2]]}\n{old[3]}" if old[2] in new else old[0],
        page,
        flags=re.DOTALL,
    )


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (_ORDER.index(name) if name in _ORDER else 99, name))


def _blocks(part: Results) -> Iterator[str]:
    yield f"### {part.title}"
    if interrupts := [sample for sample in part.samples if sample.checks]:
        yield _latency_table(interrupts)
    if others := [sample for sample in part.samples if not sample.checks]:
        yield _median_table(others)
    if part.verdicts:
        verdicts = ([v.goal, v.measured, _OUTCOMES[v.met]] for v in part.verdicts)
        yield _table(["Goal", "Measured", "Result"], verdicts)
    for name, reason in part.failures.items():
        yield f"**`{name}` failed.** {reason}"


def _latency_table(samples: Sequence[Sample]) -> str:
    checks = list(dict.fromkeys(check for sample in samples for check in sample.checks))
    rows = []
    for figure, contenders in by_figure(samples).items():
        for place, name in enumerate(in_order(contenders)):
            trials, times = contenders[name], values(contenders[name])
            spread = map(show, (median(times), p99(times), max(times)))
            tallies = (_tally([trial.checks.get(check) for trial in trials]) for check in checks)
            rows.append(["" if place else figure, name, str(len(trials)), *spread, *tallies])
    return _table(["Interrupted", "Contender", "n", "p50", "p99", "max", *checks], rows)


def _median_table(samples: Sequence[Sample]) -> str:
    names = in_order(sample.contender for sample in samples)
    rows = [
        [
            figure,
            *(_median(contenders.get(name, ())) for name in names),
            *map(_times, (advantage(contenders), _distance_from_the_floor(contenders))),
        ]
        for figure, contenders in by_figure(samples).items()
    ]
    return _table(["Median", *names, "Best rival / ours", "Ours / floor"], rows)


def _distance_from_the_floor(contenders: Contenders) -> float | None:
    if not {OURS.name, FLOOR.name} <= set(contenders):
        return None
    ours, floor = (median(values(contenders[each.name])) for each in (OURS, FLOOR))
    return ours / floor if min(ours, floor) > 0 else None


def _median(samples: Sequence[Sample]) -> str:
    return show(median(values(samples)), samples[0].unit) if samples else "-"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def _tally(outcomes: Sequence[bool | None]) -> str:
    known = [outcome for outcome in outcomes if outcome is not None]
    if not known:
        return "-"
    if all(known):
        return "yes"
    return f"{sum(known)} of {len(known)}" if any(known) else "no"


def _table(head: Row, body: Iterable[Row]) -> str:
    """Without the columns that say nothing."""
    columns = [column for column in zip(head, *body, strict=True) if set(column[1:]) != {"-"}]
    widths = [max(3, *map(len, column)) for column in columns]
    rows: list[Row] = list(zip(*columns, strict=True))
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)
