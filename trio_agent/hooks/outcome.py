"""What hooks decided, one by one and together."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from .hook import HookEvent


@attrs.frozen(kw_only=True)
class Outcome:
    blocked: bool = False
    reasons: tuple[str, ...] = ()
    """Why it is blocked. For Stop, the prompts to go on with."""
    stop: bool = False
    """A hook answered `continue: false`."""
    stop_reason: str | None = None
    context: tuple[str, ...] = ()
    """Text to show to the model."""
    updated_input: dict[str, Any] | None = None
    """For PreToolUse: the input to run the tool with instead."""
    allowed: bool = False
    """For PermissionRequest: some hook allowed it, and none denied it."""
    warnings: tuple[str, ...] = ()
    failed: bool = attrs.field(default=False, eq=False)
    """For one hook: it crashed, timed out or gave an answer that cannot be read."""

    @property
    def status(self) -> Literal["completed", "failed", "blocked", "stopped"]:
        if self.failed:
            return "failed"
        if self.stop:
            return "stopped"
        return "blocked" if self.blocked else "completed"


def combine(event: HookEvent, outcomes: Sequence[Outcome]) -> Outcome:
    """One outcome for several, given in configured order. A refusal wins over a permission."""
    stop = any(each.stop for each in outcomes)
    # To block Stop is to go on, which a demand to stop overrules.
    blocks = [] if stop and event == "Stop" else [each for each in outcomes if each.blocked]
    refused = stop or bool(blocks)
    updates = [each.updated_input for each in outcomes if each.updated_input is not None]
    update = updates[-1] if updates and not refused else None
    warnings = [warning for each in outcomes for warning in each.warnings]
    if update is not None and any(other != update for other in updates):
        warnings.append(f"Several {event} hooks changed the tool's input. The last one counts.")
    return Outcome(
        blocked=bool(blocks),
        reasons=tuple(reason for each in blocks for reason in each.reasons),
        stop=stop,
        stop_reason=next((each.stop_reason for each in outcomes if each.stop_reason), None),
        context=tuple(text for each in outcomes for text in each.context),
        updated_input=update,
        allowed=not refused and any(each.allowed for each in outcomes),
        warnings=tuple(warnings),
    )
