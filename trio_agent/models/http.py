"""Streamed POST requests on httpx that leave nothing behind, wherever they are cancelled."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

import httpcore
import httpx
import trio

from ..protocol.errors import LimitReached, ModelError, StreamFailed
from .endpoint import Endpoint, root_cause
from .failures import classify_http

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


class HttpLink:
    """One session's connection. A pool shared by many sessions costs quadratic time.

    It uses httpx's transport without a client, whose cookies and redirects only cost time.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._timeouts = httpx.Timeout(
            endpoint.idle_timeout, connect=endpoint.connect_timeout
        ).as_dict()
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._opened: httpcore.AsyncNetworkStream | None = None

    async def post(
        self, body: bytes, headers: Mapping[str, str], reader: Reader, subpath: str = ""
    ) -> None:
        """Feed the response to `reader`. Raises a `ModelError`, or what `reader` raised."""
        endpoint = self._endpoint
        reading = False
        try:
            with trio.move_on_after(endpoint.progress_timeout) as scope:
                response = await self._send(body, headers, subpath)
                if not response.is_success:
                    raise await _refusal(response)
                reader.start(response.headers)
                reading = True  # from here on, httpx closes the connection if anything goes wrong
                await _read(response, reader, scope, endpoint.progress_timeout)
        except httpx.RequestError as error:
            raise self._translate(error) from error
        finally:
            if not reading:
                await self.aclose()
        if scope.cancelled_caught and not reader.done:
            raise endpoint.no_progress()

    async def aclose(self) -> None:
        """Close the socket at once. A later request opens a new one."""
        # The pool loses track of a connection that is cancelled while it is being set up.
        transport, opened, self._transport, self._opened = self._transport, self._opened, None, None
        with trio.move_on_after(0.002, shield=True):  # closing a socket waits for no peer
            try:
                if opened is not None:
                    await opened.aclose()
            finally:
                if transport is not None:
                    await transport.aclose()

    async def _send(self, body: bytes, headers: Mapping[str, str], subpath: str) -> httpx.Response:
        endpoint = self._endpoint
        if self._transport is None:
            self._transport = httpx.AsyncHTTPTransport(
                verify=await endpoint.tls(),
                limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
                proxy=endpoint.proxy,
            )
        reused = True

        async def trace(event: str, info: dict[str, Any]) -> None:  # noqa: ASYNC124 - awaited
            nonlocal reused
            if event.endswith("connect_tcp.started"):
                reused = False
            elif event.endswith("connect_tcp.complete"):
                self._opened = info["return_value"]

        request = httpx.Request(
            "POST",
            endpoint.url.copy_with(path=endpoint.url.path + subpath) if subpath else endpoint.url,
            headers=endpoint.headers,
            stream=_Upload(body),
            extensions={"timeout": self._timeouts, "trace": trace},
        )
        request.headers.update({**headers, "content-length": str(len(body))})
        try:
            return await self._transport.handle_async_request(request)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            if not reused:
                raise
        # The server closed the idle connection just as it was taken up: not worth a backoff.
        return await self._transport.handle_async_request(request)

    def _translate(self, error: httpx.RequestError) -> ModelError:
        endpoint = self._endpoint
        if isinstance(error, httpx.ConnectTimeout):
            return endpoint.no_connection()
        if isinstance(error, httpx.TimeoutException):
            return endpoint.silent()
        if isinstance(error, httpx.ConnectError):
            return endpoint.cannot_connect(error)
        cause = str(root_cause(error)).rstrip(".")
        return StreamFailed(f"The connection to {endpoint.shown_url} broke: {cause}.")


async def _read(
    response: httpx.Response, reader: Reader, scope: trio.CancelScope, patience: float
) -> None:
    size = 0

    def take(chunk: bytes) -> None:
        nonlocal size
        if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
            raise LimitReached(f"The response is over {MAX_RESPONSE_BYTES >> 20} MiB.")
        if not reader.feed(chunk):
            return
        if reader.done:
            scope.relative_deadline = DRAIN_SECONDS
        elif scope.relative_deadline < 0.99 * patience:  # moving it for each delta is slow
            scope.relative_deadline = patience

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
