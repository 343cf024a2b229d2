"""The clients that follow a thread, and the questions that wait for them."""

from collections.abc import Iterable, Iterator

import attrs
import trio

from .. import RequestOpened, RequestResolved
from ..protocol.requests import Answer, Request, refusal_of
from .client import Client
from .rpc import Json, RequestId, RpcError, encode
from .wire.events import Translator
from .wire.notes import Note
from .wire.requests import read_answer, server_request


@attrs.define
class _Question:
    """It is sent once both its event and its callback have come, in either order.

    The event has its ids. The callback shows that no hook and no Guardian takes it instead.
    """

    request: Request
    origin: tuple[Translator, RequestOpened, int] | None = None
    asked: bool = False
    message: Json | None = None
    answer: Answer | None = None
    answered: trio.Event = attrs.Factory(trio.Event)

    def settle(self, answer: Answer) -> None:
        if self.answer is None:
            self.answer = answer
            self.answered.set()


class Audience:
    def __init__(self, request_ids: Iterator[int]) -> None:
        self.clients: set[Client] = set()
        self._request_ids = request_ids
        self._questions: dict[int, _Question] = {}
        """By the identity of the request, which is all that its event and its callback share."""

    def join(self, client: Client) -> None:
        if client not in self.clients and not client.closed:
            self.clients.add(client)
            for question in self._questions.values():
                if question.message is not None and question.answer is None:
                    client.send(question.message)

    def leave(self, client: Client) -> None:
        self.clients.discard(client)
        for question in self._questions.values():
            if question.message is not None:
                self._refuse_if_nobody_is_there(question)

    def tell(self, notes: Iterable[Note]) -> None:
        for method, params in notes:
            data = encode({"method": method, "params": params})
            for client in self.clients:
                if method not in client.opted_out:
                    client.send_encoded(data)
                if method == "turn/completed":
                    client.expects_an_ending = False

    async def ask(self, request: Request) -> Answer:
        """The session's approver and answerer. A person may take any time, until an interrupt."""
        question = self._questions.setdefault(id(request), _Question(request))
        question.asked = True
        self._send_if_ready(question)
        await question.answered.wait()
        assert question.answer is not None
        return question.answer

    def opened(self, translator: Translator, event: RequestOpened, now_ms: int) -> None:
        question = self._questions.setdefault(id(event.request), _Question(event.request))
        question.origin = translator, event, now_ms
        self._send_if_ready(question)

    def resolved(self, event: RequestResolved) -> None:
        for key, question in self._questions.items():
            if question.origin and question.origin[1].request_id == event.request_id:
                del self._questions[key]
                if question.message is not None:
                    thread_id = question.origin[0].thread_id
                    ids = {"threadId": thread_id, "requestId": question.message["id"]}
                    self.tell([("serverRequest/resolved", ids)])
                return

    def take_reply(self, request_id: RequestId, result: object) -> None:
        """The first reply counts. An error, or a reply that is not clear, is a refusal."""
        for question in self._questions.values():
            if question.message is not None and question.message["id"] == request_id:
                try:
                    answer = read_answer(question.request, result if type(result) is dict else {})
                except RpcError as error:
                    answer = refusal_of(question.request, f"The client gave no answer. {error}")
                question.settle(answer)

    def _send_if_ready(self, question: _Question) -> None:
        if question.origin is None or not question.asked:
            return
        translator, opened, now_ms = question.origin
        method, params = server_request(opened, translator.cwd, now_ms)
        params |= {"threadId": translator.thread_id, "turnId": opened.turn_id}
        question.message = {"id": next(self._request_ids), "method": method, "params": params}
        self.tell(translator.now_waiting(opened))
        for client in self.clients:
            client.send(question.message)
        self._refuse_if_nobody_is_there(question)

    def _refuse_if_nobody_is_there(self, question: _Question) -> None:
        if not self.clients:
            question.settle(refusal_of(question.request, "No client is there to answer."))
