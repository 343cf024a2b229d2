"""What a client can ask of a session."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs
from attrs.validators import instance_of, optional

from .items import new_id
from .settings import Settings


@attrs.frozen
class UserInput:
    """Steer the active turn, or start one if there is none."""

    type: ClassVar[Literal["user_input"]] = "user_input"
    text: str = attrs.field(validator=instance_of(str))
    settings: Settings | None = attrs.field(
        default=None, kw_only=True, validator=optional(instance_of(Settings))
    )
    """Changes to the thread's settings. A turn that is already running keeps its own."""
    output_schema: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True)
    """A JSON Schema for the answer, if this input starts a turn."""
    expected_turn_id: str | None = attrs.field(default=None, kw_only=True)
    """Steer this turn or be refused; never start one."""


@attrs.frozen
class Interrupt:
    """Stop the named turn, or by default the one that is active when this op arrives."""

    type: ClassVar[Literal["interrupt"]] = "interrupt"
    turn_id: str | None = None


@attrs.frozen
class ThreadSettings:
    """Change the settings of later turns."""

    type: ClassVar[Literal["thread_settings"]] = "thread_settings"
    settings: Settings = attrs.field(validator=instance_of(Settings))


@attrs.frozen
class Shutdown:
    """Abort the active turn, flush the store and take no more submissions."""

    type: ClassVar[Literal["shutdown"]] = "shutdown"


Op = UserInput | Interrupt | ThreadSettings | Shutdown


@attrs.frozen
class TraceContext:
    """The W3C trace context headers of whatever caused a submission."""

    traceparent: str
    tracestate: str | None = None


@attrs.frozen(kw_only=True)
class Submission:
    op: Op
    id: str = attrs.field(factory=lambda: new_id("sub"))
    client_message_id: str | None = attrs.field(default=None, validator=optional(instance_of(str)))
    trace: TraceContext | None = None
