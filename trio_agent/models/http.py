"""Streamed POST requests on httpx that leave nothing behind, wherever they are cancelled."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Protocol

import httpcore
import httpx
import trio

from ..protocol.errors import LimitReached, ModelError, StreamFailed
from .endpoint import Endpoint, root_cause
from .failures import classify_http
from .shared_pool import release_orphans

MAX_RESPONSE_BYTES = 256 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
ERROR_BODY_SECONDS = 5
DRAIN_SECONDS = 0.05
"""The wait for a body's end after its last event. Only a drained connection can be reused."""
KEEP_ALIVE_SECONDS = 60
UPLOAD_CHUNK_BYTES = 256 * 2**10


class Reader(Protocol):
    """Takes one successful response."""

    @property
    def done(self) -> bool: ...

    def start(self, headers: Mapping[str, str]) -> None: ...

    def feed(self, chunk: bytes) -> bool:
        """Return whether the chunk showed progress."""


class Progress:
    """The limits on one response, whatever carries it."""

    def __init__(self, patience: float) -> None:
        self.scope = trio.CancelScope(relative_deadline=patience)
        self._patience = patience
        self._size = 0

    def count(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_RESPONSE_BYTES:
            raise LimitReached(f"The response is over {MAX_RESPONSE_BYTES >> 20} MiB.")

    def made(self) -> None:
        postpone(self.scope, self._patience)


def postpone(scope: trio.CancelScope, seconds: float) -> None:
    if scope.deadline - trio.current_time() < 0.99 * seconds:  # moving it for each delta is slow
        scope.relative_deadline = seconds


class HttpLink:
    """One session's connection. A pool shared by many sessions costs quadratic time.

    It uses httpx's transport without a client, whose cookies and redirects only cost time.
    If the endpoint has a caller's client, it uses that, and never closes it.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._timeouts = httpx.Timeout(
            endpoint.idle_timeout, connect=endpoint.connect_timeout
        ).as_dict()
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._opened: httpcore.AsyncNetworkStream | None = None
        self._unread: httpx.Response | None = None

    async def post(
        self, body: bytes, headers: Mapping[str, str], reader: Reader, subpath: str = ""
    ) -> None:
        """Feed the response to `reader`. Raises a `ModelError`, or what `reader` raised."""
        endpoint = self._endpoint
        progress, reading = Progress(endpoint.progress_timeout), False
        with endpoint.redacting():
            try:
                with progress.scope:
                    response = self._unread = await self._send(body, headers, subpath)
                    if not response.is_success:
                        raise await _refusal(response)
                    reader.start(response.headers)
                    # From here on, httpx closes the connection if anything goes wrong.
                    reading, self._unread = True, None
                    await _read(response, reader, progress)
            except httpx.RequestError as error:
                raise self._translate(error) from error
            finally:
                if not reading:
                    await self.aclose()
        if progress.scope.cancelled_caught and not reader.done:
            raise endpoint.no_progress()

    async def aclose(self) -> None:
        """Close the socket at once. A later request opens a new one."""
        # The pool loses track of a connection that is cancelled while it is being set up.
        transport, opened, self._transport, self._opened = self._transport, self._opened, None, None
        client, response, self._unread = self._endpoint.client, self._unread, None
        with trio.move_on_after(0.002, shield=True):  # closing a socket waits for no peer
            async with AsyncExitStack() as closing:
                if transport is not None:
                    closing.push_async_callback(transport.aclose)
                if client is not None:
                    closing.push_async_callback(release_orphans, client, self._endpoint.url)
                if opened is not None:
                    closing.push_async_callback(opened.aclose)
                if response is not None:
                    closing.push_async_callback(response.aclose)

    async def _send(self, body: bytes, headers: Mapping[str, str], subpath: str) -> httpx.Response:
        endpoint, client = self._endpoint, self._endpoint.client
        reused = True

        async def trace(event: str, info: dict[str, Any]) -> None:  # noqa: ASYNC124 - awaited
            nonlocal reused
            if event.endswith("connect_tcp.started"):
                reused = False
            elif event.endswith("connect_tcp.complete"):
                self._opened = info["return_value"]
            elif event.startswith("http2."):  # other requests share it from here on
                self._opened = None

        request = httpx.Request(
            "POST",
            endpoint.url.copy_with(path=endpoint.url.path + subpath) if subpath else endpoint.url,
            headers=endpoint.headers if client is None else {**client.headers, **endpoint.headers},
            stream=_Upload(body),
            extensions={"timeout": self._timeouts, "trace": trace},
        )
        request.headers.update({**headers, "content-length": str(len(body))})
        try:
            return await self._hand_over(request)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            if not reused:
                raise
        # The server closed the idle connection just as it was taken up: not worth a backoff.
        return await self._hand_over(request)

    async def _hand_over(self, request: httpx.Request) -> httpx.Response:
        endpoint = self._endpoint
        if endpoint.client is not None:
            response = await endpoint.client.send(request, stream=True, follow_redirects=False)
            self._opened = None  # the pool looks after it now, and may lend it to others
            return response
        if self._transport is None:
            self._transport = httpx.AsyncHTTPTransport(
                verify=await endpoint.tls(),
                limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
                proxy=endpoint.proxy,
            )
        return await self._transport.handle_async_request(request)

    def _translate(self, error: httpx.RequestError) -> ModelError:
        endpoint = self._endpoint
        if isinstance(error, httpx.ConnectTimeout):
            return endpoint.no_connection()
        if isinstance(error, httpx.PoolTimeout):
            return StreamFailed(f"The client's pool was full for {endpoint.idle_timeout:g} s.")
        if isinstance(error, httpx.TimeoutException):
            return endpoint.silent()
        if isinstance(error, httpx.ConnectError):
            return endpoint.cannot_connect(error)
        cause = str(root_cause(error)).rstrip(".")
        return StreamFailed(f"The connection to {endpoint.shown_url} broke: {cause}.")


async def _read(response: httpx.Response, reader: Reader, progress: Progress) -> None:
    def take(chunk: bytes) -> None:
        progress.count(chunk)
        if not reader.feed(chunk):
            return
        if reader.done:
            progress.scope.relative_deadline = DRAIN_SECONDS
        else:
            progress.made()

    await _each_chunk(response, take)


async def _refusal(response: httpx.Response) -> ModelError:
    body = bytearray()

    def take(chunk: bytes) -> None:
        body.extend(chunk)
        if len(body) > MAX_ERROR_BYTES:
            scope.cancel()

    # If the body stalls or breaks, the status still tells the cause.
    with trio.move_on_after(ERROR_BODY_SECONDS) as scope, suppress(httpx.RequestError):
        await _each_chunk(response, take)
    return classify_http(response.status_code, response.headers, bytes(body))


async def _each_chunk(response: httpx.Response, take: Callable[[bytes], None]) -> None:
    # Leaving the loop would strand the nested generators for the collector to close.
    # A cancellation rises from the innermost one, and ends them all.
    failure = None
    assert isinstance(response.stream, httpx.AsyncByteStream)
    with trio.CancelScope() as scope:
        async for chunk in response.stream:
            if failure is None:
                try:
                    take(chunk)
                except Exception as error:
                    failure = error
                    scope.cancel()
        await response.stream.aclose()
    if failure is not None:
        raise failure


class _Upload(httpx.AsyncByteStream):
    """Sends a large body in pieces, so encrypting it never holds up the event loop.

    It is no generator, since httpcore would drop one unclosed when cancelled.
    """

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._sent = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._sent = 0
        return self

    async def __anext__(self) -> bytes:
        chunk = self._body[self._sent : self._sent + UPLOAD_CHUNK_BYTES]
        if not chunk:
            raise StopAsyncIteration
        self._sent += len(chunk)
        return chunk
