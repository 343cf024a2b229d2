"""What a thread's history is made of."""

import os
from typing import ClassVar, Literal

import attrs

from .images import Image
from .text import well_formed

ToolStatus = Literal["completed", "failed", "interrupted", "unknown"]
Phase = Literal["commentary", "final_answer"]
MailKind = Literal["task", "message", "final_answer", "failure"]


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def _all_well_formed(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(well_formed, texts))


@attrs.frozen(kw_only=True)
class UserMessage:
    """A turn's input or a steer. Its id is that of its submission."""

    type: ClassVar[Literal["user_message"]] = "user_message"
    id: str
    text: str = attrs.field(converter=well_formed)
    client_id: str | None = attrs.field(
        default=None, converter=attrs.converters.optional(well_formed)
    )
    images: tuple[Image, ...] = ()
    withheld: bool = False
    """A hook blocked it, or was interrupted before it could pass it. The model never sees it."""
    from_hook: bool = False
    """It is the prompt of the Stop hooks."""
    spoken: str | None = attrs.field(default=None, converter=attrs.converters.optional(well_formed))
    """Set if a voice model wrote `text`: what the user said, which alone has their authority."""


@attrs.frozen(kw_only=True)
class AgentMessage:
    type: ClassVar[Literal["agent_message"]] = "agent_message"
    id: str
    text: str = attrs.field(converter=well_formed)
    phase: Phase | None = None
    partial: bool = False
    """The stream ended inside this message; `text` is what had been streamed."""


@attrs.frozen(kw_only=True)
class Reasoning:
    type: ClassVar[Literal["reasoning"]] = "reasoning"
    id: str
    summary: tuple[str, ...] = attrs.field(default=(), converter=_all_well_formed)
    content: tuple[str, ...] = attrs.field(default=(), converter=_all_well_formed)
    encrypted_content: str | None = attrs.field(
        default=None, converter=attrs.converters.optional(well_formed)
    )


@attrs.frozen(kw_only=True)
class ToolCall:
    type: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    name: str
    arguments: str = attrs.field(converter=well_formed)
    """As the model wrote them: JSON, unless the call is freeform or the model slipped."""
    freeform: bool = False


@attrs.frozen(kw_only=True)
class ToolOutput:
    type: ClassVar[Literal["tool_output"]] = "tool_output"
    call_id: str
    text: str = attrs.field(converter=well_formed)
    status: ToolStatus = "completed"
    freeform: bool = False
    exit_code: int | None = None
    """Set by a command that ran to its end."""
    images: tuple[Image, ...] = ()


@attrs.frozen(kw_only=True)
class ShellCommand:
    """A command that the user ran, which the model is told about."""

    type: ClassVar[Literal["shell_command"]] = "shell_command"
    id: str
    command: str = attrs.field(converter=well_formed)
    output: str = attrs.field(default="", converter=well_formed)
    exit_code: int | None = None
    """None if it did not run to its end."""


@attrs.frozen(kw_only=True)
class Mail:
    """A message from one agent to another. Agents are named by paths such as "/root/tests"."""

    type: ClassVar[Literal["mail"]] = "mail"
    id: str = attrs.field(factory=lambda: new_id("mail"))
    author: str = attrs.field(converter=well_formed)
    recipient: str = attrs.field(converter=well_formed)
    text: str = attrs.field(converter=well_formed)
    kind: MailKind = "message"

    @property
    def for_the_model(self) -> str:
        """Plain text, which every server takes. The payload cannot close its own frame."""
        text = self.text.replace("</agent_message", "<\\/agent_message")
        return (
            f"<agent_message>\nKind: {self.kind}\nFrom: {self.author}\nTo: {self.recipient}\n\n"
            f"{text}\n</agent_message>"
        )


@attrs.frozen(kw_only=True)
class Notice:
    """The runtime's own word to the model, such as the marker of an interrupt."""

    type: ClassVar[Literal["notice"]] = "notice"
    kind: str
    text: str = attrs.field(converter=well_formed)


@attrs.frozen(kw_only=True)
class Compaction:
    """The server's own summary of the thread, which only it can read."""

    type: ClassVar[Literal["compaction"]] = "compaction"
    encrypted_content: str = attrs.field(converter=well_formed)


Item = (
    UserMessage
    | AgentMessage
    | Reasoning
    | ToolCall
    | ToolOutput
    | ShellCommand
    | Mail
    | Notice
    | Compaction
)
VisibleItem = UserMessage | AgentMessage | Reasoning | ToolCall | ShellCommand | Mail
"""The items that get `ItemStarted` and `ItemCompleted` events."""
