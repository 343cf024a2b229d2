"""One publisher that never waits, and readers that never miss a value in silence."""

from collections import deque
from collections.abc import Callable
from typing import Self

import trio

CHANNEL_SIZE = 1024
"""A reader is behind, and merging starts, once this many values wait, or half of the limit."""
BURST = 32


class Lagged(Exception):
    """A reader fell too far behind. It has read every value up to the gap."""


class Subscription[T]:
    """One reader's values. Iterate with `async for`; leave the `with` block to unsubscribe."""

    def __init__(self, source: Broadcast[T]) -> None:
        self._source = source
        size = min(CHANNEL_SIZE, (source.limit + 1) // 2)
        self._send, self._receive = trio.open_memory_channel[T](size)
        self._overflow: deque[T] = deque()
        self._overflow_limit = source.limit - size
        self._open = True
        self._burst = 0
        self._lagged = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        """Always a check for cancellation. In a backlog, it yields once in `BURST` values."""
        try:
            self._burst += 1
            if self._burst < BURST:
                await trio.lowlevel.checkpoint_if_cancelled()
                try:
                    return self.receive_nowait()
                except trio.WouldBlock:
                    pass
            self._burst = 0
            return await self.receive()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None

    async def receive(self) -> T:
        """Return the next value. Cancellation loses none.

        After the last value, raises `trio.EndOfChannel`, or `Lagged` if some were dropped.
        """
        self._refill()
        try:
            return await self._receive.receive()
        except trio.EndOfChannel:
            self._check_lag()
            raise

    def receive_nowait(self) -> T:
        """Like `receive`, but raises `trio.WouldBlock` instead of waiting."""
        if self._overflow:
            self._refill()
        try:
            return self._receive.receive_nowait()
        except trio.EndOfChannel:
            self._check_lag()
            raise

    def close(self) -> None:
        """Take no more values. Those already waiting can still be read."""
        if self._open:
            self._open = False
            self._source._subscriptions = tuple(
                other for other in self._source._subscriptions if other is not self
            )
            self._refill()

    def _put(self, value: T) -> None:
        if overflow := self._overflow:
            self._refill()  # use the room that the last receive made
        if not overflow:
            try:
                return self._send.send_nowait(value)
            except trio.WouldBlock:
                pass
        elif (merged := self._source.merge(overflow[-1], value)) is not None:
            overflow[-1] = merged
            return None
        if len(overflow) < self._overflow_limit:
            return overflow.append(value)
        self._lagged = True
        return self.close()

    @trio.lowlevel.enable_ki_protection
    def _refill(self) -> None:
        try:
            while self._overflow:
                self._send.send_nowait(self._overflow[0])
                self._overflow.popleft()
        except trio.WouldBlock:
            return
        if not self._open:
            self._send.close()

    def _check_lag(self) -> None:
        if self._lagged:
            raise Lagged(
                f"This reader fell more than {self._source.limit:,} values behind, and missed "
                "the rest. Read faster, or raise the limit."
            ) from None


class Broadcast[T]:
    """Hands each published value to every subscriber, through a bounded channel of its own.

    For a subscriber that is behind, `merge(earlier, later)` may return one value that stands
    for both. With more than `limit` values waiting, that subscriber ends with `Lagged`.
    """

    def __init__(
        self,
        *,
        limit: int = 100_000,
        merge: Callable[[T, T], T | None] = lambda earlier, later: None,
    ) -> None:
        if limit < 1:
            raise ValueError(f"The limit must be at least 1, not {limit}.")
        self.limit = limit
        self.merge = merge
        self._subscriptions: tuple[Subscription[T], ...] = ()
        self._closed = False

    def subscribe(self) -> Subscription[T]:
        """Get every value that is published from now on."""
        subscription = Subscription(self)
        self._subscriptions += (subscription,)
        if self._closed:
            subscription.close()
        return subscription

    @trio.lowlevel.enable_ki_protection
    def publish(self, value: T) -> None:
        """Never waits and never fails, whatever the subscribers do."""
        for subscription in self._subscriptions:
            subscription._put(value)

    def close(self) -> None:
        """End each subscription, after the values that it still holds."""
        self._closed = True
        for subscription in self._subscriptions:
            subscription.close()
