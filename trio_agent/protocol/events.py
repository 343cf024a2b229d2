"""What a session tells its subscribers."""

from collections.abc import Callable
from typing import ClassVar, Literal

import attrs

from .agents import AgentStatus
from .changes import FileChange
from .citations import Citations
from .errors import AgentError
from .items import Compaction, Mail, Notice, ToolCall, ToolOutput, UserMessage, VisibleItem
from .requests import Answer, Request
from .settings import Settings
from .text import well_formed
from .usage import RateLimit, Usage

AbortReason = Literal["interrupted", "replaced"]
WarningCode = Literal["straggler", "store_failing", "other"]

MERGED_DELTA_CHARS = 4096
"""Deltas stop merging at this size, so merging stays linear and a backlog stays bounded."""


@attrs.frozen(kw_only=True)
class _OfTurn:
    turn_id: str

    @property
    def submission_id(self) -> str:
        """The submission that caused this event."""
        return self.turn_id


@attrs.frozen(kw_only=True)
class _OfItem(_OfTurn):
    item: VisibleItem

    @property
    def submission_id(self) -> str:
        return self.item.id if isinstance(self.item, UserMessage | Mail) else self.turn_id


@attrs.frozen(kw_only=True)
class _Ending(_OfTurn):
    last_message: str | None = None
    usage: Usage = attrs.field(factory=Usage)
    tool_calls: int = 0
    duration: float = 0.0
    """Seconds since the turn started."""
    first_output: float | None = None
    """Seconds from its start until the model began its first item."""
    proxy_allowed: int = 0
    proxy_blocked: int = 0
    """The connections that the sandbox's proxy made and refused during the turn."""
    citations: tuple[Citations, ...] = ()
    """The memories that the model cited, which are left out of its visible text."""


@attrs.frozen(kw_only=True)
class _OfSession:
    submission_id: str | None = None
    turn_id: str | None = None


@attrs.frozen(kw_only=True)
class TurnStarted(_OfTurn):
    type: ClassVar[Literal["turn_started"]] = "turn_started"
    kind: str = "regular"
    model: str = attrs.field(converter=well_formed)
    cwd: str | None = attrs.field(default=None, converter=attrs.converters.optional(well_formed))
    provider: str | None = attrs.field(
        default=None, converter=attrs.converters.optional(well_formed)
    )


@attrs.frozen(kw_only=True)
class ItemStarted(_OfItem):
    type: ClassVar[Literal["item_started"]] = "item_started"


@attrs.frozen(kw_only=True)
class ItemCompleted(_OfItem):
    type: ClassVar[Literal["item_completed"]] = "item_completed"
    output: ToolOutput | None = None
    """Set when the item is a tool call."""


@attrs.frozen(kw_only=True)
class TextDelta(_OfTurn):
    type: ClassVar[Literal["text_delta"]] = "text_delta"
    item_id: str
    text: str


@attrs.frozen(kw_only=True)
class ReasoningDelta(_OfTurn):
    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    item_id: str
    text: str
    part: Literal["summary", "content"] = "summary"
    index: int = 0


@attrs.frozen(kw_only=True)
class ToolOutputDelta(_OfTurn):
    """Output of a call that is still running. `item_id` is the call's id."""

    type: ClassVar[Literal["tool_output_delta"]] = "tool_output_delta"
    item_id: str
    text: str


@attrs.frozen(kw_only=True)
class ToolProgress(_OfTurn):
    """A running tool's word to the user. The model does not see it."""

    type: ClassVar[Literal["tool_progress"]] = "tool_progress"
    item_id: str
    message: str = attrs.field(converter=well_formed)


@attrs.frozen(kw_only=True)
class RequestOpened(_OfTurn):
    """The call `item_id` waits for an answer, from a callback or from an op."""

    type: ClassVar[Literal["request_opened"]] = "request_opened"
    request_id: str
    item_id: str
    request: Request


@attrs.frozen(kw_only=True)
class RequestResolved(_OfTurn):
    type: ClassVar[Literal["request_resolved"]] = "request_resolved"
    request_id: str
    answer: Answer | None
    """None if the call was interrupted first."""


@attrs.frozen(kw_only=True)
class GuardianStarted(_OfTurn):
    """The Guardian decides this request. Its verdict is the answer of `RequestResolved`."""

    type: ClassVar[Literal["guardian_started"]] = "guardian_started"
    request_id: str


@attrs.frozen(kw_only=True)
class HookStarted(_OfTurn):
    type: ClassVar[Literal["hook_started"]] = "hook_started"
    run_id: str
    event: str
    name: str = attrs.field(converter=well_formed)
    source: str | None = attrs.field(default=None, converter=attrs.converters.optional(well_formed))
    """The file that declares it."""


