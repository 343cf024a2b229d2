"""What the host and a keeper say to each other over their socket."""

import enum
import os
import socket
import struct
from collections.abc import Sequence

Command = tuple[list[bytes], bytes, dict[bytes, bytes], bool]  # argv, folder, environment, wrapper

MAX_EXTRA_FDS = 4  # Beside the three standard streams.

_MESSAGE = struct.Struct("ii")  # kind, value


class Kind(enum.IntEnum):
    END = 0  # Never sent: the other side is gone.

    # To the keeper.
    CLAIM = enum.auto()
    START = enum.auto()  # Size of the marshalled Command that follows; carries its descriptors.
    TERMINATE = enum.auto()
    KILL = enum.auto()

    # To the host.
    READY = enum.auto()
    BAD_FOLDER = enum.auto()  # errno
    BAD_PROGRAM = enum.auto()  # errno
    STARTED = enum.auto()  # The leader's pid; carries its pidfd, where there are any.
    EXITED = enum.auto()  # The leader's exit status.
    EMPTY = enum.auto()


def send(peer: socket.socket, kind: Kind, value: int = 0, fds: Sequence[int] = ()) -> None:
    message = _MESSAGE.pack(kind, value)
    if fds:
        socket.send_fds(peer, [message], fds)
    else:
        peer.send(message)


def receive(peer: socket.socket) -> tuple[Kind, int, list[int]]:
    try:
        message, fds, _, _ = socket.recv_fds(peer, _MESSAGE.size, 3 + MAX_EXTRA_FDS)
    except ConnectionError:
        message = b""
    if not message:
        return Kind.END, 0, []
    for fd in fds:
        os.set_inheritable(fd, False)
    kind, value = _MESSAGE.unpack(message)
    return Kind(kind), value, fds
