"""What a session lends to each of its turns."""

from collections.abc import Callable, Iterable

import attrs
import trio

from nurseries import Broadcast, TaskSlot

from ..history import History
from ..models import Connection, Model
from ..protocol.errors import explain
from ..protocol.events import Event, WarningEvent
from ..protocol.facts import ModelFacts
from ..protocol.ops import Op, Submission
from ..protocol.records import Record
from ..protocol.settings import Limits
from ..protocol.usage import RateLimit
from ..store import Store, StoreWriter
from ..turn import Extension, Responders
from ..turn.mailbox import Mailbox
from .children import Children
from .result import TurnResult
from .toolbox import Toolbox


@attrs.define(kw_only=True)
class Services:
    thread_id: str
    limits: Limits
    history: History
    store: Store
    writer: StoreWriter
    bus: Broadcast[Event]
    slot: TaskSlot
    model: Model
    connection: Connection
    facts_of: Callable[[str | None], ModelFacts]
    toolbox: Toolbox
    children: Children
    extensions: tuple[Extension, ...]
    submit: Callable[[Op], str] = attrs.field(init=False)
    turn_ended: Callable[[TurnResult], None] = attrs.field(init=False)
    mailbox: Mailbox = attrs.field(
        init=False,
        default=attrs.Factory(lambda self: Mailbox(self.history, self.record), takes_self=True),
    )
    responders: Responders
    closing: trio.Event = attrs.Factory(trio.Event)
    rate_limits: tuple[RateLimit, ...] = ()

    def overriding(self, method: str) -> list[Extension]:
        """The extensions with a version of their own. The others would only cost time."""
        plain = getattr(Extension, method)
        return [each for each in self.extensions if getattr(type(each), method, plain) is not plain]

    def tell_of(self, submission: Submission) -> Submission:
        for failure in tell(
            self.overriding("submitted"), lambda each: each.submitted(self.thread_id, submission)
        ):
            self.bus.publish(WarningEvent(message=failure))
        return submission

    def record(self, record: Record) -> None:
        """The one place that changes history, so memory and store cannot drift apart."""
        self.history.apply(record)
        self.writer.add(record)


def tell(extensions: Iterable[Extension], call: Callable[[Extension], None]) -> list[str]:
    """Call each one, and say which of them failed."""
    failures = []
    for extension in extensions:
        try:
            call(extension)
        except Exception as error:
            name = type(extension).__name__
            failures.append(f"The extension {name} failed with {explain(error)}")
    return failures
