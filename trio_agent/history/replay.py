"""Rebuilds history from stored records, without the turns that were rolled back."""

from collections.abc import Iterable

import attrs

from ..protocol.events import RolledBack, TurnStarted
from ..protocol.items import Mail
from ..protocol.records import AgentSpawned, MailQueued, Record, TokensUsed
from .history import History


class Replay:
    """A rollback is stored after the turns that it drops, so a thread with one is read twice."""

    def __init__(self, *, output_chars: int, dropped: Iterable[str] = ()) -> None:
        self.history = History(output_chars=output_chars)
        self.dropped = set(dropped)
        self.stale = False
        """Whether to start again, with `dropped` known from the beginning."""
        self._skipping = False

    def take(self, record: Record) -> None:
        if isinstance(record, TurnStarted):
            self._skipping = record.turn_id in self.dropped
        elif isinstance(record, RolledBack) and not self.dropped.issuperset(record.dropped):
            self.dropped.update(record.dropped)
            self.stale = True
        if self._skipping and isinstance(record, TokensUsed):  # they were spent all the same
            self.history.apply(attrs.evolve(record, of_thread=False))
        elif self._skipping and isinstance(record, Mail):
            self.history.mail.pop(record.id, None)
        elif isinstance(record, MailQueued | AgentSpawned) or not (self._skipping or self.stale):
            self.history.apply(record)
