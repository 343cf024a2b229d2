"""What a store keeps: the items, and the marks that divide them into turns and steps."""

from typing import ClassVar, Literal

import attrs

from .events import TerminalEvent, TurnStarted
from .items import Item
from .usage import Usage


@attrs.frozen(kw_only=True)
class TokensUsed:
    type: ClassVar[Literal["tokens_used"]] = "tokens_used"
    usage: Usage


@attrs.frozen
class StepEnded:
    """A response is over, and each of its calls has an output."""

    type: ClassVar[Literal["step_ended"]] = "step_ended"


Record = Item | TurnStarted | TokensUsed | StepEnded | TerminalEvent
