"""The WebSocket listener: for loopback alone, with a token, and closed to other sites' pages."""

import hmac
import ipaddress
from collections import deque
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import trio
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from .app import AppServer
from .rpc import Assembler

HANDSHAKE_SECONDS = 10
MAX_CLIENTS = 256
MIN_TOKEN_CHARS = 16
MAX_UNSENT_CONTROL_BYTES = 2**16


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


async def serve(
    server: AppServer,
    host: str,
    port: int,
    token: str,
    task_status: trio.TaskStatus[int] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled. Starting it gives the port. Raises `ValueError` or `OSError`."""
    if not is_loopback(host):
        raise ValueError(f"{host} is not a loopback address. From elsewhere, use an SSH tunnel.")
    if len(token) < MIN_TOKEN_CHARS:
        raise ValueError(f"The token must have at least {MIN_TOKEN_CHARS} characters.")
    [listener] = await trio.open_tcp_listeners(
        port, host="127.0.0.1" if host == "localhost" else host
    )
    with listener.socket:
        task_status.started(listener.socket.getsockname()[1])
        await trio.serve_listeners(partial(_attend, server, token), [_Lender(listener)])


class _Lent(trio.abc.AsyncResource):
    """`serve_listeners` closes a stream with its handler, but a client's last messages are due."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self.stream = stream
        self.handed_over = False

    async def aclose(self) -> None:
        if not self.handed_over:
            self.stream.socket.close()
        await trio.lowlevel.checkpoint()


class _Lender(trio.abc.Listener[_Lent]):
    def __init__(self, listener: trio.SocketListener) -> None:
        self._listener = listener

    async def accept(self) -> _Lent:
        return _Lent(await self._listener.accept())

    async def aclose(self) -> None:
        await self._listener.aclose()


async def _attend(server: AppServer, token: str, lent: _Lent) -> None:
    socket = _Socket(lent.stream)
    with trio.move_on_after(HANDSHAKE_SECONDS), suppress(trio.BrokenResourceError):
        request = await socket.next_event()
        if not isinstance(request, events.Request):
            await socket.write(events.RejectConnection(400))
        elif status := _refusal(request, token, len(server.clients)):
            await socket.write(events.RejectConnection(status))
        else:
            await socket.write(events.AcceptConnection())
            lent.handed_over = True
    if lent.handed_over:
        client = server.connect(socket)
        await client.read(server.handle)
        client.close()


def _refusal(request: events.Request, token: str, clients: int) -> int | None:
    """The HTTP status to turn the request away with, if any."""
    headers = request.extra_headers
    if not all(_is_local_page(value) for name, value in headers if name == b"origin"):
        return 403
    scheme, _, offered = dict(headers).get(b"authorization", b"").partition(b" ")
    if not (scheme.lower() == b"bearer" and hmac.compare_digest(offered, token.encode())):
        return 401
    return 503 if clients >= MAX_CLIENTS else None


def _is_local_page(origin: bytes) -> bool:
    try:
        return is_loopback(urlsplit(origin.decode()).hostname)
    except ValueError:
        return False


class _Socket:
    """On wsproto itself, to write many frames at once and to outlive an oversized message."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._events: deque[events.Event] = deque()
        self._message = Assembler()
        self._writing = trio.StrictFIFOLock()
        self._unsent = bytearray()
        self._close_code = 1001

    async def next_event(self) -> events.Event | None:
        """None after the end, or after bytes that are not of this protocol."""
        while not self._events:
            if not (data := await self._stream.receive_some()):
                return None
            try:
                self._protocol.receive_data(bytes(data))
                self._events.extend(self._protocol.events())
            except ProtocolError, ValueError:
                return None
        return self._events.popleft()

    async def receive(self) -> list[bytes]:
        messages: list[bytes] = []
        while self._events or not messages:
            match event := await self.next_event():
                case events.Message(data=data):
                    self._message.add(data.encode() if isinstance(data, str) else bytes(data))
                    if event.message_finished:
                        messages.append(self._message.take())
                case events.Ping() if len(self._unsent) < MAX_UNSENT_CONTROL_BYTES:
                    self._frame(event.response())
                    if not self._writing.locked():  # or reading would wait for a slow reader
                        await self.write()
                case events.CloseConnection() | None if not messages:
                    self._close_code = event.code if event else 1001
                    break
                case events.CloseConnection():
                    self._events.appendleft(event)
                    break
        return messages

    async def send(self, messages: list[bytes]) -> None:
        await self.write(*(events.TextMessage(message.decode()) for message in messages))

    async def write(self, *outgoing: events.Event) -> None:
        for event in outgoing:
            self._frame(event)
        try:
            self._writing.acquire_nowait()
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            while self._unsent:
                del self._unsent[: await self._stream.socket.send(bytes(self._unsent[: 2**20]))]
        except OSError as error:
            raise trio.BrokenResourceError from error
        finally:
            self._writing.release()

    def _frame(self, event: events.Event) -> None:
        try:
            self._unsent += self._protocol.send(event)
        except ProtocolError as error:  # the peer has closed, or never opened
            raise trio.BrokenResourceError from error

    async def aclose(self) -> None:
        with self._stream.socket, suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self.write(events.CloseConnection(self._close_code))
