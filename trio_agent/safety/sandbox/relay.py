"""One connection to the proxy: a CONNECT tunnel, or a single plain HTTP request."""

import re
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import h11
import trio

from .hosts import allows_address, allows_host
from .launch import Traffic

MAX_HEADER_SIZE = 32 * 1024
HEADER_LIMIT = 10.0
CONNECT_LIMIT = 10.0
"""Seconds to look up a name, and then for each of its first addresses."""
IDLE_LIMIT = 600.0
"""Seconds with nothing received from either side."""

_MAX_ADDRESSES = 4
_LINGER = 1.0
_CHUNK_SIZE = 1 << 16
_HOST = re.compile(r"[a-z0-9_.-]{1,254}|[0-9a-f:.]{2,45}")
_NOT_FORWARDED = (b"host", b"connection", b"keep-alive", b"upgrade", b"te")
_CLOSE = (b"Connection", b"close")
_PEER_FAILURES = (OSError, trio.BrokenResourceError, h11.ProtocolError)


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class _Peer:
    def __init__(
        self,
        connection: trio.socket.SocketType,
        role: type[h11.CLIENT | h11.SERVER],
        idle: trio.CancelScope,
    ) -> None:
        self.stream = trio.SocketStream(connection)
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEADER_SIZE)
        self._idle = idle

    async def receive_bytes(self, size: int = _CHUNK_SIZE) -> bytes:
        data = await self.stream.receive_some(size)
        self._idle.relative_deadline = IDLE_LIMIT
        return data

    async def receive(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            # h11 limits only what is incomplete, so a larger read could slip a header past it.
            self.http.receive_data(await self.receive_bytes(MAX_HEADER_SIZE // 2))
        return event

    async def send(self, *events: h11.Event) -> None:
        await self.stream.send_all(b"".join(self.http.send(event) or b"" for event in events))


async def relay(
    connection: trio.socket.SocketType, patterns: Sequence[str], traffic: Traffic
) -> None:
    """Serve `connection` to its end. Nothing that either peer does makes this raise."""
    with suppress(*_PEER_FAILURES), trio.move_on_after(IDLE_LIMIT) as idle, ExitStack() as cleanup:
        client = _Peer(connection, h11.SERVER, idle)
        try:
            request = await _read_request(client)
            host, port, onward = _destination(request)
            server = _Peer(await _connect(host, port, patterns, cleanup), h11.CLIENT, idle)
        except _Refusal as refusal:
            traffic.blocked += refusal.status == 403
            await _refuse(client, refusal)
            return
        traffic.allowed += 1
        try:
            await (_tunnel(client, server) if onward is None else _forward(onward, client, server))
        except ExceptionGroup as group:
            if unexpected := group.split(_PEER_FAILURES)[1]:
                raise unexpected from None
            if client.http.our_state is h11.SEND_RESPONSE:
                await _refuse(client, _Refusal(502, f"The exchange with {host} broke off"))


async def _read_request(client: _Peer) -> h11.Request:
    try:
        with trio.move_on_after(HEADER_LIMIT):
            if isinstance(request := await client.receive(), h11.Request):
                return request
    except h11.RemoteProtocolError as error:
        raise _Refusal(error.error_status_hint, "The request is malformed or too large") from None
    raise _Refusal(408, "No request arrived")


def _destination(request: h11.Request) -> tuple[str, int, h11.Request | None]:
    """Return the host, the port, and the request to send there unless a tunnel is wanted."""
    tunnel = request.method == b"CONNECT"
    with suppress(ValueError):
        url = urlsplit(("http://" if tunnel else "") + request.target.decode("ascii"))
        host, port = url.hostname or "", url.port
        if url.scheme == "http" and _HOST.fullmatch(host):
            if tunnel:
                return host, port or 443, None
            # The Host header comes from the URL that was judged, whatever the client put there.
            headers = [(b"Host", url.netloc.rpartition("@")[2].encode()), *_passed_on(request)]
            target = (url.path or "/") + (url.query and f"?{url.query}")
            onward = h11.Request(method=request.method, target=target, headers=headers)
            return host, port or 80, onward
    raise _Refusal(400, "Expected CONNECT host:port, or a whole http:// URL")


def _passed_on(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    dropped = set(_NOT_FORWARDED)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # With both, two readers could disagree on the end.
    kept = [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]
    return [*kept, _CLOSE]


async def _connect(
    host: str, port: int, patterns: Sequence[str], cleanup: ExitStack
) -> trio.socket.SocketType:
    """Connect to the very addresses that were judged: a second look-up could give others."""
    if not allows_host(patterns, host):  # First, since even a look-up can carry data out.
        raise _Refusal(403, f"Blocked by the sandbox: {host} is not among the allowed hosts")
    addresses = await _look_up(host, port)
    allowed = [address for address in addresses if allows_address(patterns, address)]
    if not allowed:
        where = "an address that is denied, or private and not listed"
        raise _Refusal(403, f"Blocked by the sandbox: {host} leads to {where}")
    for address in allowed[:_MAX_ADDRESSES]:
        with suppress(OSError), trio.move_on_after(CONNECT_LIMIT):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            connection = cleanup.enter_context(trio.socket.socket(family))
            await connection.connect((address, port))
            return connection
    raise _Refusal(502, f"Cannot connect to {host} on port {port}")


async def _look_up(host: str, port: int) -> list[str]:
    with suppress(OSError, UnicodeError), trio.move_on_after(CONNECT_LIMIT):
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return [str(address[0]) for *_, address in found]
    raise _Refusal(502, f"Cannot find the address of {host}")


async def _refuse(client: _Peer, refusal: _Refusal) -> None:
    # The reason is in the status line too: it is all that most clients show of a failed CONNECT.
    body = f"{refusal.reason}.\n".encode()
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
    await client.send(
        h11.Response(status_code=refusal.status, reason=refusal.reason, headers=headers)
    )
    await client.stream.send_all(body)
    await client.stream.send_eof()
    with trio.move_on_after(_LINGER):  # Closing on unread input would reset, and lose the answer.
        while await client.receive_bytes():
            pass


async def _tunnel(client: _Peer, server: _Peer) -> None:
    async def copy(source: _Peer, sink: _Peer) -> None:
        await sink.stream.send_all(source.http.trailing_data[0])
        while data := await source.receive_bytes():
            await sink.stream.send_all(data)
        await sink.stream.send_eof()

    await client.send(h11.Response(status_code=200, reason="Connected", headers=[]))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, client, server)
        nursery.start_soon(copy, server, client)


async def _forward(request: h11.Request, client: _Peer, server: _Peer) -> None:
    async def upload() -> None:
        with suppress(trio.BrokenResourceError):  # A server may answer without reading it all.
            await _copy_message(client, server)
        # A client that gives up must not keep its place for as long as the server is silent.
        while await client.receive_bytes():
            pass
        with suppress(trio.BrokenResourceError):
            await server.stream.send_eof()

    await server.send(request)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(upload)
        await _copy_message(server, client)
        nursery.cancel_scope.cancel()


async def _copy_message(source: _Peer, sink: _Peer) -> None:
    while True:
        event = await source.receive()
        if isinstance(event, h11.Response):
            status, reason = event.status_code, event.reason
            event = h11.Response(status_code=status, reason=reason, headers=_passed_on(event))
        await sink.send(event)
        if isinstance(event, h11.EndOfMessage | h11.ConnectionClosed):
            return
