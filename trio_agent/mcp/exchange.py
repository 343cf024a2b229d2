"""One request, shared by the tool call that waits for it and the task that makes it.

The SDK shields its cancellation notice for seconds, so it never runs in the call's own task.
"""

import math
from contextlib import suppress

import attrs
import trio

from ..protocol.requests import ElicitationRequest, Elicited
from ..tools import ToolContext
from .schemas import Json


@attrs.define(eq=False)
class _Question:
    request: ElicitationRequest
    answer: Elicited | None = None
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    settled: trio.Event = attrs.Factory(trio.Event)

    def settle(self) -> None:
        self.scope.cancel()
        self.settled.set()


class Exchange:
    def __init__(self, context: ToolContext) -> None:
        self.context = context
        self.scope = trio.CancelScope()
        """Covers the request. It is cancelled when nobody waits for the reply any more."""
        self.outcome: Json | BaseException | None = None
        self._open_questions: set[_Question] = set()
        self._put, self._questions = trio.open_memory_channel[_Question](math.inf)

    @property
    def is_over(self) -> bool:
        return self.scope.cancel_called

    def end(self) -> None:
        self.scope.cancel()
        self._put.close()
        for question in self._open_questions:
            question.settle()

    async def ask(self, request: ElicitationRequest) -> Elicited | None:
        """Have the call's task ask the user. None if the call ends first."""
        question = _Question(request)
        self._put.send_nowait(question)
        self._open_questions.add(question)
        try:
            await question.settled.wait()
        finally:
            question.settle()
            self._open_questions.remove(question)
        return question.answer

    async def wait(self, seconds: float) -> None:
        """Wait for the end, but `seconds` at most. The user's time to answer does not count."""
        try:
            with suppress(trio.EndOfChannel, trio.TooSlowError):
                while True:
                    deadline = trio.current_time() + seconds
                    with trio.fail_at(deadline):
                        question = await self._questions.receive()
                    seconds = deadline - trio.current_time()
                    if not question.settled.is_set():
                        with question.scope:
                            question.answer = await self.context.ask(question.request)
                        question.settle()
        except trio.Cancelled:  # noqa: ASYNC103 - a reply that came first wins, as in all of trio
            if not isinstance(self.outcome, dict):
                raise
        finally:
            self.end()
