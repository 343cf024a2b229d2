"""Where a turn's calls put their questions, and wait for the answers."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NoReturn

import attrs
import trio

from nurseries import StopToken

from ..protocol.errors import InvalidInput, explain
from ..protocol.events import GuardianStarted
from ..protocol.items import new_id
from ..protocol.requests import (
    Answer,
    Answerer,
    ApprovalRequest,
    Approver,
    Decision,
    Request,
    check_answer,
    refusal_of,
)
from ..protocol.settings import Settings
from ..safety.approvals import may_ask
from ..safety.guardian import Breaker
from ..tools import CallInterrupted
from .hooks import TurnHooks
from .transcript import Transcript

Review = Callable[[ApprovalRequest, Settings, Transcript], Awaitable[Decision]]


async def wait_for_op(request: Request) -> NoReturn:
    """The approver or answerer of a client that answers `RequestOpened` events with ops."""
    await trio.sleep_forever()


@attrs.frozen(kw_only=True)
class Responders:
    """Who answers, for the whole session."""

    approver: Approver | None
    answerer: Answerer | None
    guardian: Review
    approved_for_session: set[Hashable] = attrs.Factory(set)


@attrs.define
class _Pending:
    request: Request
    waiting: trio.CancelScope
    answer: Answer | None = None


class Desk:
    def __init__(
        self,
        responders: Responders,
        settings: Settings,
        transcript: Transcript,
        token: StopToken,
        hooks: TurnHooks,
        interrupt: Callable[[], None],
    ) -> None:
        self._responders = responders
        self._settings = settings
        self._transcript = transcript
        self._token = token
        self._hooks = hooks
        self._interrupt = interrupt
        self._pending: dict[str, _Pending] = {}
        self._breaker = Breaker()

    async def ask(self, call_id: str, request: Request) -> Answer:
        """Raises `CallInterrupted` once the turn is stopping, even if the answer came first."""
        await trio.lowlevel.checkpoint()
        answer = None
        if not self._token.requested and self._transcript.is_running(call_id):
            answer = self._without_asking(request) or await self._open(call_id, request)
        if answer is None or self._token.requested:
            raise CallInterrupted
        return answer

    def answer(self, request_id: str, kind: type, answer: Answer) -> None:
        pending = self._pending.get(request_id)
        if pending is None or pending.answer is not None or self._token.requested:
            raise InvalidInput(f"Request {request_id} is not waiting for an answer.")
        if not isinstance(pending.request, kind):
            raise InvalidInput(f"This op does not answer a {pending.request.type} request.")
        self._settle(request_id, answer)

    def _without_asking(self, request: Request) -> Answer | None:
        approved = self._responders.approved_for_session
        if isinstance(request, ApprovalRequest) and request.scope and request.scope <= approved:
            return "approved_for_session"
        if not may_ask(request, self._settings):
            return refusal_of(request, "The approval policy allows no such question.")
        return None

    async def _open(self, call_id: str, request: Request) -> Answer | None:
        request_id = new_id("req")
        self._transcript.open_request(request_id, call_id, request)
        try:
            with self._token.move_on_at_stop() as waiting:
                pending = self._pending[request_id] = _Pending(request, waiting)
                answer = await self._respond(request_id, request)
                if pending.answer is None and not self._token.requested:
                    self._settle(request_id, answer)
            return pending.answer
        finally:
            del self._pending[request_id]
            self._transcript.resolve_request(request_id, None)

    def _settle(self, request_id: str, answer: Answer) -> None:
        pending = self._pending[request_id]
        pending.answer = answer
        pending.waiting.cancel()
        self._transcript.resolve_request(request_id, answer)
        if answer == "abort":
            self._interrupt()
        elif answer == "approved_for_session" and isinstance(pending.request, ApprovalRequest):
            self._responders.approved_for_session.update(pending.request.scope)

    async def _respond(self, request_id: str, request: Request) -> Answer:
        respond: Callable[[Any], Awaitable[object]] | None = self._responders.answerer
        if isinstance(request, ApprovalRequest):
            if decision := await self._hooks.decide(request):
                return decision
            respond = self._responders.approver
            if self._settings.approvals_reviewer == "auto_review":
                respond, turn_id = self._ask_the_guardian, self._transcript.turn_id
                self._transcript.emit(GuardianStarted(turn_id=turn_id, request_id=request_id))
        if respond is None:
            return refusal_of(request, "Nobody is there to answer.")
        try:
            return check_answer(request, await respond(request))
        except Exception as error:
            self._transcript.warn(f"A {request.type} request is refused: {explain(error)}")
            return refusal_of(request, "Getting an answer failed.")

    async def _ask_the_guardian(self, request: ApprovalRequest) -> Decision:
        decision = await self._responders.guardian(request, self._settings, self._transcript)
        if self._breaker.trips(decision):
            self._transcript.warn("The Guardian has denied too much, so the turn is stopped.")
            return "abort"
        return decision
