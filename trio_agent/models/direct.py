"""An httpx transport for a server that is reached with no proxy.

The stock one passes each event of a stream through a parser in Python and four generators. That
triples the cost of a delta.
"""

import os
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Self

import attrs
import httpx
import trio

from .answer import Answer
from .endpoint import Endpoint
from .route import open_tcp, secured

KEEP_ALIVE_SECONDS = 60
MAX_IDLE_LINES = 100
SEND_BYTES = 64 * 2**10

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


@attrs.define
class _Line:
    stream: trio.abc.Stream
    socket: trio.socket.SocketType
    """Beneath the stream. It closes without waiting for anything."""
    idle_since: float = 0
    process: int = attrs.Factory(os.getpid)

    @property
    def is_reusable(self) -> bool:
        return (
            self.process == os.getpid()  # a forked child could read its parent's answers
            and monotonic() - self.idle_since < KEEP_ALIVE_SECONDS
            and not self.socket.is_readable()  # or the server has hung up
        )


class Pool:
    """The idle connections that a model's sessions share. There are never more than sessions."""

    def __init__(self) -> None:
        self.users: set[object] = set()
        self._idle: deque[_Line] = deque()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # a copy for another process starts empty

    def take(self) -> _Line | None:
        with suppress(IndexError):
            while not (line := self._idle.pop()).is_reusable:
                line.socket.close()
            return line
        return None

    def put(self, line: _Line) -> None:
        line.idle_since = monotonic()
        self._idle.append(line)
        self.trim()

    def trim(self, most: int = MAX_IDLE_LINES) -> None:
        with suppress(IndexError):  # another thread's trio run may use the model too
            while len(self._idle) > min(most, len(self.users)):
                self._idle.popleft().socket.close()


class Direct(httpx.AsyncBaseTransport, httpx.AsyncByteStream):
    """Carries one request, and is the body of its response."""

    def __init__(self, endpoint: Endpoint, pool: Pool) -> None:
        self._endpoint = endpoint
        self._pool = pool
        self._line = pool.take()
        self._answer = Answer()
        self.reused = self._line is not None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        stream, answer = (self._line or await self._connect()).stream, self._answer
        with suppress(*_GONE):  # the read fails too, and says so
            await _send(stream, request)
        try:
            while not answer.status:
                await self._receive()
        except httpx.TransportError:
            self._pool.trim(0)  # what has cut this one off has cut off the older ones too
            raise
        return httpx.Response(answer.status, headers=answer.headers, stream=self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        answer = self._answer
        while not (pieces := answer.pieces):
            if answer.complete:
                raise StopAsyncIteration
            await self._receive()
        data = b"".join(pieces)
        pieces.clear()
        return data

    async def aclose(self) -> None:
        """Never waits, so a cancellation cannot stop it."""
        self._answer.discard()
        if self._line is None:
            return
        # A server that refused without reading the body may take it for a request, and answer that.
        if self._answer.keeps_alive and self._answer.status < 300:
            self._pool.put(self._line)
        else:
            self._line.socket.close()

    async def _connect(self) -> _Line:
        endpoint = self._endpoint
        with trio.move_on_after(endpoint.connect_timeout):
            try:
                tcp = await open_tcp(endpoint.url)
                self._line = _Line(tcp, tcp.socket)
                self._line.stream = await secured(tcp, endpoint.url, endpoint)
            except (OSError, *_GONE) as error:
                raise httpx.ConnectError(str(error)) from error
            return self._line
        raise httpx.ConnectTimeout("")

    async def _receive(self) -> None:
        assert self._line is not None
        if self._answer.problem:
            raise httpx.RemoteProtocolError(self._answer.problem)
        try:
            self._answer.feed(await self._line.stream.receive_some())
        except _GONE as error:
            raise httpx.ReadError(str(error)) from error


async def _send(stream: trio.abc.Stream, request: httpx.Request) -> None:
    """The head goes with the start of the body, so that most requests take one write."""
    headers = b"".join(b"%b: %b\r\n" % header for header in request.headers.raw)
    unsent = b"%b %b HTTP/1.1\r\n%b\r\n" % (request.method.encode(), request.url.raw_path, headers)
    assert isinstance(request.stream, httpx.AsyncByteStream)
    async for piece in request.stream:
        unsent += piece
        if len(unsent) >= SEND_BYTES:
            await stream.send_all(unsent)
            unsent = b""
    if unsent:
        await stream.send_all(unsent)
