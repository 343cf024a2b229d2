"""Choose the runs: one for every step, or many at random."""

import itertools
import math
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Unpack

from ._host import current_host
from ._options import Options, Settings
from ._plans import CANCEL_ALL, Plan, RandomTrigger, Trigger
from ._report import ChaosFailure, Report, explain
from ._rig import Outcome, Rig, Scenario

_VARIES = (
    "Steps vary between runs (the real clock, threads, I/O or chance), "
    "so a replay may need several tries."
)
_CARRIES_STATE = (
    "The scenario passed without a fault at first, and now fails without one: state carries over "
    "between runs (a fixture, a file, a global). A replay starts afresh, and may pass."
)


def sweep(
    scenario: Scenario,
    *,
    faults: int = 1,
    replay: str | None = None,
    on_run: Callable[[Report], object] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Run `scenario` undisturbed, then once for each of its faults at each step.

    `scenario` is an async function that takes a `Chaos`, or nothing. If it names no fault, it is
    cancelled as a whole. With `faults=2`, each run is also followed up with every second fault at
    every later step, and so on. The first run that fails raises `ChaosFailure`.
    """
    __tracebackhide__ = True
    _require_positive(faults=faults)
    campaign = _Campaign(scenario, options, on_run)
    return campaign.conduct(replay, partial(campaign.sweep_after, faults=faults))


def fuzz(
    scenario: Scenario,
    *,
    runs: int = 200,
    faults: int = 3,
    replay: str | None = None,
    on_run: Callable[[Report], object] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Run `scenario` undisturbed, then `runs` times with up to `faults` faults at random steps.

    Each run has a task order of its own. All of it follows from `seed`.
    """
    __tracebackhide__ = True
    _require_positive(runs=runs, faults=faults)
    campaign = _Campaign(scenario, options, on_run)
    return campaign.conduct(replay, partial(campaign.fuzz_after, runs=runs, faults=faults))


def _require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")


class _Campaign:
    def __init__(
        self, scenario: Scenario, options: Options, on_run: Callable[[Report], object] | None
    ) -> None:
        self._options = options
        self._settings = Settings(**options)
        self._rig = Rig(scenario, self._settings)
        self._on_run = on_run
        self._host = current_host.get()
        self._report = Report(planned_runs=1, repeatable=self._settings.clock == "virtual")
        self._started = time.perf_counter()

    def conduct(self, replay: str | None, explore: Callable[[Outcome], None]) -> Report:
        __tracebackhide__ = True
        replay = (self._host and self._host.begin_sweep()) or replay
        with self._rig:
            if replay is not None:
                self._replay(Plan.parse(replay))
                return self._report
            calm = self._run(self._settings.seed, Plan(self._settings.seed))
            for fault, window in calm.windows.items():
                if len(window) <= (fault == CANCEL_ALL):  # whose step 0 precedes the scenario
                    raise self._nothing_injected(f"never waits while {fault!r} is on offer")
            explore(calm)
        if not self._report.injected_runs:
            raise self._nothing_injected("ended before any fault fired, in every run")
        return self._report

    def sweep_after(self, parent: Outcome, faults: int) -> None:
        """Add each fault at each step to `parent`. The faults take turns: early steps go first."""
        __tracebackhide__ = True
        windows = {fault: window for fault, window in parent.windows.items() if window}
        self._report.planned_runs += sum(len(window) + 1 for window in windows.values())
        for offset in itertools.count():
            if not windows:
                return
            for fault, window in list(windows.items()):
                plan = parent.plan.then(fault, window.start + offset)
                outcome = self._run(plan.seed, plan)
                fired, expected = outcome.plan == plan, offset < len(window)
                if fired != expected:
                    self._report.repeatable = False
                if fired and faults > 1:
                    self.sweep_after(outcome, faults - 1)
                if not expected and fired:
                    self._report.planned_runs += 1
                elif not expected:
                    del windows[fault]

    def fuzz_after(self, calm: Outcome, runs: int, faults: int) -> None:
        __tracebackhide__ = True
        chance = random.Random(calm.plan.seed)
        cancel_all = CANCEL_ALL in calm.windows
        span = len(calm.windows[CANCEL_ALL]) if cancel_all else calm.span
        self._report.planned_runs += runs
        for _ in range(runs):
            trigger = RandomTrigger(chance, most=faults, span=span, cancel_all=cancel_all)
            self._run(chance.getrandbits(32), trigger)

    def _replay(self, plan: Plan) -> None:
        __tracebackhide__ = True
        if self._run(plan.seed, plan).plan != plan:
            raise self._nothing_injected(
                f"ended before every fault of {str(plan)!r} had fired: its steps have changed"
            )

    def _run(self, seed: int, trigger: Trigger) -> Outcome:
        __tracebackhide__ = True
        outcome = self._rig.run(seed, trigger)
        report = self._report
        report.runs += 1
        report.seconds = time.perf_counter() - self._started
        if outcome.plan.injections:
            report.injected_runs += 1
            report.injections.update(fault for fault, _ in outcome.plan.injections)
            if self._host:
                self._host.injected_runs += 1
        if outcome.error is not None:
            raise self._failure(outcome) from outcome.error
        if self._on_run:
            self._on_run(report)
        return outcome

    def _failure(self, outcome: Outcome) -> ChaosFailure:
        remarks = [] if self._report.repeatable else [_VARIES]
        calm = Plan(self._settings.seed)
        if self._report.runs > 1 and self._rig.run(calm.seed, calm).error:
            remarks.append(_CARRIES_STATE)
        message = explain(self._rig.name, outcome, remarks, self._replay_line(str(outcome.plan)))
        return ChaosFailure(message, self._report, outcome.plan)

    def _replay_line(self, token: str) -> str:
        if self._host:
            return self._host.replay_command(token)
        keywords = {**self._options, "replay": token}
        keywords.pop("seed", None)
        arguments = (
            f"{name}=math.inf" if value == math.inf else f"{name}={value!r}"
            for name, value in keywords.items()
        )
        return f"sweep({self._rig.name}, {', '.join(arguments)})"

    def _nothing_injected(self, reason: str) -> ChaosFailure:
        return ChaosFailure(f"Nothing was tested: {self._rig.name} {reason}.", self._report)