@attrs.frozen(kw_only=True)
class HookCompleted(_OfTurn):
    type: ClassVar[Literal["hook_completed"]] = "hook_completed"
    run_id: str
    status: Literal["completed", "failed", "blocked", "stopped"]
    """A hook that asked for a stop, or was interrupted, is "stopped"."""
    messages: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class McpServerChanged(_OfSession):
    type: ClassVar[Literal["mcp_server_changed"]] = "mcp_server_changed"
    name: str
    state: Literal["starting", "ready", "failed"]
    error: str | None = attrs.field(default=None, converter=attrs.converters.optional(well_formed))


@attrs.frozen(kw_only=True)
class FilesChanged(_OfTurn):
    """The call `item_id` has applied a patch."""

    type: ClassVar[Literal["files_changed"]] = "files_changed"
    item_id: str
    changes: tuple[FileChange, ...]


@attrs.frozen(kw_only=True)
class TurnDiff(_OfTurn):
    """All that the turn has changed in the workspace, in a form that `git apply` takes."""

    type: ClassVar[Literal["turn_diff"]] = "turn_diff"
    diff: str
    complete: bool = True
    """False if commands ran outside a git repository, where their changes are not seen."""
    whole_tree: bool = False
    """Commands ran, so it has all that changed during the turn, whoever changed it."""


@attrs.frozen(kw_only=True)
class CompactionStarted(_OfTurn):
    type: ClassVar[Literal["compaction_started"]] = "compaction_started"
    trigger: Literal["manual", "auto"]


@attrs.frozen(kw_only=True)
class Compacted(_OfTurn):
    """History is now the items that stood at the places `kept`, and then `added`."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    kept: tuple[int, ...]
    added: tuple[Notice | Compaction, ...]
    tokens: int
    """The thread's size before."""
    model: str | None = attrs.field(default=None, converter=attrs.converters.optional(well_formed))
    """The one that made `added`."""


@attrs.frozen(kw_only=True)
class RolledBack(_OfTurn):
    type: ClassVar[Literal["rolled_back"]] = "rolled_back"
    dropped: tuple[str, ...]
    """The ids of the turns that history no longer has."""


@attrs.frozen(kw_only=True)
class ReviewProgress(_OfTurn):
    """The reviewer has made a call, in its own thread."""

    type: ClassVar[Literal["review_progress"]] = "review_progress"
    call: ToolCall


@attrs.frozen(kw_only=True)
class ReviewOutput(_OfTurn):
    """A call of the reviewer's has ended."""

    type: ClassVar[Literal["review_output"]] = "review_output"
    output: ToolOutput


@attrs.frozen
class PlanStep:
    step: str
    status: Literal["pending", "in_progress", "completed"]


@attrs.frozen(kw_only=True)
class PlanUpdated(_OfTurn):
    type: ClassVar[Literal["plan_updated"]] = "plan_updated"
    plan: tuple[PlanStep, ...]
    explanation: str | None = None


@attrs.frozen(kw_only=True)
class TerminalOutput(_OfSession):
    """Output of a background terminal, while no call is reading it."""

    type: ClassVar[Literal["terminal_output"]] = "terminal_output"
    terminal_id: int
    text: str


@attrs.frozen(kw_only=True)
class TerminalEnded(_OfSession):
    """A background terminal's processes are all gone."""

    type: ClassVar[Literal["terminal_ended"]] = "terminal_ended"
    terminal_id: int
    exit_code: int | None


@attrs.frozen(kw_only=True)
class StreamError(_OfTurn):
    """A request failed, and will be sent again after `delay` seconds."""

    type: ClassVar[Literal["stream_error"]] = "stream_error"
    error: AgentError
    attempt: int
    delay: float


@attrs.frozen(kw_only=True)
class RateLimitsUpdated(_OfTurn):
    type: ClassVar[Literal["rate_limits"]] = "rate_limits"
    limits: tuple[RateLimit, ...]


@attrs.frozen(kw_only=True)
class RawResponseCompleted(_OfTurn):
    """One request is answered. The turn may go on."""

    type: ClassVar[Literal["raw_response_completed"]] = "raw_response_completed"
    response_id: str = attrs.field(converter=well_formed)


@attrs.frozen(kw_only=True)
class TokenCount(_OfTurn):
    type: ClassVar[Literal["token_count"]] = "token_count"
    last: Usage
    """Of the latest response."""
    total: Usage
    """Of the whole thread."""


@attrs.frozen(kw_only=True)
class TurnComplete(_Ending):
    """The turn ran to its end, or failed with `error`."""

    type: ClassVar[Literal["turn_complete"]] = "turn_complete"
    error: AgentError | None = None


@attrs.frozen(kw_only=True)
class TurnAborted(_Ending):
    type: ClassVar[Literal["turn_aborted"]] = "turn_aborted"
    reason: AbortReason


@attrs.frozen(kw_only=True)
class ErrorEvent(_OfSession):
    """A turn failed, or (with no `turn_id`) a submission was refused."""

    type: ClassVar[Literal["error"]] = "error"
    error: AgentError


