"""What the turn loop needs from a model, whatever its wire format."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol, runtime_checkable

import attrs

from ..protocol.items import AgentMessage, Compaction, Item, Reasoning, ToolCall
from ..protocol.settings import Settings
from ..protocol.tool_spec import ToolSpec
from ..protocol.usage import RateLimit, Usage
from .retry import RetryPolicy


@attrs.frozen(kw_only=True)
class Prompt:
    thread_id: str
    turn_id: str
    settings: Settings
    items: Sequence[Item]
    tools: tuple[ToolSpec, ...] = ()
    output_schema: Mapping[str, Any] | None = None
    strict_output: bool = True
    compaction_trigger: bool = False
    """Ask the server for a `Compaction` item in place of an answer."""


@attrs.frozen
class ItemAdded:
    """An item begins. Its id is the model's own, and only links it to what follows."""

    item: AgentMessage | Reasoning


@attrs.frozen
class TextChunk:
    item_id: str
    text: str


@attrs.frozen
class ReasoningChunk:
    item_id: str
    text: str
    part: Literal["summary", "content"] = "summary"
    index: int = 0


@attrs.frozen
class ItemDone:
    item: AgentMessage | Reasoning | ToolCall | Compaction


@attrs.frozen
class RateLimitsReported:
    limits: tuple[RateLimit, ...]


@attrs.frozen
class UsageReported:
    usage: Usage


@attrs.frozen
class ReasoningCounted:
    """The server's token counts include the reasoning of earlier turns."""


@attrs.frozen
class Warned:
    """The request goes on, in a way that the user should know about."""

    message: str


@attrs.frozen
class Completed:
    response_id: str = ""
    end_turn: bool = True
    """False asks for another request, even with no tool call."""


ModelEvent = (
    ItemAdded
    | TextChunk
    | ReasoningChunk
    | ItemDone
    | RateLimitsReported
    | UsageReported
    | ReasoningCounted
    | Warned
    | Completed
)
OnEvent = Callable[[ModelEvent], None]


class Connection(Protocol):
    """One session's line to a model. A request may be cancelled at any checkpoint."""

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        """Send one request, and pass on each event of the response. `Completed` comes last.

        Raise `StreamFailed` for what a retry may cure, and another `ModelError` for the rest.
        """


@runtime_checkable
class RemoteCompactor(Protocol):
    """A connection may have this too, for the strategy "remote_v1"."""

    async def compact(self, prompt: Prompt, on_event: OnEvent) -> None:
        """Like `stream`, with one `Compaction` item as the answer."""


@runtime_checkable
class Prewarmer(Protocol):
    """A connection may have this too."""

    async def prewarm(self, prompt: Prompt) -> None:
        """Get ready for a request that extends `prompt`. It raises no `ModelError`."""


class Model(Protocol):
    """A model's address and options. Any number of sessions can share one."""

    @property
    def name(self) -> str: ...

    @property
    def retry(self) -> RetryPolicy: ...

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """Entered once for each session, and left when it closes."""
