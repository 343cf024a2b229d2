"""The byte stream under a WebSocket: TCP, a proxy's tunnel, and TLS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import h11
import httpx
import trio

from ..protocol.errors import StreamFailed
from .endpoint import Endpoint, basic_login
from .failures import SocketUnavailable
from .route import PORTS, Tcp, open_tcp, port_of, secured

MAX_HANDSHAKE_BYTES = 64 * 2**10


@asynccontextmanager
async def open_route(
    endpoint: Endpoint,
) -> AsyncIterator[tuple[trio.abc.Stream, Tcp]]:
    """The stream to the server, and the TCP stream beneath it, which closes without a wait."""
    url, proxy = endpoint.url, endpoint.proxy and httpx.URL(endpoint.proxy)
    first = proxy or url
    if first.scheme not in PORTS:
        raise SocketUnavailable(f"A WebSocket cannot go through a {first.scheme} proxy.")
    tcp = await open_tcp(first)
    with tcp.socket:
        stream = await secured(tcp, first, endpoint)
        if proxy:
            await _tunnel(stream, proxy, url)
            stream = await secured(stream, url, endpoint)
        yield stream, tcp


async def _tunnel(stream: trio.abc.Stream, proxy: httpx.URL, url: httpx.URL) -> None:
    target = url.netloc.decode() if url.port else f"{url.netloc.decode()}:{port_of(url)}"
    headers = [("host", target)]
    if proxy.userinfo:
        headers.append(("proxy-authorization", basic_login(proxy)))
    http = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HANDSHAKE_BYTES)
    await stream.send_all(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
    while not isinstance(answer := http.next_event(), h11.Response):
        if answer is h11.NEED_DATA:
            http.receive_data(bytes(await stream.receive_some()))
    if answer.status_code >= 300:
        kind = StreamFailed if answer.status_code >= 500 else SocketUnavailable
        raise kind(f"The proxy refused a tunnel to {target} (HTTP {answer.status_code}).")
