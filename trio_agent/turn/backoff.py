"""The wait between the attempts of one request."""

import trio

from nurseries import StopToken

from ..models import RetryPolicy
from ..protocol.errors import StreamFailed
from ..protocol.events import StreamError
from .transcript import Transcript


class Backoff:
    def __init__(self, retry: RetryPolicy, transcript: Transcript, token: StopToken) -> None:
        self._retry = retry
        self._transcript = transcript
        self._token = token
        self._failures = 0

    async def wait_after(self, error: StreamFailed) -> None:
        """Raises the final error once the retries are used up."""
        self._failures += 1
        delay, turn_id = self._retry.delay(self._failures, error), self._transcript.turn_id
        self._transcript.emit(
            StreamError(turn_id=turn_id, error=error, attempt=self._failures, delay=delay)
        )
        with self._token.move_on_at_stop():
            await trio.sleep(delay)
