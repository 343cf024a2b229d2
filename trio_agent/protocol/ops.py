"""What a client can ask of a session."""

import builtins
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, TypedDict, get_args

import attrs
from attrs.validators import in_, instance_of, matches_re, optional

from .agents import ROOT
from .images import BrokenImage, Image, ImageSource, load_image
from .items import new_id
from .requests import (
    Answer,
    Answers,
    ClientToolRequest,
    ClientToolResult,
    Decision,
    ElicitationRequest,
    Elicited,
    ExecApprovalRequest,
    PatchApprovalRequest,
    PermissionsRequest,
    QuestionsRequest,
    ToolApprovalRequest,
    check_decision,
)
from .review import ReviewTarget
from .settings import COUNT, Settings

MAX_IMAGES = 50
MAX_AUDIO_BYTES = 480_000
"""Ten seconds."""


def _images(sources: Iterable[ImageSource | BrokenImage]) -> tuple[Image | BrokenImage, ...]:
    if isinstance(sources, str | bytes):
        raise TypeError("images is a list of paths, URLs or bytes.")
    if len(sources := list(sources)) > MAX_IMAGES:
        raise ValueError(f"One input can have {MAX_IMAGES} images, not {len(sources)}.")
    return tuple(map(load_image, sources))


def _all_or_none(values: Iterable[Any] | None) -> tuple[Any, ...] | None:
    return None if values is None else tuple(values)


class TurnOptions(TypedDict, total=False):
    """The fields of `UserInput` that `run` and `start_turn` take."""

    images: Iterable[ImageSource]
    settings: Settings | None
    output_schema: Mapping[str, Any] | None
    output_type: type | None
    strict_output: bool
    max_steps: int | None
    max_tokens: int | None


@attrs.frozen
class UserInput:
    """Steer the active turn, or start one if there is none."""

    type: ClassVar[Literal["user_input"]] = "user_input"
    text: str = attrs.field(validator=instance_of(str))
    images: tuple[Image | BrokenImage, ...] = attrs.field(
        default=(), kw_only=True, converter=_images
    )
    """Paths, URLs or bytes. Files are read as the op is made."""
    settings: Settings | None = attrs.field(
        default=None, kw_only=True, validator=optional(instance_of(Settings))
    )
    """Changes to the thread's settings. A turn that is already running keeps its own."""
    output_schema: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True)
    """A JSON Schema for the answer, if this input starts a turn."""
    output_type: builtins.type | None = attrs.field(default=None, kw_only=True)
    """Or a class, of which `result.output` is then an instance."""
    max_steps: int | None = attrs.field(default=None, kw_only=True, validator=optional(COUNT))
    max_tokens: int | None = attrs.field(default=None, kw_only=True, validator=optional(COUNT))
    """These two take the place of `Limits.steps` and `Limits.tokens`, for the turn it starts."""
    strict_output: bool = attrs.field(default=True, kw_only=True)
    """Whether the server must hold the answer to the schema, which allows no optional field."""
    expected_turn_id: str | None = attrs.field(default=None, kw_only=True)
    """Steer this turn or be refused; never start one."""
    spoken: str | None = attrs.field(
        default=None, kw_only=True, validator=optional(instance_of(str))
    )
    """Set if a voice model wrote `text`: what the user said."""


@attrs.frozen
class Interrupt:
    """Stop the named turn, or by default the one that is active when this op arrives."""

    type: ClassVar[Literal["interrupt"]] = "interrupt"
    turn_id: str | None = None


@attrs.frozen
class StopAfterStep:
    """Let the active turn's response and its calls finish, and stop before the next request."""

    type: ClassVar[Literal["stop_after_step"]] = "stop_after_step"
    turn_id: str | None = None


@attrs.frozen
class Compact:
    """Compact the thread, as a turn in place of the active one."""

    type: ClassVar[Literal["compact"]] = "compact"


@attrs.frozen
class Review:
    """Have a change reviewed, as a turn in place of the active one."""

    type: ClassVar[Literal["review"]] = "review"
    target: ReviewTarget = attrs.field(validator=instance_of(get_args(ReviewTarget)))
    model: str | None = attrs.field(default=None, validator=optional(instance_of(str)))


@attrs.frozen
class ThreadRollback:
    """Take back the latest turns, and on request their changes to files. No turn may be running."""

    type: ClassVar[Literal["thread_rollback"]] = "thread_rollback"
    turns: int = attrs.field(default=1, validator=COUNT)
    undo_files: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class ThreadSettings:
    """Change the settings of later turns."""

    type: ClassVar[Literal["thread_settings"]] = "thread_settings"
    settings: Settings = attrs.field(validator=instance_of(Settings))


@attrs.frozen
class Shutdown:
    """Abort the active turn, flush the store and take no more submissions."""

    type: ClassVar[Literal["shutdown"]] = "shutdown"


@attrs.frozen
class RunUserShellCommand:
    """Run the user's own command, with no sandbox, as a turn in place of the active one."""

    type: ClassVar[Literal["run_user_shell_command"]] = "run_user_shell_command"
    command: str = attrs.field(validator=instance_of(str))


