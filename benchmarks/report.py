"""A run as Markdown."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from statistics import median

from .costs import DELTAS, STEPS, UNITS
from .subjects import OURS
from .suite import Plan, Results
from .summary import CLOCKS, P99_SAMPLES, advantage, median_costs, p99
from .targets import judge

Row = Sequence[str]

_CHECKS = {
    "Stopped": "stopped",
    "Warned": "warned",
    "History valid": "history_valid",
    "Input kept": "input_kept",
    "Text kept": "text_kept",
}
_OUTCOMES = {True: "met", False: "**missed**", None: "not measured"}


def markdown(machine: Mapping[str, str], plan: Plan, results: Results) -> str:
    parts = ["\n".join(f"- {name}: {value}" for name, value in machine.items())]
    if results.trials:
        head = ["Phase", "Library", "n", "p50", "p99", "max", *_CHECKS]
        parts += [
            "### Interrupt latency (ms)",
            _table(head, _interrupt_rows(plan, results)),
            f"A p99 needs {P99_SAMPLES} samples, so rows with fewer have none. trio-agent runs a "
            "command with its own `exec_command`, the peers with a plain subprocess tool.",
        ]
    if results.costs:
        names = [library.name for library in plan.libraries]
        head = ["Unit", "Earlier items", "Clock", *names, f"Best peer / {OURS.name}"]
        parts += [
            "### Costs",
            _table(head, _cost_rows(plan, results)),
            f"Medians of {plan.rounds} rounds. A tool step is from a turn of {STEPS} steps. A "
            f"delta is from an answer of {DELTAS:,}, each delivered as an event of its own.",
        ]
    verdicts = ([v.target, v.measured, _OUTCOMES[v.met]] for v in judge(plan, results))
    return "\n\n".join([*parts, "### Targets", _table(["Target", "Measured", "Result"], verdicts)])


def _interrupt_rows(plan: Plan, results: Results) -> Iterator[Row]:
    for phase, library in product(plan.phases, plan.libraries):
        trials = [t for t in results.trials if (t.phase, t.library) == (phase.name, library.name)]
        latencies = [trial.latency * 1000 for trial in trials]
        yield [
            phase.title if library == plan.libraries[0] else "",
            library.name,
            str(len(trials)),
            *map(_number, (median(latencies), p99(latencies), max(latencies))),
            *(_tally([getattr(trial, check) for trial in trials]) for check in _CHECKS.values()),
        ]


def _cost_rows(plan: Plan, results: Results) -> Iterator[Row]:
    for unit, size, clock in product(UNITS, plan.history_sizes, CLOCKS):
        symbol, scale = ("µs", 1e6) if unit == "delta" else ("ms", 1e3)
        costs = median_costs(results, unit, size, clock)
        yield [
            f"{unit} ({symbol})",
            str(size),
            "CPU" if clock == "cpu" else clock,
            *(_number(costs[library.name] * scale) for library in plan.libraries),
            _number(advantage(costs), "x"),
        ]


def _number(value: float | None, suffix: str = "") -> str:
    return "-" if value is None else f"{value:.{2 if value < 10 else 1}f}{suffix}"


def _tally(outcomes: Sequence[bool | None]) -> str:
    known = [outcome for outcome in outcomes if outcome is not None]
    if not known:
        return "-"
    if all(known):
        return "yes"
    return f"{sum(known)} of {len(known)}" if any(known) else "no"


def _table(head: Row, body: Iterable[Row]) -> str:
    rows = [head, *body]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
