"""Input that a turn has accepted and not yet recorded."""

from collections import deque

from ..protocol.errors import LimitReached
from ..protocol.items import UserMessage
from .transcript import Transcript


class Inbox:
    """A message leaves only as it is recorded, so no cancellation can lose one."""

    def __init__(self, transcript: Transcript, limit: int) -> None:
        self._transcript = transcript
        self._limit = limit
        self._messages: deque[UserMessage] = deque()
        self._new_texts: list[str] = []

    @property
    def pending(self) -> bool:
        return bool(self._messages)

    def put(self, message: UserMessage) -> None:
        if len(self._messages) >= self._limit:
            raise LimitReached(f"{self._limit} inputs are waiting already (Limits.pending_inputs).")
        self._messages.append(message)

    def admit_first(self) -> None:
        self._transcript.add(message := self._messages.popleft())
        self._new_texts.append(message.text)

    def take_new_text(self) -> str:
        """What was admitted since the last call."""
        texts, self._new_texts = self._new_texts, []
        return "\n".join(texts)

    def admit(self) -> None:
        while self._messages:
            self.admit_first()
