"""Input that a turn has accepted and not yet recorded."""

import attrs

from ..protocol.errors import LimitReached
from ..protocol.items import UserMessage
from .mailbox import Mailbox
from .transcript import Transcript


class Inbox:
    """A message leaves only as it is recorded, so no cancellation can lose one."""

    def __init__(self, transcript: Transcript, mailbox: Mailbox, limit: int) -> None:
        self._mailbox = mailbox
        self._transcript = transcript
        self._limit = limit
        self._messages: list[tuple[UserMessage, str | None]] = []

    @property
    def pending(self) -> bool:
        return self.has_input or (self._transcript.takes_mail and len(self._mailbox) > 0)

    @property
    def has_input(self) -> bool:
        return bool(self._messages)

    @property
    def first_text(self) -> str:
        return self._messages[0][0].text

    def put(self, message: UserMessage, problem: str | None = None) -> None:
        """A `problem` fails the turn once the message is taken up."""
        if len(self._messages) >= self._limit:
            raise LimitReached(f"{self._limit} inputs are waiting already (Limits.pending_inputs).")
        self._messages.append((message, problem))
        self._mailbox.wake()

    def admit_mail(self) -> bool:
        return self._mailbox.deliver(self._transcript)

    def admit_first(self, *, withheld: bool = False) -> str | None:
        if not self._messages:  # the turn has ended, and the caller is a straggler
            return None
        message, problem = self._messages.pop(0)
        self._transcript.add(attrs.evolve(message, withheld=True) if withheld else message)
        return problem

    def admit(self, *, withheld: bool = False) -> None:
        while self._messages:
            self.admit_first(withheld=withheld)
