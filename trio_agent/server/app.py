"""The server: its clients, and the way from a message to its method."""

import itertools
import logging
import sys
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import attrs
import trio

from nurseries import open_lone_nursery, open_sheltered_nursery

from .. import AgentError, TraceContext
from ..protocol.errors import explain
from .client import Client, Transport
from .methods import METHODS, Call, Method
from .rpc import (
    INTERNAL_ERROR,
    OVERLOADED,
    Json,
    RequestId,
    RpcError,
    decode,
    leading_id,
    optional,
    required,
)
from .setup import Prepare
from .threads import Library, Threads
from .wire.threads import PROTOCOL_VERSION

logger = logging.getLogger("trio_agent")

MAX_REQUESTS_IN_HAND = 4096
"""For each client."""
MAX_AT_WORK = 4
"""Of one method's requests that wait in no lane. Each may take an OS thread from the turns."""
LAST_REQUESTS_SECONDS = 0.5
"""How long the requests in hand may take once the server is closing."""


@attrs.frozen
class _Request:
    id: RequestId
    method: Method
    call: Call


class AppServer:
    """Made by `open_app_server`."""

    def __init__(
        self, nursery: trio.Nursery, store: Library, prepare: Prepare, cwd: Path, home: Path
    ) -> None:
        self.clients: set[Client] = set()
        self._nursery = nursery
        self._home = home
        self._threads = Threads(nursery, store, prepare, cwd, self._announce)
        self._requests: trio.Nursery | None = None
        self._lanes: dict[str, deque[_Request]] = {}
        self._at_work = defaultdict[str, trio.Semaphore](partial(trio.Semaphore, MAX_AT_WORK))
        self._arrivals = itertools.count(1)
        self._closing = trio.Event()

    def connect(self, transport: Transport) -> Client:
        """The transport is the server's from here on. Go on with `client.read(server.handle)`."""
        self.clients.add(client := Client(transport, self._disconnect))
        self._nursery.start_soon(client.write_until_closed, name="client writer")
        return client

    def handle(self, client: Client, data: bytes) -> None:
        """Never waits and never raises. A method that does not wait either runs at once."""
        request_id = None
        try:
            message = decode(data)
            request_id = message.get("id")
            if "method" not in message:
                self._take_reply(client, message)
            elif request_id is not None:  # of a client's notifications, none needs anything
                self._dispatch(client, request_id, message)
        except RpcError as error:
            client.send(error.reply_to(leading_id(data) if request_id is None else request_id))
            if (question_id := leading_id(data, of_a_reply=True)) is not None:
                self._take_reply(client, {"id": question_id, "error": str(error)})

    def _take_reply(self, client: Client, message: Json) -> None:
        if "id" not in message or not message.keys() & {"result", "error"}:
            raise RpcError("A message needs a method, or else an id and a result or an error.")
        for thread in self._threads.loaded.values():
            if client in thread.audience.clients:
                thread.audience.take_reply(message["id"], message.get("result"))

    def _dispatch(self, client: Client, request_id: RequestId, message: Json) -> None:
        name, params = required(message, "method"), optional(message, "params", Json) or {}
        if name == "initialize":
            client.send({"id": request_id, "result": self._initialize(client, params)})
            return
        if self._requests is None or self._closing.is_set():
            raise RpcError("The server is closing.", INTERNAL_ERROR)
        method = _method_for(client, name)
        trace, arrival = _trace_of(message), next(self._arrivals)
        call = Call(params, client, self._threads, self._announce, trace, arrival)
        method.check(call)
        request = _Request(request_id, method, call)
        lane_id = optional(params, "threadId") if method.in_order else None
        if not (method.waits(call) or lane_id in self._lanes):
            with _answering(request):
                _reply(request, method.handler(call))
            return
        if client.requests_in_hand >= MAX_REQUESTS_IN_HAND:
            raise RpcError("Server overloaded; retry later.", OVERLOADED)
        client.requests_in_hand += 1
        if lane_id in self._lanes:
            self._lanes[lane_id].append(request)
            return
        lane = deque([request])
        if lane_id is not None:
            self._lanes[lane_id] = lane
        self._requests.start_soon(self._work_off, lane_id, lane, name=name)

    async def _work_off(self, lane_id: str | None, lane: deque[_Request]) -> None:
        """One thread's requests apply in the order of their arrival. Other threads do not wait."""
        try:
            while lane:
                request = lane[0]
                async with self._at_work[request.method.name] if lane_id is None else nullcontext():
                    with _answering(request):
                        result = request.method.handler(request.call)
                        _reply(request, await result if isinstance(result, Awaitable) else result)
                lane.popleft().call.client.requests_in_hand -= 1
        finally:
            if lane_id is not None:
                del self._lanes[lane_id]
            for request in lane:
                closing = RpcError("The server is closing.", INTERNAL_ERROR)
                request.call.client.send(closing.reply_to(request.id))

    def _initialize(self, client: Client, params: Json) -> Json:
        if client.initialized:
            raise RpcError("Already initialized")
        required(params, "clientInfo", Json)
        capabilities = optional(params, "capabilities", Json) or {}
        if capabilities.get("requiredHumanApproval"):
            raise RpcError("trio-agent does not support `requiredHumanApproval`.")
        client.experimental = bool(optional(capabilities, "experimentalApi", bool))
        unwanted = optional(capabilities, "optOutNotificationMethods", list[str])
        client.opted_out, client.initialized = frozenset(unwanted or ()), True
        return {
            "userAgent": f"trio-agent/{PROTOCOL_VERSION}",
            "codexHome": str(self._home),
            "platformFamily": "unix",
            "platformOs": "macos" if sys.platform == "darwin" else sys.platform,
        }

    def _announce(self, method: str, params: Json) -> None:
        for client in self.clients:
            if client.initialized:
                client.notify(method, params)

    def _disconnect(self, client: Client) -> None:
        self.clients.discard(client)
        self._threads.drop(client)

    async def serve(self, task_status: trio.TaskStatus[None]) -> None:
        """Closing goes from the turns outwards, so that each client hears how its turns ended."""
        async with open_lone_nursery() as self._requests:
            async with open_lone_nursery() as chores:
                chores.start_soon(self._threads.unload_idle_forever)
                task_status.started()
                await self._closing.wait()
                chores.cancel_scope.cancel()
            self._requests.cancel_scope.relative_deadline = LAST_REQUESTS_SECONDS
            self._threads.close_all_nowait()
        await self._threads.close_all()
        for client in self.clients:
            client.close()


