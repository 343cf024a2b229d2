"""The tool protocol, and what a running call can reach."""

import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol, overload

import attrs
import trio

from nurseries import StopToken

from ..protocol.events import Emit, Event, ToolOutputDelta, ToolProgress, WarningCode, WarningEvent
from ..protocol.images import Image
from ..protocol.items import ToolStatus
from ..protocol.requests import (
    Answer,
    Answers,
    ApprovalRequest,
    ClientToolRequest,
    ClientToolResult,
    Decision,
    Denied,
    ElicitationRequest,
    Elicited,
    QuestionsRequest,
    Request,
    Verdict,
)
from ..protocol.settings import Settings
from ..protocol.text import HeadAndTail, well_formed
from ..protocol.tool_spec import ToolSpec

STREAMED_OUTPUT_CHARS = 2**20
"""How much of one call's output is passed on as events."""
Parallel = bool | Callable[[dict[str, Any]], bool]
"""The same for every call, or a function of one call's arguments, which are not yet checked."""
_FRAMING_CHARS = 400  # room for the lines around an output, so that it is not cut twice


class ToolError(Exception):
    """Fails a call. The model gets the message as it is."""


class CallInterrupted(Exception):
    """The turn began to stop while the call waited for an answer."""


def _as_tuple(images: Iterable[Image]) -> tuple[Image, ...]:
    return tuple(images)


@attrs.frozen
class ToolResult:
    text: str = attrs.field(validator=attrs.validators.instance_of(str))
    status: ToolStatus = attrs.field(
        default="completed", validator=attrs.validators.in_(("completed", "failed", "interrupted"))
    )
    exit_code: int | None = attrs.field(
        default=None, validator=attrs.validators.in_((None, *range(256)))
    )
    images: tuple[Image, ...] = attrs.field(
        default=(),
        converter=_as_tuple,
        validator=attrs.validators.deep_iterable(attrs.validators.instance_of(Image)),
    )


class ToolContext:
    """One call's line to its turn. Any thread may use it; once the call is over it is mute."""

    def __init__(
        self,
        *,
        call_id: str,
        turn_id: str,
        settings: Settings,
        token: StopToken,
        emit: Emit,
        ask: Callable[[str, Request], Awaitable[Answer]],
        turn_data: dict[Any, Any],
        step_data: dict[Any, Any],
        output_chars: int,
    ) -> None:
        self.call_id = call_id
        self.turn_id = turn_id
        self.settings = settings
        self.turn_data = turn_data
        self.step_data = step_data
        self.token = token
        """Set when the turn is interrupted. A graceful tool should then wind down."""
        self.output_chars = max(output_chars - _FRAMING_CHARS, output_chars // 2, 2)
        """How much output, in a result with a few lines more, reaches the model uncut."""
        self._emit = emit
        self._ask = ask
        self._output = HeadAndTail(self.output_chars)
        self._loop = trio.lowlevel.current_trio_token()
        self._loop_thread = threading.get_ident()

    @overload
    async def ask(self, request: ApprovalRequest) -> Decision: ...
    @overload
    async def ask(self, request: QuestionsRequest) -> Answers: ...
    @overload
    async def ask(self, request: ElicitationRequest) -> Elicited: ...
    @overload
    async def ask(self, request: ClientToolRequest) -> ClientToolResult: ...
    async def ask(self, request: Request) -> Answer:
        """Wait for the user's answer, or a refusal if nobody can give one.

        An interrupt raises `CallInterrupted`, which the tool should let pass.
        """
        return await self._ask(self.call_id, request)

    async def require_approval(self, request: ApprovalRequest) -> Verdict:
        """Return how it was approved, or fail the call with a `ToolError`."""
        decision = await self.ask(request)
        if isinstance(decision, Denied) or decision == "denied":
            reason = decision.reason if isinstance(decision, Denied) else "The user said no."
            why = getattr(request, "reason", "")
            raise ToolError(
                " ".join(filter(None, ["This needs approval.", why, "It was denied.", reason]))
            )
        return decision

    def emit(self, event: Event) -> None:
        self._on_loop(lambda: self._emit(event))

    def progress(self, message: str) -> None:
        """Tell the user how the call is going, as a `ToolProgress` event."""
        self.emit(ToolProgress(turn_id=self.turn_id, item_id=self.call_id, message=message))

    def warn(self, message: str, code: WarningCode = "other") -> None:
        turn_id = self.turn_id
        self.emit(WarningEvent(submission_id=turn_id, turn_id=turn_id, message=message, code=code))

    def write(self, text: str, *, shown_already: bool = False) -> None:
        """Stream output to the user. If the call is interrupted, the model gets it too."""
        text = well_formed(text)
        self._on_loop(lambda: self._output.add(text) if shown_already else self._write(text))

    def written(self, limit: int | None = None) -> str:
        """The head and tail of all that was written, at most about `limit` characters."""
        return self._output.text(limit)

    def _write(self, text: str) -> None:
        room = STREAMED_OUTPUT_CHARS - self._output.size
        self._output.add(text)
        if text and room >= 0:
            if len(text) > room:
                text = f"{text[:room]}\n[further output is not streamed]\n"
            self._emit(ToolOutputDelta(turn_id=self.turn_id, item_id=self.call_id, text=text))

    def _on_loop(self, action: Callable[[], None]) -> None:
        if threading.get_ident() == self._loop_thread:
            action()
        else:
            with suppress(trio.RunFinishedError):
                trio.from_thread.run_sync(action, trio_token=self._loop)


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    @property
    def graceful(self) -> bool:
        """Whether an interrupt gives the call the grace period, or cancels it at once."""

    @property
    def parallel(self) -> Parallel:
        """Whether the call may run beside others."""

    async def call(self, arguments: str, context: ToolContext) -> object:
        """Return text, a `ToolResult`, or a value to send as JSON. An error fails the call."""