@attrs.frozen
class CleanBackgroundTerminals:
    """End one background terminal, or by default all of them."""

    type: ClassVar[Literal["clean_background_terminals"]] = "clean_background_terminals"
    terminal_id: int | None = None


@attrs.frozen
class AnswerOp:
    """Answers the `RequestOpened` event with this id, if its request is of the op's kind."""

    kind: ClassVar[type]
    request_id: str = attrs.field(validator=instance_of(str))
    answer: Answer


@attrs.frozen
class _DecisionOp(AnswerOp):
    answer: Decision = attrs.field(converter=check_decision)


class ExecApproval(_DecisionOp):
    kind = ExecApprovalRequest


class PatchApproval(_DecisionOp):
    kind = PatchApprovalRequest


class ToolApproval(_DecisionOp):
    kind = ToolApprovalRequest


class RequestPermissionsResponse(_DecisionOp):
    kind = PermissionsRequest


@attrs.frozen
class UserInputAnswer(AnswerOp):
    kind = QuestionsRequest
    answer: Answers = attrs.field(validator=instance_of(Answers))


@attrs.frozen
class ResolveElicitation(AnswerOp):
    kind = ElicitationRequest
    answer: Elicited = attrs.field(validator=instance_of(Elicited))


@attrs.frozen
class DynamicToolResponse(AnswerOp):
    kind = ClientToolRequest
    answer: ClientToolResult = attrs.field(validator=instance_of(ClientToolResult))


@attrs.frozen
class RefreshMcpServers:
    """Connect to the MCP servers anew. Calls in flight go on."""

    type: ClassVar[Literal["refresh_mcp_servers"]] = "refresh_mcp_servers"


@attrs.frozen(kw_only=True)
class RefreshConfig:
    """Read the workspace's rules again, and take other hooks or MCP servers, where given."""

    type: ClassVar[Literal["refresh_config"]] = "refresh_config"
    hooks: tuple[Any, ...] | None = attrs.field(default=None, converter=_all_or_none)
    mcp_servers: tuple[Any, ...] | None = attrs.field(default=None, converter=_all_or_none)


@attrs.frozen
class InterAgentCommunication:
    """Mail for the session's agent, or for one of its sub-agents."""

    type: ClassVar[Literal["inter_agent_communication"]] = "inter_agent_communication"
    text: str = attrs.field(validator=instance_of(str))
    author: str = attrs.field(kw_only=True, validator=matches_re(r"[\w/.:@-]{1,300}"))
    recipient: str = attrs.field(default=ROOT, kw_only=True, validator=instance_of(str))
    trigger_turn: bool = attrs.field(default=False, kw_only=True)
    """Start a turn for it, if no turn takes it up."""


@attrs.frozen
class InterruptTree:
    """Stop the turns of an agent and of every agent below it."""

    type: ClassVar[Literal["interrupt_tree"]] = "interrupt_tree"
    agent: str = attrs.field(default=ROOT, validator=instance_of(str))


@attrs.frozen(kw_only=True)
class RealtimeConversationStart:
    """Open a spoken conversation beside the thread, in place of any that is open."""

    type: ClassVar[Literal["realtime_conversation_start"]] = "realtime_conversation_start"
    instructions: str | None = attrs.field(default=None, validator=optional(instance_of(str)))
    voice: str | None = attrs.field(default=None, validator=optional(matches_re(r"[!-~]{1,100}")))
    output: Literal["audio", "text"] = attrs.field(
        default="audio", validator=in_(("audio", "text"))
    )


@attrs.frozen
class RealtimeConversationAudio:
    """What the microphone heard: 16-bit little-endian PCM, mono, at 24 kHz."""

    type: ClassVar[Literal["realtime_conversation_audio"]] = "realtime_conversation_audio"
    data: bytes = attrs.field(validator=instance_of(bytes), repr=False)

    def __attrs_post_init__(self) -> None:
        if not 0 < len(self.data) <= MAX_AUDIO_BYTES or len(self.data) % 2:
            raise ValueError(
                f"Audio comes in whole 16-bit samples, up to {MAX_AUDIO_BYTES:,} bytes at a time, "
                f"and this is {len(self.data):,} bytes."
            )


@attrs.frozen
class RealtimeConversationText:
    type: ClassVar[Literal["realtime_conversation_text"]] = "realtime_conversation_text"
    text: str = attrs.field(validator=instance_of(str))


@attrs.frozen
class RealtimeConversationClose:
    """A turn that the conversation started goes on."""

    type: ClassVar[Literal["realtime_conversation_close"]] = "realtime_conversation_close"


Op = (
    UserInput
    | Interrupt
    | StopAfterStep
    | Compact
    | Review
    | ThreadRollback
    | ThreadSettings
    | RunUserShellCommand
    | CleanBackgroundTerminals
    | AnswerOp
    | RefreshMcpServers
    | RefreshConfig
    | InterAgentCommunication
    | InterruptTree
    | RealtimeConversationStart
    | RealtimeConversationAudio
    | RealtimeConversationText
    | RealtimeConversationClose
    | Shutdown
)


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
