"""When to send a failed request again."""

import random

import attrs

from ..protocol.errors import StreamFailed
from ..protocol.settings import not_negative


@attrs.frozen(kw_only=True)
class RetryPolicy:
    """Exponential backoff. Times are in seconds."""

    retries: int = attrs.field(default=5, validator=not_negative)
    first_delay: float = attrs.field(default=0.2, validator=not_negative)
    max_delay: float = attrs.field(default=120.0, validator=not_negative)
    """A server that asks for a longer wait than this ends the turn instead."""
    jitter: float = attrs.field(default=0.1, validator=not_negative)

    def delay(self, failures: int, error: StreamFailed) -> float:
        """The wait after this many failures in a row. Raises the final error if there is none."""
        advice = error.retry_after
        if failures > self.retries:
            attempts = f" Gave up after {failures} attempts." if self.retries else ""
            raise type(error)(error.message + attempts, retry_after=advice) from error
        if advice is None:
            backoff = self.first_delay * 2.0 ** min(failures - 1, 32)
            return min(backoff * (1 + random.uniform(0, self.jitter)), self.max_delay)
        if advice > self.max_delay:
            raise type(error)(
                f"{error.message} It asks for a wait of {advice:.0f} s, over the limit of "
                f"{self.max_delay:g} s.",
                retry_after=advice,
            ) from error
        return advice