@attrs.frozen(kw_only=True)
class WarningEvent(_OfSession):
    type: ClassVar[Literal["warning"]] = "warning"
    message: str = attrs.field(converter=well_formed)
    code: WarningCode = "other"


@attrs.frozen(kw_only=True)
class SettingsChanged(_OfSession):
    type: ClassVar[Literal["settings_changed"]] = "settings_changed"
    settings: Settings


@attrs.frozen(kw_only=True)
class AgentEvent(_OfSession):
    """An event of the sub-agent at the path `agent`, however deep it is."""

    type: ClassVar[Literal["agent_event"]] = "agent_event"
    agent: str
    thread_id: str
    event: Event


@attrs.frozen(kw_only=True)
class AgentStatusChanged(_OfSession):
    type: ClassVar[Literal["agent_status"]] = "agent_status"
    agent: str
    thread_id: str
    status: AgentStatus


@attrs.frozen(kw_only=True)
class RealtimeStarted(_OfSession):
    type: ClassVar[Literal["realtime_started"]] = "realtime_started"
    session_id: str = attrs.field(converter=well_formed)


@attrs.frozen(kw_only=True)
class RealtimeAudio(_OfSession):
    """Speech to play: 16-bit little-endian PCM, mono, at 24 kHz."""

    type: ClassVar[Literal["realtime_audio"]] = "realtime_audio"
    item_id: str = attrs.field(converter=well_formed)
    data: bytes = attrs.field(repr=False)


@attrs.frozen(kw_only=True)
class RealtimeTranscript(_OfSession):
    """More of what was said or, if `final`, all of it."""

    type: ClassVar[Literal["realtime_transcript"]] = "realtime_transcript"
    item_id: str = attrs.field(converter=well_formed)
    role: Literal["user", "assistant"]
    text: str = attrs.field(converter=well_formed)
    final: bool


@attrs.frozen(kw_only=True)
class RealtimeSpeechStarted(_OfSession):
    """The user has begun to speak. Drop the audio that is not played yet."""

    type: ClassVar[Literal["realtime_speech_started"]] = "realtime_speech_started"


@attrs.frozen(kw_only=True)
class RealtimeHandoff(_OfSession):
    type: ClassVar[Literal["realtime_handoff"]] = "realtime_handoff"
    request: str = attrs.field(converter=well_formed)
    to_turn: str
    """The id of the turn that it has started or steered."""


@attrs.frozen(kw_only=True)
class RealtimeClosed(_OfSession):
    type: ClassVar[Literal["realtime_closed"]] = "realtime_closed"
    reason: Literal["requested", "replaced", "failed"]
    error: AgentError | None = None


@attrs.frozen(kw_only=True)
class ShutdownComplete(_OfSession):
    """The session's last event."""

    type: ClassVar[Literal["shutdown_complete"]] = "shutdown_complete"


Delta = TextDelta | ReasoningDelta | ToolOutputDelta
TerminalEvent = TurnComplete | TurnAborted
RealtimeEvent = (
    RealtimeStarted
    | RealtimeAudio
    | RealtimeTranscript
    | RealtimeSpeechStarted
    | RealtimeHandoff
    | RealtimeClosed
)
Event = (
    TurnStarted
    | ItemStarted
    | ItemCompleted
    | Delta
    | ToolProgress
    | RequestOpened
    | RequestResolved
    | GuardianStarted
    | HookStarted
    | HookCompleted
    | McpServerChanged
    | FilesChanged
    | TurnDiff
    | CompactionStarted
    | Compacted
    | RolledBack
    | ReviewProgress
    | ReviewOutput
    | PlanUpdated
    | TerminalOutput
    | TerminalEnded
    | StreamError
    | RateLimitsUpdated
    | RawResponseCompleted
    | TokenCount
    | TerminalEvent
    | ErrorEvent
    | WarningEvent
    | SettingsChanged
    | AgentEvent
    | AgentStatusChanged
    | RealtimeEvent
    | ShutdownComplete
)
Emit = Callable[[Event], None]


def merge_deltas(earlier: Event, later: Event) -> Event | None:
    """One delta that stands for two, if they continue the same text."""
    if isinstance(earlier, AgentEvent) and isinstance(later, AgentEvent):
        merged = earlier.agent == later.agent and merge_deltas(earlier.event, later.event)
        return attrs.evolve(earlier, event=merged) if merged else None
    if (
        isinstance(earlier, Delta | TerminalOutput)
        and isinstance(later, Delta | TerminalOutput)
        and len(earlier.text) < MERGED_DELTA_CHARS
        and _destination(earlier) == _destination(later)
    ):
        return attrs.evolve(earlier, text=earlier.text + later.text)
    return None


def _destination(delta: Delta | TerminalOutput) -> object:
    if isinstance(delta, TerminalOutput):
        return delta.terminal_id
    if isinstance(delta, ReasoningDelta):
        return delta.item_id, delta.part, delta.index
    return delta.item_id
