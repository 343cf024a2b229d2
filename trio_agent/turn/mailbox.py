"""Mail from other agents that no turn has taken up yet."""

from collections.abc import Callable

import trio

from ..history import History
from ..protocol.items import Mail
from ..protocol.records import MailQueued, Record
from .transcript import Transcript


class Mailbox:
    """The mail itself is part of the thread, so it survives a resume. Its wish for a turn does
    not: a resumed thread is idle."""

    def __init__(self, history: History, record: Callable[[Record], None]) -> None:
        self._history = history
        self._record = record
        self._asking: str | None = None
        self._news = trio.lowlevel.ParkingLot()

    @property
    def waiting(self) -> tuple[Mail, ...]:
        return tuple(self._history.mail.values())

    def __len__(self) -> int:
        return len(self._history.mail)

    def put(self, mail: Mail, *, trigger_turn: bool) -> None:
        self._record(MailQueued(mail))
        if trigger_turn:
            self._asking = self._asking or mail.id
        self.wake()

    def take_request(self) -> str | None:
        """The id of the first mail that asks for a turn. It will not ask again."""
        asking, self._asking = self._asking, None
        return asking

    def deliver(self, transcript: Transcript) -> bool:
        waiting, self._asking = self.waiting, None
        for mail in waiting:
            transcript.add(mail)
        return bool(waiting)

    def wake(self) -> None:
        self._news.unpark_all()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        await trio.lowlevel.checkpoint()
        while not condition():
            await self._news.park()
