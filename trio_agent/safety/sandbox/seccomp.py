"""The system call filter that closes what mounts and namespaces leave open.

A read-only mount does not stop `connect`, so a command may make no Unix socket that it could aim.
"""

import errno
import struct
from typing import NamedTuple

from .errors import unavailable


class _Calls(NamedTuple):
    architecture: int  # AUDIT_ARCH_*
    socket: int
    socketpair: int
    keyring: tuple[int, ...]  # add_key, request_key, keyctl


_MACHINES = {
    "x86_64": _Calls(0xC000003E, 41, 53, (248, 249, 250)),
    "aarch64": _Calls(0xC00000B7, 198, 199, (217, 218, 219)),
}
_IO_URING_SETUP = 425  # A ring can make sockets without a system call.
_FIRST_X32_CALL = 0x40000000
_CONFINED_FAMILIES = (2, 10, 16)  # IPv4, IPv6 and netlink, which a network namespace contains.
_PAIRED_FOR_GOOD = (1, 5)  # Stream and seqpacket. One of a datagram pair can send anywhere.
_SOCKET_TYPE_MASK = 0xF

_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # in seccomp_data
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06


def _op(code: int, operand: int, *, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skip_if_false, operand)


_ALLOW = _op(_RETURN, 0x7FFF0000)
_DENY = _op(_RETURN, 0x00050000 | errno.EPERM)


def seccomp_filter(machine: str) -> bytes:
    """Return the BPF program for a `uname -m`."""
    if (calls := _MACHINES.get(machine)) is None:
        raise unavailable(
            f"there is no system call filter for {machine}", f"Use {' or '.join(_MACHINES)}"
        )
    socket_type = _op(_LOAD, _SECOND_ARGUMENT) + _op(_AND, _SOCKET_TYPE_MASK)
    native = [
        _op(_LOAD, _NUMBER),
        _when(_FIRST_X32_CALL, _DENY, test=_IF_AT_LEAST),
        *(_when(call, _DENY) for call in (_IO_URING_SETUP, *calls.keyring)),
        _when(calls.socket, _op(_LOAD, _FIRST_ARGUMENT) + _allow_only(_CONFINED_FAMILIES)),
        _when(calls.socketpair, socket_type + _allow_only(_PAIRED_FOR_GOOD)),
        _ALLOW,
    ]
    # Another architecture numbers its calls differently, so it may make none.
    return _op(_LOAD, _ARCHITECTURE) + _when(calls.architecture, b"".join(native)) + _DENY


def _when(value: int, body: bytes, test: int = _IF_EQUAL) -> bytes:
    return _op(test, value, skip_if_false=len(body) // len(_ALLOW)) + body


def _allow_only(values: tuple[int, ...]) -> bytes:
    return b"".join(_when(value, _ALLOW) for value in values) + _DENY
