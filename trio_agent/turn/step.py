"""What is fixed for a turn, and what is fixed for one request."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from ..protocol.errors import LimitReached
from ..protocol.ops import TraceContext
from ..protocol.settings import Limits, Settings
from ..tools import ToolRouter


@attrs.frozen(kw_only=True)
class TurnContext:
    thread_id: str
    turn_id: str
    settings: Settings
    limits: Limits
    output_schema: Mapping[str, Any] | None = None
    strict_output: bool = True
    trace: TraceContext | None = None


@attrs.frozen
class Step:
    """The router that advertises a request's tools is the one that runs its calls."""

    turn: TurnContext
    router: ToolRouter


class Steps:
    """Captures a snapshot for each request of a turn, up to the turn's limit."""

    def __init__(self, turn: TurnContext, current_router: Callable[[], ToolRouter]) -> None:
        self._turn = turn
        self._current_router = current_router
        self._taken = 0

    def capture(self) -> Step:
        if self._taken >= self._turn.limits.steps:
            raise LimitReached(
                f"The turn made {self._taken} requests without finishing (Limits.steps)."
            )
        self._taken += 1
        return Step(self._turn, self._current_router())
