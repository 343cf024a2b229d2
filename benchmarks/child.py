"""Runs an async function in a process of its own, with a link to it."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import anyio

from .isolation import quiet_environment

EXIT_SECONDS = 5


class BenchmarkFailed(Exception):
    """The run cannot give figures that mean anything."""


class Link:
    """Carries small Python objects between two processes, on trio or asyncio."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, message: object) -> None:
        self._connection.send(message)

    async def receive(self) -> Any:
        """Raises `EOFError` once the other process has gone."""
        await anyio.wait_readable(self._connection.fileno())
        return self._connection.recv()


@asynccontextmanager
async def open_child(main: Callable[[Link], Awaitable[None]], backend: str) -> AsyncIterator[Link]:
    """`main` must be picklable, and should end when its link does."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = await anyio.open_process(
            [sys.executable, "-c", f"import {__name__} as c; c.run({theirs.fileno()})"],
            stdout=sys.__stderr__,
            stderr=None,
            env=quiet_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the parent, which then closes the link
        )
    try:
        with Connection(ours.detach()) as connection:
            connection.send((main, backend))
            yield Link(connection)
    finally:
        with anyio.move_on_after(EXIT_SECONDS, shield=True):
            await process.aclose()


def run(descriptor: int) -> None:
    with Connection(descriptor) as connection:
        main, backend = connection.recv()
        with suppress(EOFError, BrokenPipeError, ConnectionResetError):
            anyio.run(partial(main, Link(connection)), backend=backend)
