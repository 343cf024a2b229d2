"""What a store keeps: the items, and the marks that divide them into turns and steps."""

from typing import ClassVar, Literal

import attrs

from .events import Compacted, RolledBack, TerminalEvent, TurnDiff, TurnStarted
from .items import Item, Mail
from .usage import Usage


@attrs.frozen(kw_only=True)
class TokensUsed:
    type: ClassVar[Literal["tokens_used"]] = "tokens_used"
    usage: Usage
    of_thread: bool = True
    """False for a request that did not carry the thread as it is, such as the Guardian's."""


@attrs.frozen
class StepEnded:
    """A response is over, and each of its calls has an output."""

    type: ClassVar[Literal["step_ended"]] = "step_ended"


@attrs.frozen
class MailQueued:
    """It waits in the mailbox until it is recorded as an item."""

    type: ClassVar[Literal["mail_queued"]] = "mail_queued"
    mail: Mail


@attrs.frozen(kw_only=True)
class AgentSpawned:
    """The thread has a sub-agent, whose own thread is in the same store."""

    type: ClassVar[Literal["agent_spawned"]] = "agent_spawned"
    path: str
    thread_id: str
    model: str | None = None
    reasoning_effort: str | None = None


@attrs.frozen(kw_only=True)
class AgentJoined:
    """The first record of a sub-agent's thread."""

    type: ClassVar[Literal["agent_joined"]] = "agent_joined"
    parent_thread_id: str
    path: str


Record = (
    Item
    | TurnStarted
    | TokensUsed
    | StepEnded
    | Compacted
    | RolledBack
    | TurnDiff
    | TerminalEvent
    | MailQueued
    | AgentSpawned
    | AgentJoined
)
