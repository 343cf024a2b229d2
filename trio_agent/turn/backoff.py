"""The wait between the attempts of one request."""

import trio

from nurseries import StopToken

from ..models import RetryPolicy
from ..models.routing import Route
from ..protocol.errors import StreamFailed
from ..protocol.events import StreamError
from .transcript import Transcript


class Backoff:
    def __init__(self, retry: RetryPolicy, transcript: Transcript, token: StopToken) -> None:
        self._retry = retry
        self._transcript = transcript
        self._token = token
        self._failures = 0

    async def wait_after(self, error: StreamFailed, route: Route) -> None:
        """Raises the final error once the retries and the fall-backs are used up."""
        self._failures += 1
        try:
            delay = route.retry(self._retry).delay(self._failures, error)
        except StreamFailed as last:
            if (way_on := route.fall_back(error)) is None:
                raise
            self._transcript.warn(f"{last} {way_on}")
            self._failures = 0
            return
        turn_id = self._transcript.turn_id
        self._transcript.emit(
            StreamError(turn_id=turn_id, error=error, attempt=self._failures, delay=delay)
        )
        with self._token.move_on_at_stop():
            await trio.sleep(delay)
