"""The submission queue, handled one at a time in arrival order."""

from collections.abc import Callable
from contextlib import suppress

import trio

from ..protocol.errors import AgentError
from ..protocol.events import Emit, ErrorEvent
from ..protocol.ops import Op, Submission
from .director import Director
from .lifecycle import LiveTurn

QUEUE_SIZE = 1024


class Reactor:
    def __init__(
        self, director: Director, emit: Emit, tell_of: Callable[[Submission], Submission]
    ) -> None:
        self.tell_of = tell_of
        self._director = director
        self._emit = emit
        self._send, self._receive = trio.open_memory_channel[Submission](QUEUE_SIZE)
        self._wakeup = trio.lowlevel.ParkingLot()
        self._may_have_work = False
        self._loop = trio.lowlevel.current_trio_token()

    async def submit(self, submission: Submission) -> None:
        self._director.check_open()
        self.tell_of(submission)  # first, since an extension may catch up
        self._wake()
        await self._send.send(submission)

    def submit_nowait(self, op: Op) -> str:
        self._director.check_open()
        self._send.send_nowait(submission := self.tell_of(Submission(op=op)))
        self._wake()
        return submission.id

    async def call[T](self, handler: Callable[[], T]) -> T:
        """Run a handler in its place in the order, for a caller that needs the answer.

        If this is cancelled, the handler has not run.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self.catch_up()
        self._director.check_open()
        answer = handler()
        await trio.lowlevel.cancel_shielded_checkpoint()
        return answer

    def interrupt(self, turn: LiveTurn) -> None:
        """Stop a turn at once, yet after the steers that were submitted for it."""
        self.catch_up()
        turn.stop("interrupted")

    def interrupt_from_thread(self, turn: LiveTurn) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(self.interrupt, turn)

    def shut_down(self) -> None:
        self.catch_up()
        self._director.shut_down()

    def catch_up(self) -> None:
        """Handle what is queued, so that the caller can act next without a scheduler pass."""
        while self._may_have_work:
            try:
                submission = self._receive.receive_nowait()
            except trio.WouldBlock:
                self._may_have_work = False
                return
            try:
                self._director.handle(submission)
            except AgentError as error:
                self._emit(ErrorEvent(submission_id=submission.id, error=error))

    def _wake(self) -> None:
        self._may_have_work = True
        self._wakeup.unpark()

    @trio.lowlevel.enable_ki_protection
    async def run_forever(self) -> None:
        # Not `async for`: a submission handed to a waiting receiver could be overtaken by
        # `catch_up` before that receiver runs.
        while True:
            self.catch_up()
            await self._wakeup.park()
