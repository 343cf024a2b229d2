"""A request through an `httpx.AsyncClient`, whose pool it leaves whole wherever it is cancelled."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpcore
import httpx
import trio

from ..protocol.errors import ModelError
from .direct import KEEP_ALIVE_SECONDS
from .endpoint import Endpoint

CLOSE_SECONDS = 0.002
"""Closing a socket waits for no peer."""


async def client_for_the_proxy(endpoint: Endpoint) -> httpx.AsyncClient:
    url, context = httpx.URL(endpoint.proxy or ""), await endpoint.tls()
    proxy = httpx.Proxy(url, ssl_context=context if url.scheme == "https" else None)
    limits = httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS)
    try:
        stock = httpx.AsyncHTTPTransport(verify=context, limits=limits, proxy=proxy)
    except ImportError as error:
        raise ModelError("A SOCKS proxy needs a further package: pip install socksio") from error
    return httpx.AsyncClient(transport=stock)


class ViaClient(httpx.AsyncBaseTransport, httpx.AsyncByteStream):
    """Carries one request, and is the body of its response."""

    def __init__(self, client: httpx.AsyncClient, url: httpx.URL) -> None:
        self._client = client
        self._url = url
        self._opened: httpcore.AsyncNetworkStream | None = None
        """The pool loses track of a connection that is cancelled while it is being set up."""
        self._response: httpx.Response | None = None
        self.reused = True

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = self._trace
        for name, value in self._client.headers.items():
            request.headers.setdefault(name, value)
        self._response = sent = await self._client.send(
            request, stream=True, follow_redirects=False
        )
        assert isinstance(sent.stream, httpx.AsyncByteStream)
        self._chunks = aiter(sent.stream)
        return httpx.Response(sent.status_code, headers=sent.headers, stream=self)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        with trio.move_on_after(CLOSE_SECONDS, shield=True):
            if self._response is not None:
                await _unwind(self._chunks)
                await self._response.aclose()
                return
            try:
                if self._opened is not None:
                    await self._opened.aclose()
            finally:
                await _release_orphans(self._client, self._url)  # noqa: ASYNC102 - shielded above

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.started"):
            self.reused = False
        elif event.endswith("connect_tcp.complete"):
            self._opened = info["return_value"]
        elif event.startswith("http2."):  # other requests share it from here on
            self._opened = None


async def _unwind(chunks: AsyncIterator[bytes]) -> None:
    """End httpcore's nested generators, which the collector would otherwise have to close.

    A cancellation rises from the innermost one, and ends them all.
    """
    with trio.move_on_after(0), suppress(httpx.RequestError):
        async for _ in chunks:
            pass


async def _release_orphans(client: httpx.AsyncClient, url: httpx.URL) -> None:
    """Free the slots of connections that no request will ever use or close.

    httpcore leaves one when a request is cancelled just as it gets a slot, or just as it has
    connected. It has no public way to remove one, and the pool would fill up with them.
    """
    pool = getattr(client._transport_for_url(url), "_pool", None)
    if not isinstance(pool, httpcore.AsyncConnectionPool):
        return
    owned = {request.connection for request in pool._requests}
    orphans = [each for each in pool.connections if not (each in owned or each.is_idle())]
    for orphan in orphans:
        pool._connections.remove(orphan)
    if orphans:
        await pool._close_connections(orphans + pool._assign_requests_to_connections())
