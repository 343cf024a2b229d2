"""One command's way to the hosts that it may reach: an HTTP proxy that lives as long as it does."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib import import_module

import trio

from .hosts import allows_host
from .launch import Launch

MAX_CONNECTIONS = 64
"""At once. Further ones wait to be accepted."""

_ACCEPT_PAUSE = 0.1
_CLOSE_LIMIT = 1.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def proxy_environment(port: int, patterns: Sequence[str]) -> dict[str, str]:
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{port}")
    # Loopback means the command's own servers, unless the list names the host's.
    literals = [pattern for pattern in patterns if "*" not in pattern]
    env["NO_PROXY"] = ",".join(name for name in _LOOPBACK if not allows_host(literals, name))
    return env | {name.lower(): value for name, value in env.items()}


@asynccontextmanager
async def serving_proxy(
    nursery: trio.Nursery, listener: socket.socket | None, launch: Launch
) -> AsyncIterator[None]:
    """Serve on `listener`, if there is one. However the block ends, no connection outlives it."""
    if listener is None:
        yield
        return
    scope, ended = trio.CancelScope(), trio.Event()

    async def serve() -> None:
        try:
            with scope:
                await _accept_forever(listener, launch)
        finally:
            ended.set()

    nursery.start_soon(serve, name="sandbox proxy")
    try:
        yield
    finally:
        scope.cancel()
        # Shielded so that the connections are closed first, which takes a few scheduler steps.
        with trio.move_on_after(_CLOSE_LIMIT, shield=True):
            await ended.wait()


async def _accept_forever(listener: socket.socket, launch: Launch) -> None:
    # It loads h11, which would add 15 ms to each launch, or hold up the loop for as long.
    await trio.to_thread.run_sync(import_module, f"{__package__}.relay", abandon_on_cancel=True)
    from .relay import relay

    slots = trio.Semaphore(MAX_CONNECTIONS)

    async def attend(connection: socket.socket) -> None:
        try:
            with trio.socket.from_stdlib_socket(connection) as client:
                await relay(client, launch.allowed_hosts or (), launch.traffic)
        finally:
            slots.release()

    listener.setblocking(False)
    async with trio.open_nursery() as connections:
        while True:
            await slots.acquire()
            await trio.lowlevel.wait_readable(listener)
            try:
                connections.start_soon(attend, listener.accept()[0])
            except OSError:  # The client gave up, or we are out of descriptors.
                slots.release()
                await trio.sleep(_ACCEPT_PAUSE)
