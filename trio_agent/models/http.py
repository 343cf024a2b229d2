"""Streamed POST requests on httpx that leave nothing behind, wherever they are cancelled."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import httpx
import trio

from ..protocol.errors import LimitReached, ModelError, StreamFailed
from .direct import Direct, Pool
from .endpoint import Endpoint, root_cause
from .failures import classify_http

if TYPE_CHECKING:
    from .via_client import ViaClient

MAX_RESPONSE_BYTES = 256 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
ERROR_BODY_SECONDS = 5
DRAIN_SECONDS = 0.05
"""The wait for a body's end after its last event. Only a drained connection can be reused."""
UPLOAD_CHUNK_BYTES = 256 * 2**10

_COMPRESSIONS = ("br", "deflate", "gzip", "zstd")
_SENT = httpx.ByteStream(b"")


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
    """One session's way to its server: directly, through a proxy, or through a caller's client."""

    def __init__(self, endpoint: Endpoint, pool: Pool) -> None:
        self._endpoint = endpoint
        self._pool = pool
        self._proxy_client: httpx.AsyncClient | None = None
        pool.users.add(self)

    async def post(
        self, body: bytes, headers: Mapping[str, str], reader: Reader, subpath: str = ""
    ) -> None:
        """Feed the response to `reader`. Raises a `ModelError`, or what `reader` raised."""
        endpoint, progress = self._endpoint, Progress(self._endpoint)
        request = self._request(_Upload(body, progress), headers, subpath)
        del body  # a copy of the whole history, which need not outlast its upload
        try:
            with progress.scope:
                # If the server closed an idle connection just as it was taken up, go again at once.
                if not await self._exchange(request, reader, progress, may_be_stale=True):
                    await self._exchange(request, reader, progress, may_be_stale=False)
        except (httpx.RequestError, ModelError) as error:
            with endpoint.redacting():
                if isinstance(error, ModelError):
                    raise
                raise self._translate(error) from error
        if progress.scope.cancelled_caught and not reader.done:
            raise progress.failure()

    async def aclose(self) -> None:
        self._pool.users.discard(self)
        self._pool.trim()
        if self._proxy_client is not None:
            from .via_client import CLOSE_SECONDS

            with trio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._proxy_client.aclose()

    def _request(self, body: _Upload, headers: Mapping[str, str], subpath: str) -> httpx.Request:
        endpoint = self._endpoint
        timeouts = {"connect": endpoint.connect_timeout, "pool": endpoint.idle_timeout}
        return httpx.Request(
            "POST",
            endpoint.url.copy_with(path=endpoint.url.path + subpath) if subpath else endpoint.url,
            headers={**endpoint.headers, **headers, "content-length": str(body.size)},
            stream=body,
            extensions={"timeout": timeouts},
        )

    async def _exchange(
        self, request: httpx.Request, reader: Reader, progress: Progress, *, may_be_stale: bool
    ) -> bool:
        """Return whether there was an answer."""
        transport = await self._transport()
        try:
            try:
                response = await transport.handle_async_request(request)
            except httpx.NetworkError, httpx.RemoteProtocolError:
                if may_be_stale and transport.reused:
                    return False
                raise
            if self._endpoint.client is None:  # a caller's hooks may keep the request
                request.stream = _SENT
            progress.heard(0, advancing=False)
            if not response.is_success:
                raise await _refusal(response)
            if (coding := response.headers.get("content-encoding")) in _COMPRESSIONS:
                raise ModelError(f"The answer is compressed ({coding}), which is not supported.")
            reader.start(response.headers)
            await _read(response, reader, progress)
            return True
        finally:
            await transport.aclose()  # noqa: ASYNC102 - neither kind waits

    async def _transport(self) -> Direct | ViaClient:
        endpoint = self._endpoint
        if endpoint.client is None and not endpoint.proxy:
            return Direct(endpoint, self._pool)
        from .via_client import ViaClient, client_for_the_proxy  # which loads httpcore

        if endpoint.client is not None:
            return ViaClient(endpoint.client, endpoint.url)
        if self._proxy_client is None:
            self._proxy_client = await client_for_the_proxy(endpoint)
        return ViaClient(self._proxy_client, endpoint.url)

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
    async for chunk in _body(response):
        advancing = reader.feed(chunk)
        if not reader.done:
            progress.heard(len(chunk), advancing=advancing)
        elif advancing:
            progress.scope.relative_deadline = DRAIN_SECONDS


async def _refusal(response: httpx.Response) -> ModelError:
    body = bytearray()
    # If the body stalls or breaks, the status still tells the cause.
    with trio.move_on_after(ERROR_BODY_SECONDS), suppress(httpx.RequestError):
        async for chunk in _body(response):
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                break
    return classify_http(response.status_code, response.headers, bytes(body))


def _body(response: httpx.Response) -> httpx.AsyncByteStream:
    """Not `aiter_raw`, a generator that nothing would close."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return response.stream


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
