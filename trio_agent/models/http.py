"""Streamed POST requests on httpx that leave nothing behind, wherever they are cancelled."""

import functools
import ssl
import urllib.request
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

import httpcore
import httpx
import trio

from ..protocol.errors import LimitReached, ModelError, StreamFailed, explain
from .failures import classify_http
from .headers import HEADER_NAME

MAX_RESPONSE_BYTES = 256 * 2**20
MAX_ERROR_BYTES = 64 * 2**10
ERROR_BODY_SECONDS = 5
DRAIN_SECONDS = 0.05
"""The wait for a body's end after its last event. Only a drained connection can be reused."""
KEEP_ALIVE_SECONDS = 60
UPLOAD_CHUNK_BYTES = 256 * 2**10

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_PUBLIC_HEADERS = ("accept", "accept-encoding", "content-type", "host", "user-agent")


class Reader(Protocol):
    """Takes one successful response."""

    @property
    def done(self) -> bool: ...

    def start(self, headers: Mapping[str, str]) -> None: ...

    def feed(self, chunk: bytes) -> bool:
        """Return whether the chunk showed progress."""


class Endpoint:
    """Where requests go, and how long to wait for them."""

    def __init__(
        self,
        base_url: str,
        path: str,
        *,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        ssl_context: ssl.SSLContext | None,
        connect_timeout: float,
        idle_timeout: float,
        progress_timeout: float,
    ) -> None:
        try:
            base = httpx.URL(base_url.strip())
        except httpx.InvalidURL as error:
            raise ValueError(f"The base URL is not valid: {error}") from error
        if base.scheme not in ("http", "https") or not base.host:
            shown = base_url.rpartition("@")[2].partition("?")[0]
            raise ValueError(f"The base URL must start with http:// or https://, not {shown!r}.")
        if not 0 < (80 if base.port is None else base.port) < 2**16:
            raise ValueError(f"The base URL's port must be from 1 to 65535, not {base.port}.")
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot be the name of a header.")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"The header {name!r} holds a line break or non-ASCII text.")
        self.url = base.copy_with(path=base.path.rstrip("/") + path).copy_merge_params(query)
        self.shown_url = str(self.url.copy_with(userinfo=b"", query=None))
        self.headers = httpx.Headers({"host": base.netloc.decode(), "accept-encoding": "identity"})
        for name, value in headers.items():
            self.headers[name] = value.strip()
        if base.userinfo:
            login = b64encode(f"{base.username}:{base.password}".encode()).decode()
            self.headers["authorization"] = f"Basic {login}"
        given = (value for name, value in self.headers.items() if name not in _PUBLIC_HEADERS)
        self.secrets = [
            base.password,
            *self.url.params.values(),
            *(value.rpartition(" ")[2] for value in given),  # without a scheme such as Bearer
        ]
        """Whatever may be a key, which a server could echo in an error."""
        self.proxy = _proxy_for(base)
        self.ssl_context = ssl_context
        self.timeouts = httpx.Timeout(idle_timeout, connect=connect_timeout).as_dict()
        self.progress_timeout = progress_timeout


def _proxy_for(url: httpx.URL) -> str | None:
    if url.host in _LOOPBACK_HOSTS or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class HttpLink:
    """One session's connection. A pool shared by many sessions costs quadratic time.

    It uses httpx's transport without a client, whose cookies and redirects only cost time.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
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
            raise StreamFailed(
                f"{endpoint.shown_url} made no progress for {endpoint.progress_timeout:g} s."
            )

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
                verify=endpoint.ssl_context or await _default_tls(endpoint.url.scheme),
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
            extensions={"timeout": endpoint.timeouts, "trace": trace},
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
        url, timeouts = self._endpoint.shown_url, self._endpoint.timeouts
        cause: BaseException = error
        while (deeper := cause.__cause__ or cause.__context__) is not None:
            cause = deeper
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ModelError(f"The certificate of {url} is not trusted: {cause.verify_message}.")
        if isinstance(error, httpx.ConnectTimeout):
            return StreamFailed(f"No connection to {url} within {timeouts['connect']:g} s.")
        if isinstance(error, httpx.TimeoutException):
            return StreamFailed(f"{url} was silent for {timeouts['read']:g} s.")
        if isinstance(error, httpx.ConnectError):
            return StreamFailed(f"Cannot connect to {url}: {explain(cause)}.")
        return StreamFailed(f"The connection to {url} broke: {str(cause).rstrip('.')}.")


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


async def _default_tls(scheme: str) -> ssl.SSLContext:
    if scheme == "http":
        return _context_without_roots()
    try:
        return await trio.to_thread.run_sync(_context_with_roots, abandon_on_cancel=True)
    except OSError as error:
        raise ModelError(
            f"Cannot load the root certificates: {error}. Check SSL_CERT_FILE and SSL_CERT_DIR."
        ) from error


# Loading the root certificates takes 20 ms, so every session shares the result.
_context_with_roots = functools.cache(httpx.create_ssl_context)
_context_without_roots = functools.cache(lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
