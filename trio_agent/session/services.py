"""What a session lends to each of its turns."""

import attrs

from nurseries import Broadcast, TaskSlot

from ..history import History
from ..models import Connection, RetryPolicy
from ..protocol.events import Event
from ..protocol.records import Record
from ..protocol.settings import Limits
from ..protocol.usage import RateLimit
from ..store import StoreWriter
from ..turn import Responders
from .toolbox import Toolbox


@attrs.define(kw_only=True)
class Services:
    thread_id: str
    limits: Limits
    history: History
    writer: StoreWriter
    bus: Broadcast[Event]
    slot: TaskSlot
    connection: Connection
    retry: RetryPolicy
    toolbox: Toolbox
    responders: Responders
    rate_limits: tuple[RateLimit, ...] = ()

    def record(self, record: Record) -> None:
        """The one place that changes history, so memory and store cannot drift apart."""
        self.history.apply(record)
        self.writer.add(record)
