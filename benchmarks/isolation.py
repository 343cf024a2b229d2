"""Keeps the peers from reporting to their makers."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

_TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
_VENDOR_PREFIXES = ("LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OPENAI_", "OTEL_", "PYDANTIC_AI_")

_UNSHARE = ("unshare", "-rn")
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


def quiet_environment() -> dict[str, str]:
    """This process's environment with telemetry off, and no vendor's key or proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_VENDOR_PREFIXES) and not name.lower().endswith("_proxy")
    } | _TELEMETRY_OFF


def leave_the_network() -> bool:
    """Return whether only loopback is in reach, starting this command again if that helps."""
    if any(_flags(name) & _IFF_UP for _, name in socket.if_nameindex() if name != "lo"):
        try:
            subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True)
        except OSError, subprocess.CalledProcessError:
            return False
        os.execvp(_UNSHARE[0], [*_UNSHARE, sys.executable, *sys.orig_argv[1:]])
    if not (flags := _flags("lo")) & _IFF_UP:
        _ask_interface(_SIOCSIFFLAGS, "lo", flags | _IFF_UP)
    return True


def _flags(interface: str) -> int:
    return _ask_interface(_SIOCGIFFLAGS, interface, 0)


def _ask_interface(request: int, interface: str, flags: int) -> int:
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, request, _IFREQ.pack(interface.encode(), flags))
    return int(_IFREQ.unpack(answer)[1])
