"""How a turn ended."""

from typing import Any, Literal

import attrs

from ..protocol.errors import AgentError, InvalidOutput
from ..protocol.events import TerminalEvent, TurnAborted
from ..protocol.usage import Usage
from .output import OutputForm


@attrs.frozen(kw_only=True, repr=False)
class TurnResult:
    ending: TerminalEvent
    """The terminal event, with the turn's id, duration and number of tool calls."""
    warnings: tuple[str, ...] = ()
    _form: OutputForm | None = None
    _value: object = None

    def __repr__(self) -> str:
        return f"<TurnResult {self.status}: {self.error or self.text!r}>"

    @property
    def status(self) -> Literal["completed", "interrupted", "failed"]:
        if isinstance(self.ending, TurnAborted):
            return "interrupted"
        return "completed" if self.error is None else "failed"

    @property
    def error(self) -> AgentError | None:
        return None if isinstance(self.ending, TurnAborted) else self.ending.error

    @property
    def usage(self) -> Usage:
        """The tokens of this turn's responses, as far as the server reported them."""
        return self.ending.usage

    @property
    def text(self) -> str:
        """The last message, as far as it got. Raises the error of a failed turn."""
        if self.error is not None:
            raise self.error
        return self.ending.last_message or ""

    @property
    def output(self) -> Any:
        """The answer in the form that was asked for, or a review's findings, or else `text`."""
        text = self.text
        if self._value is not None:
            return self._value
        if self.status == "interrupted" and self._form is not None:
            raise InvalidOutput("The turn was interrupted, so it has no output.")
        return text if self._form is None else self._form.parse(text)
