"""A session's turns that have not ended, and which of them an op means."""

from ..protocol.errors import NoActiveTurn, TurnActive
from ..protocol.events import AbortReason
from .lifecycle import LiveTurn


class TurnQueue:
    def __init__(self) -> None:
        self.all: tuple[LiveTurn, ...] = ()  # never changed in place, as other threads read it

    @property
    def active(self) -> LiveTurn | None:
        """The newest turn that has not ended. Any before it are on their way out."""
        return next((turn for turn in self.all[-1:] if turn.result is None), None)

    @property
    def unsettled(self) -> LiveTurn | None:
        """The active turn, unless its outcome is decided."""
        return next((turn for turn in self.all[-1:] if not turn.settled), None)

    def add(self, turn: LiveTurn) -> None:
        self.all += (turn,)

    def drop_the_ended(self) -> None:
        self.all = tuple(turn for turn in self.all if turn.result is None)

    def stop_all(self, reason: AbortReason) -> None:
        """A turn whose outcome is settled is not spared: it may be waiting for the store."""
        for turn in self.all:
            turn.stop(reason)

    def interrupt(self, turn_id: str | None) -> None:
        named = (turn for turn in self.all if turn.id == turn_id and turn.result is None)
        _expect(next(named, self.active), turn_id).stop("interrupted")

    def running(self, turn_id: str | None = None) -> LiveTurn:
        return _expect(self.unsettled, turn_id)

    def check_idle(self) -> None:
        if (active := self.unsettled) is not None:
            raise TurnActive(f"Turn {active.id} is running. Wait for it, steer it or interrupt it.")


def _expect(turn: LiveTurn | None, turn_id: str | None) -> LiveTurn:
    if turn is None:
        raise NoActiveTurn(f"Turn {turn_id} is not active." if turn_id else "No turn is active.")
    if turn_id not in (None, turn.id):
        raise NoActiveTurn(f"Turn {turn_id} is not active; turn {turn.id} is.")
    return turn
