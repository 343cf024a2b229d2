"""Ask first, then cancel."""

import math
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Self

import trio


class StopToken:
    """Tells code that it has been asked to stop. It comes from a `GracefulScope`."""

    def __init__(self) -> None:
        self._event = trio.Event()
        self._requested_at = math.inf
        self._delays: dict[trio.CancelScope, float] = {}

    @property
    def requested(self) -> bool:
        """Whether the stop was asked for. Any thread may read this."""
        return self._event.is_set()

    async def wait(self) -> None:
        """Wait until the stop is asked for."""
        await self._event.wait()

    def move_on_at_stop(self) -> AbstractContextManager[trio.CancelScope]:
        """A cancel scope for work that has nothing to wind down: the request cancels it."""
        return self.move_on_after_stop(0)

    def move_on_after_stop(self, delay: float) -> AbstractContextManager[trio.CancelScope]:
        """A cancel scope that expires `delay` seconds after the request, past or future."""
        return _Following(self, delay)

    @trio.lowlevel.enable_ki_protection
    def _request(self) -> None:
        if not self.requested:
            self._requested_at = trio.current_time()
            self._event.set()
            for scope, delay in self._delays.items():
                self._arm(scope, delay)

    def _arm(self, scope: trio.CancelScope, delay: float) -> None:
        if delay:
            scope.deadline = min(scope.deadline, self._requested_at + delay)
        else:
            scope.cancel()  # a deadline would only be noticed in the scheduler's next pass


class _Following:
    """A class, since a generator would cost more to unwind, on the way of every interrupt."""

    __slots__ = ("_delay", "_scope", "_token")

    def __init__(self, token: StopToken, delay: float) -> None:
        self._token = token
        self._delay = delay

    @trio.lowlevel.enable_ki_protection
    def __enter__(self) -> trio.CancelScope:
        scope = self._scope = trio.CancelScope()
        if self._token.requested:
            self._token._arm(scope, self._delay)  # before entry, which notices a past deadline
        self._token._delays[scope] = self._delay
        return scope.__enter__()

    @trio.lowlevel.enable_ki_protection
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        del self._token._delays[self._scope]
        return self._scope.__exit__(kind, error, traceback)


class GracefulScope:
    """A cancel scope whose code gets `grace` seconds to stop by itself.

    `stop()` sets `token` at once, and cancels the block when the grace period is over::

        with scope:
            while not scope.token.requested:
                await copy_one_file()
    """

    def __init__(self, grace: float = 0.1) -> None:
        if not 0 <= grace < math.inf:
            raise ValueError(f"The grace period must be a number of seconds >= 0, not {grace}.")
        self.grace = grace
        self.token = StopToken()
        self._manager = self.token.move_on_after_stop(grace)
        self._scope: trio.CancelScope | None = None

    @property
    def forced(self) -> bool:
        """Whether the block was ended by cancellation, not by its own choice."""
        return self._scope is not None and self._scope.cancelled_caught

    def stop(self) -> None:
        """Ask the block to stop, even before it is entered. A repeat never moves the deadline."""
        self.token._request()

    def __enter__(self) -> Self:
        if self._scope is not None:
            raise RuntimeError("A GracefulScope can be entered only once. Make a new one.")
        self._scope = self._manager.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        return self._manager.__exit__(kind, error, traceback)
