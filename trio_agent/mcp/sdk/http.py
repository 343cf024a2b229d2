"""The SDK's streamable HTTP transport, with bounds on a reply's size and on closing."""

import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client

from ...models.sse import SseDecoder
from .. import limits
from ..diagnosis import Diagnosis, oversized
from ..server import McpServer
from .bulk import bulk_fault

_default_tls = functools.cache(httpx2.create_ssl_context)


class _Checked(httpx2.AsyncByteStream, ABC):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body
        self._chunks = aiter(body)

    def __aiter__(self) -> Self:
        return self

    @abstractmethod
    async def __anext__(self) -> bytes: ...

    async def aclose(self) -> None:
        if close_chunks := getattr(self._chunks, "aclose", None):
            await close_chunks()
        await self._body.aclose()


class _OneMessage(_Checked):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        super().__init__(body)
        self._message = bytearray()

    async def __anext__(self) -> bytes:
        if (chunk := await anext(self._chunks, None)) is None:
            if fault := await bulk_fault(bytes(self._message)):
                raise httpx2.ReadError(fault)
            raise StopAsyncIteration
        self._message += chunk
        if len(self._message) > limits.MESSAGE_BYTES:
            raise httpx2.ReadError(oversized())
        return chunk


class _Events(_Checked):
    """The SDK bounds an event's size. After any error but `SSEError`, it would ask for it again."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        super().__init__(body)
        self._decoder = SseDecoder()

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        for message in self._decoder.feed(chunk):
            if fault := await bulk_fault(message):
                raise httpx2.SSEError(fault)
        return chunk


class _Client(httpx2.AsyncClient):
    def __init__(self, server: McpServer, diagnosis: Diagnosis) -> None:
        # Uncompressed, so that the bytes counted are the bytes kept. The callers have deadlines.
        headers = httpx2.Headers({"accept-encoding": "identity"})
        headers.update(server.headers)
        super().__init__(headers=headers, timeout=None, verify=_default_tls())
        self._diagnosis = diagnosis

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "DELETE":
            return await self._end_session(request, options)
        response = await super().send(request, **options)
        if request.method == "POST":
            status = f"HTTP {response.status_code} {response.reason_phrase}"
            self._diagnosis.http_error = status if response.is_error else ""
        is_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = (_Events if is_events else _OneMessage)(response.stream)
        return response

    async def _end_session(
        self, request: httpx2.Request, options: dict[str, Any]
    ) -> httpx2.Response:
        """A courtesy, for which the SDK would wait 5 s and log every failure."""
        with trio.move_on_after(limits.CLOSE_SECONDS), suppress(httpx2.HTTPError):
            await (await super().send(request, **options)).aclose()
        return httpx2.Response(204, request=request)


@asynccontextmanager
async def open_http(server: McpServer, diagnosis: Diagnosis) -> AsyncIterator[Any]:
    # In a thread, because it loads root certificates and imports the HTTP stack.
    client = await trio.to_thread.run_sync(_Client, server, diagnosis, abandon_on_cancel=True)
    async with (
        client,
        streamable_http_client(
            server.url or "",
            http_client=client,
            max_sse_event_size=limits.MESSAGE_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
