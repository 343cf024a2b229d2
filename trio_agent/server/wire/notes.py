"""Gathers the notifications that one event of a thread gives rise to."""

import attrs

from ..rpc import Json

Note = tuple[str, Json]
"""A notification's method and parameters."""


@attrs.define
class Notes:
    thread_id: str
    status: Json = attrs.Factory(lambda: {"type": "idle"})
    now_ms: int = 0
    _gathered: list[Note] = attrs.field(factory=list, init=False)

    def add(self, method: str, **params: object) -> None:
        self._gathered.append((method, {"threadId": self.thread_id, **params}))

    def set_status(self, status: Json) -> None:
        if status != self.status:
            self.status = status
            self.add("thread/status/changed", status=status)

    def take(self) -> list[Note]:
        gathered, self._gathered = self._gathered, []
        return gathered
