"""A remote turn, as its driver knows it."""

from typing import Any

import attrs
import trio

from nurseries import Broadcast

from .. import Event, InvalidOutput, TurnResult, WarningEvent
from ..protocol.events import TerminalEvent, merge_deltas
from .errors import ClusterError
from .messages import unpack


@attrs.frozen(kw_only=True, repr=False)
class _WithoutOutput(TurnResult):
    @property
    def output(self) -> Any:
        raise InvalidOutput(
            "The turn was interrupted, so it has no output."
            if self.status == "interrupted"
            else f"The turn's output did not come back from its worker. Its text is {self.text!r}."
        )


class TurnMirror:
    def __init__(self, turn_id: str, *, has_output: bool, unread_events: int) -> None:
        self.id = turn_id
        self._has_output = has_output
        self._broadcast = Broadcast[Event](limit=unread_events, merge=merge_deltas)
        self.events = self._broadcast.subscribe()
        self.ended = trio.Event()
        self.result: TurnResult | None = None
        self._warnings: list[str] = []

    def take(self, event: Event, packed_result: bytes | None) -> None:
        self._broadcast.publish(event)
        if isinstance(event, WarningEvent):
            self._warnings.append(event.message)
        elif isinstance(event, TerminalEvent):
            self.result = self._result(event, packed_result)
            self._broadcast.close()
            self.ended.set()

    def _result(self, ending: TerminalEvent, packed: bytes | None) -> TurnResult:
        if packed is not None:
            try:
                result: TurnResult = unpack(packed)
            except ClusterError as error:
                self._warnings.append(error.message)
            else:
                return result
        kind = _WithoutOutput if self._has_output else TurnResult
        return kind(ending=ending, warnings=tuple(self._warnings))
