"""What is fixed for a turn, and what is fixed for one request."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from nurseries import StopToken

from ..models import Prompt
from ..protocol.agents import ROOT
from ..protocol.errors import LimitReached
from ..protocol.facts import ModelFacts
from ..protocol.items import Item
from ..protocol.ops import TraceContext
from ..protocol.settings import Limits, Settings
from ..tools import ToolRouter
from .transcript import Transcript


@attrs.frozen(kw_only=True)
class TurnContext:
    thread_id: str
    turn_id: str
    settings: Settings
    limits: Limits
    facts: ModelFacts
    output_schema: Mapping[str, Any] | None = None
    strict_output: bool = True
    trace: TraceContext | None = None
    agent: str = ROOT
    parent_thread_id: str | None = None
    transcript_path: str | None = None
    data: dict[Any, Any] = attrs.Factory(dict)
    """For extensions and tools to share, for this turn."""


@attrs.frozen
class Step:
    """The router that advertises a request's tools is the one that runs its calls."""

    turn: TurnContext
    router: ToolRouter
    data: dict[Any, Any] = attrs.Factory(dict)
    """The same, for this request and its calls."""

    def prompt(self, items: Sequence[Item]) -> Prompt:
        turn = self.turn
        return Prompt(
            thread_id=turn.thread_id,
            turn_id=turn.turn_id,
            settings=turn.settings,
            items=items,
            tools=self.router.specs,
            output_schema=turn.output_schema,
            strict_output=turn.strict_output,
        )


@attrs.define
class Steps:
    """Captures a snapshot for each request of a turn, up to the turn's limits."""

    _turn: TurnContext
    _transcript: Transcript
    _token: StopToken
    _current_router: Callable[[], ToolRouter]
    _before_each: Callable[[Step], None]
    _taken: int = attrs.field(default=0, init=False)

    def capture(self) -> Step | None:
        """None once the turn is stopping."""
        if self._token.requested:
            return None
        limits, spent = self._turn.limits, self._transcript.usage.total_tokens
        if self._taken >= limits.steps:
            raise LimitReached(
                f"The turn made {self._taken} requests without finishing (Limits.steps)."
            )
        if limits.tokens is not None and spent >= limits.tokens:
            raise LimitReached(
                f"The turn spent {spent:,} tokens without finishing (Limits.tokens)."
            )
        self._taken += 1
        self._before_each(step := self.snapshot())
        return None if self._token.requested else step

    def snapshot(self) -> Step:
        return Step(self._turn, self._current_router())
