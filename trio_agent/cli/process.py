"""A command's life: its signals, its output and its exit status."""

import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NoReturn

import click
import trio

from nurseries import open_lone_nursery

from .. import AgentError
from .console import Console, visible

Command = Callable[[Console], Awaitable[int]]

SWITCH_SECONDS = 0.0005
COLLECTOR_THRESHOLDS = (2000, 1, 120)
"""Few young collections, and a middle one before it has grown long."""
LAST_OUTPUT_SECONDS = 1.0
"""After a signal, how long a reader that is not reading can delay the exit."""


def run_command(command: Command) -> NoReturn:
    """A signal cancels `command`, which aborts and stores its turn. A second Ctrl-C cuts that."""
    logging.getLogger("trio_agent").addHandler(logging.NullHandler())  # events say the same
    if sys.stdout is None:
        raise click.ClickException("Standard output is closed. Send it to /dev/null instead.")
    for _ in range([sys.stdin, sys.stderr].count(None)):
        os.open(os.devnull, os.O_RDWR)  # or a socket or a thread's file would get that number
    # The process is ours. By default a busy thread holds up each pass of an interrupt for 5 ms.
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    gc.freeze()  # or each full collection would walk every module, as would the exit
    gc.enable()
    process = _Process()
    try:
        status = trio.run(process.run, command)
    except AgentError as error:
        raise click.ClickException(visible(error.message)) from error
    if process.signal is not None:
        # Die by it, or a shell would carry on with its loop.
        signal.signal(process.signal, signal.SIG_DFL)
        signal.raise_signal(process.signal)
    if process.output_error is not None:
        raise click.ClickException(f"Cannot write the output: {process.output_error}")
    sys.exit(status)


class _Process:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.output_error: OSError | None = None
        self._console = Console()
        self._work = trio.CancelScope()
        self._signalled = trio.Event()
        self._written = trio.Event()

    async def run(self, command: Command) -> int:
        stopping = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [each for each in stopping if signal.getsignal(each) != signal.SIG_IGN]  # nohup
        status = 1
        with trio.open_signal_receiver(*heeded or stopping) as signals:
            async with open_lone_nursery() as nursery:
                nursery.start_soon(self._watch, signals)
                nursery.start_soon(self._write)
                try:
                    with self._work:
                        status = await command(self._console)
                finally:
                    await self._finish_output()  # noqa: ASYNC102 - cancelled only by a crash
                nursery.cancel_scope.cancel()
        return status

    async def _watch(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            self.signal = self.signal or number
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            self._signalled.set()
            self._work.cancel()

    async def _write(self) -> None:
        try:
            await self._console.write_until_closed()
        except BrokenPipeError:  # as after `| head`
            self.signal = self.signal or signal.SIGPIPE
        except OSError as error:
            self.output_error = error
        self._work.cancel()
        self._written.set()

    async def _finish_output(self) -> None:
        async def give_up_after_a_signal() -> None:
            await self._signalled.wait()
            nursery.cancel_scope.relative_deadline = LAST_OUTPUT_SECONDS

        self._console.close()
        async with open_lone_nursery() as nursery:
            nursery.start_soon(give_up_after_a_signal)
            await self._written.wait()
            nursery.cancel_scope.cancel()
