"""The user's handle on one turn."""

from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

import trio

from ..protocol.events import Event
from ..protocol.images import ImageSource
from ..protocol.ops import Submission, UserInput
from .director import Director
from .lifecycle import LiveTurn
from .reactor import Reactor
from .result import TurnResult


async def make_input(text: str, **options: Any) -> UserInput:
    """In a thread if it has images, which may be files."""
    make = partial(UserInput, text, **options)
    return (
        await trio.to_thread.run_sync(make, abandon_on_cancel=True)
        if options.get("images")
        else make()
    )


class Turn:
    """Iterate over it for the turn's events, from `turn_started` to the terminal one.

    They are held until read, so a late reader misses none, and each is read once. Nothing
    depends on their being read. Leaving the loop does not stop the turn.
    """

    def __init__(self, live: LiveTurn, reactor: Reactor, director: Director) -> None:
        self.id = live.id
        self._live = live
        self._reactor = reactor
        self._director = director
        self._events = live.events.subscribe()

    def __repr__(self) -> str:
        return f"<Turn {self.id}>"

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._events

    async def steer(self, text: str, *, images: Iterable[ImageSource] = ()) -> None:
        """Add input that the turn will answer. Raises `NoActiveTurn` once it is ending."""
        submission = Submission(op=await make_input(text, images=images, expected_turn_id=self.id))
        await self._reactor.call(lambda: self._director.handle(self._reactor.tell_of(submission)))

    async def interrupt(self) -> None:
        """Stop the turn, and return after its terminal event. Safe to repeat, and when late.

        The stop is asked for even if this call is cancelled.
        """
        self.interrupt_nowait()
        await self._live.job.wait()

    def interrupt_nowait(self) -> None:
        """Stop the turn, without waiting for its end."""
        self._reactor.interrupt(self._live)

    def stop_after_step(self) -> None:
        """Let the response and its calls finish, and stop before the next request."""
        self._live.stop_after_step = True

    def interrupt_from_thread(self) -> None:
        """`interrupt_nowait` for any other thread, or a signal handler."""
        self._reactor.interrupt_from_thread(self._live)

    async def result(self) -> TurnResult:
        """Wait for the turn's end. Cancelling this wait does not stop the turn."""
        return await self._live.wait()