def _method_for(client: Client, name: str) -> Method:
    if not client.initialized:
        raise RpcError("Not initialized")
    if (method := METHODS.get(name)) is None:
        raise RpcError(f"Invalid request: trio-agent does not offer the method `{name}`.")
    if method.experimental and not client.experimental:
        raise RpcError(f"{name} requires experimentalApi capability")
    return method


def _trace_of(message: Json) -> TraceContext | None:
    trace = optional(message, "trace", Json) or {}
    parent = optional(trace, "traceparent")
    return TraceContext(parent, optional(trace, "tracestate")) if parent else None


def _reply(request: _Request, result: object) -> None:
    request.call.client.send({"id": request.id, "result": result})
    for follow_up in request.call.follow_ups:
        follow_up()


@contextmanager
def _answering(request: _Request) -> Iterator[None]:
    """Whatever goes wrong with a request is that request's error, and harms nothing else."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RpcError):
            refusal = error
        elif isinstance(error, AgentError | ValueError):  # the latter from the library's validators
            refusal = RpcError(str(error))
        else:
            logger.exception("%s failed.", request.method.name)
            refusal = RpcError(explain(error), INTERNAL_ERROR)
        request.call.client.send(refusal.reply_to(request.id))


@asynccontextmanager
async def open_app_server(
    prepare: Prepare, store: Library, *, cwd: Path, home: Path
) -> AsyncIterator[AppServer]:
    """However the block ends, each turn is aborted and stored, and then the clients are closed."""
    async with open_sheltered_nursery() as nursery:
        server = AppServer(nursery, store, prepare, cwd.absolute(), home.absolute())
        try:
            await nursery.start(server.serve, name="app server")
            yield server
        finally:
            server._closing.set()
