"""What a sweep has to say, whether it passed or not."""

from collections import Counter
from collections.abc import Sequence

import attrs

from ._plans import Plan
from ._rig import Outcome


@attrs.define(kw_only=True)
class Report:
    """The counts of a sweep. `on_run` sees them grow."""

    runs: int = 0
    planned_runs: int = 0
    """The runs known to be needed so far: the total for a progress bar."""
    injected_runs: int = 0
    """The runs in which at least one fault fired."""
    injections: Counter[str] = attrs.Factory(Counter)
    """How often each fault fired."""
    repeatable: bool = True
    """False on the real clock, or once two runs that should have matched did not."""
    seconds: float = 0.0

    def __str__(self) -> str:
        counts = ", ".join(f"{name}: {count:,}" for name, count in self.injections.items())
        caveat = "" if self.repeatable else "; steps varied between runs, so some may be missed"
        return (
            f"{self.runs:,} runs in {self.seconds:.2f} s, "
            f"{self.injected_runs:,} with faults ({counts}){caveat}"
        )


class ChaosFailure(AssertionError):
    """A run failed, or there was nothing to inject. The run's own error is the `__cause__`."""

    def __init__(self, message: str, report: Report, plan: Plan | None = None) -> None:
        super().__init__(message)
        self.report = report
        self.injections = plan.injections if plan else ()
        """The (fault, step) pairs of the failing run."""
        self.replay = str(plan) if plan else None
        """The value for `replay=` that repeats it."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.report), vars(self)


def explain(name: str, outcome: Outcome, remarks: Sequence[str], replay_line: str) -> str:
    assert outcome.error is not None
    faults = ", then ".join(f"{fault!r} at step {step}" for fault, step in outcome.plan.injections)
    headline = f"{name} failed with {faults or 'no fault injected'} (seed {outcome.plan.seed})."
    replay = f"Replay this run:\n  {replay_line}"
    return "\n\n".join([headline, _summarise(outcome.error), *outcome.scenes, *remarks, replay])


def _summarise(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(_summarise, error.exceptions))
    headline = f"{type(error).__name__}: {error}".removesuffix(": ")
    return "\n".join([headline, *getattr(error, "__notes__", ())])
