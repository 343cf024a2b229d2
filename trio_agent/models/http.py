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
from .network import Network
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
    """The limits on one response, whatever carries it: on its size, silence and standstill."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._size = 0
        self._advanced_at = self._renew_at = trio.current_time()
        self._was_advancing = True
        patience = min(endpoint.connect_timeout + endpoint.idle_timeout, endpoint.progress_timeout)
        self.scope = trio.CancelScope(deadline=self._advanced_at + patience)

    def heard(self, size: int, *, advancing: bool) -> None:
        self._size += size
        if self._size > MAX_RESPONSE_BYTES:
            raise LimitReached(f"The response is over {MAX_RESPONSE_BYTES >> 20} MiB.")
        now = trio.current_time()
        if advancing:
            self._advanced_at = now
        if now >= self._renew_at or advancing > self._was_advancing:  # moving a deadline is slow
            idle, patience = self._endpoint.idle_timeout, self._endpoint.progress_timeout
            self.scope.deadline = min(now + idle, self._advanced_at + patience)
            self._renew_at, self._was_advancing = now + min(idle, patience) / 100, advancing

    def failure(self) -> StreamFailed:
        """Why the scope has expired."""
        endpoint = self._endpoint
        standstill = trio.current_time() - self._advanced_at
        return (
            endpoint.no_progress()
            if standstill >= 0.99 * endpoint.progress_timeout
            else endpoint.silent()
        )


class HttpLink:
    """One session's connection. A pool shared by many sessions costs quadratic time.

    It uses httpx's transport without a client, whose cookies and redirects only cost time.
    If the endpoint has a caller's client, it uses that, and never closes it.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._timeouts = {"connect": endpoint.connect_timeout, "pool": endpoint.idle_timeout}
        self._network = Network()
        self._headers = dict(endpoint.headers.items())
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._opened: httpcore.AsyncNetworkStream | None = None
        self._unread: httpx.Response | None = None

    async def post(
        self, body: bytes, headers: Mapping[str, str], reader: Reader, subpath: str = ""
    ) -> None:
        """Feed the response to `reader`. Raises a `ModelError`, or what `reader` raised."""
        endpoint = self._endpoint
        progress, reading = Progress(endpoint), False
        with endpoint.redacting():
            try:
                with progress.scope:
                    response = self._unread = await self._send(
                        _Upload(body, progress), headers, subpath
                    )
                    progress.heard(0, advancing=False)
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
            raise progress.failure()

    async def aclose(self) -> None:
        """Close the socket at once. A later request opens a new one."""
        transport, opened = self._transport, self._opened or self._network.latest
        self._transport = self._opened = self._network.latest = None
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

    async def _send(
        self, body: "_Upload", headers: Mapping[str, str], subpath: str
    ) -> httpx.Response:
        endpoint, client = self._endpoint, self._endpoint.client
        reused, line = True, self._network.latest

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
            headers={**self._headers, **headers, "content-length": str(body.size)},
            stream=body,
            extensions={"timeout": self._timeouts, **({"trace": trace} if client else {})},
        )
        for name, value in client.headers.items() if client else ():
            request.headers.setdefault(name, value)
        try:
            return await self._hand_over(request)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            if not (reused if client else line and line is self._network.latest):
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
            self._transport._pool._network_backend = self._network  # httpx has no option for it
        return await self._transport.handle_async_request(request)

    def _translate(self, error: httpx.RequestError) -> ModelError:
        endpoint = self._endpoint
        if isinstance(error, httpx.ConnectTimeout):
            return endpoint.no_connection()
        if isinstance(error, httpx.PoolTimeout):
            return StreamFailed(f"The client's pool was full for {endpoint.idle_timeout:g} s.")
        if isinstance(error, httpx.ConnectError):
            return endpoint.cannot_connect(error)
        cause = str(root_cause(error)).rstrip(".")
        return StreamFailed(f"The connection to {endpoint.shown_url} broke: {cause}.")


async def _read(response: httpx.Response, reader: Reader, progress: Progress) -> None:
    def take(chunk: bytes) -> None:
        advancing = reader.feed(chunk)
        if not reader.done:
            progress.heard(len(chunk), advancing=advancing)
        elif advancing:
            progress.scope.relative_deadline = DRAIN_SECONDS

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

    def __init__(self, body: bytes, progress: Progress) -> None:
        self.size = len(body)
        self._body = body
        self._progress = progress
        self._sent = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._sent = 0
        return self

    async def __anext__(self) -> bytes:
        chunk = self._body[self._sent : self._sent + UPLOAD_CHUNK_BYTES]
        if not chunk:
            raise StopAsyncIteration
        self._sent += len(chunk)
        self._progress.heard(0, advancing=False)
        return chunk
