"""What is fixed for a turn, and what is fixed for one request."""

from collections.abc import Mapping
from typing import Any, Protocol

import attrs

from nurseries import StopToken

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


class ToolSource(Protocol):
    async def prepare_for(self, text: str) -> None:
        """Wait for the tools that this input needs."""

    def router(self) -> ToolRouter: ...


class Steps:
    """Captures a snapshot for each request of a turn, up to the turn's limit."""

    def __init__(self, turn: TurnContext, tools: ToolSource, token: StopToken) -> None:
        self._turn = turn
        self._tools = tools
        self._token = token
        self._taken = 0

    async def capture(self, new_input: str = "") -> Step:
        if self._taken >= self._turn.limits.steps:
            raise LimitReached(
                f"The turn made {self._taken} requests without finishing (Limits.steps)."
            )
        self._taken += 1
        if new_input:
            with self._token.move_on_at_stop():
                await self._tools.prepare_for(new_input)
        return Step(self._turn, self._tools.router())
