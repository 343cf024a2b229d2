"""What a store keeps: the items, and the marks that divide them into turns and steps."""

from typing import ClassVar, Literal

import attrs

from .events import Compacted, RolledBack, TerminalEvent, TurnDiff, TurnStarted
from .items import Item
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


Record = (
    Item | TurnStarted | TokensUsed | StepEnded | Compacted | RolledBack | TurnDiff | TerminalEvent
)
