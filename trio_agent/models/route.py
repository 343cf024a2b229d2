"""A byte stream to a server: TCP, and TLS over it."""

import httpx
import trio

from .endpoint import Endpoint

PORTS = {"http": 80, "https": 443}


def port_of(url: httpx.URL) -> int:
    return url.port or PORTS[url.scheme]


async def open_tcp(url: httpx.URL) -> trio.SocketStream:
    return await trio.open_tcp_stream(url.raw_host.decode(), port_of(url))


async def secured(stream: trio.abc.Stream, url: httpx.URL, endpoint: Endpoint) -> trio.abc.Stream:
    """With TLS, if the URL asks for it."""
    if url.scheme == "http":
        return stream
    wrapped = trio.SSLStream(
        stream, await endpoint.tls(), server_hostname=url.raw_host, https_compatible=True
    )
    await wrapped.do_handshake()
    return wrapped
