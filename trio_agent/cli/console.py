"""Output that never holds up the event loop, and never lets text steer the terminal."""

import os
import re
import select
from itertools import groupby
from typing import Any

import click
import trio

STDIN, STDOUT, STDERR = 0, 1, 2

_LINE_BREAK = re.compile(r"\r\n?")
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], _LINE_BREAK.sub("\n", text))


class Console:
    """Writing only queues. A thread does the rest, since a full pipe blocks."""

    def __init__(self) -> None:
        self.coloured = False
        """Whether the styles of lines to stderr apply."""
        self._queue: list[tuple[int, str]] = []
        self._wakeup = trio.lowlevel.ParkingLot()
        self._closed = False
        self._mid_line: int | None = None

    def data(self, text: str) -> None:
        """To stdout as it is, for a program to read."""
        self._queue.append((STDOUT, text))
        self._wakeup.unpark()

    def show(self, text: str, to: int = STDERR) -> None:
        if self._mid_line != to:
            self.end_line()
        if text := visible(text):
            self._queue.append((to, text))
            self._mid_line = None if text.endswith("\n") else to
            self._wakeup.unpark()

    def line(self, text: str, to: int = STDERR, **style: Any) -> None:
        """`style` is as for `click.style`."""
        self.end_line()
        if style and self.coloured and to == STDERR:
            self._queue.append((to, click.style(visible(text), **style)))
            text = ""
        self.show(f"{text}\n", to)

    def warn(self, message: str) -> None:
        self.line(f"warning: {message}", fg="yellow")

    def end_line(self) -> None:
        if self._mid_line is not None:
            self.show("\n", self._mid_line)

    def close(self) -> None:
        self.end_line()
        self._closed = True
        self._wakeup.unpark()

    async def write_until_closed(self) -> None:
        """Raises `OSError` if stdout fails."""
        while self._queue or not self._closed:
            batch, self._queue = self._queue, []
            if batch:
                await trio.to_thread.run_sync(_write, batch, abandon_on_cancel=True)
            else:
                await self._wakeup.park()


def write_all(descriptor: int, text: str) -> None:
    """It blocks. Not through sys.stdout, whose lock an abandoned thread would hold at exit."""
    data = memoryview(text.encode(errors="replace"))
    while data:
        select.select([], [descriptor], [])  # another program may have made it non-blocking
        data = data[os.write(descriptor, data) :]


def _write(batch: list[tuple[int, str]]) -> None:
    for descriptor, group in groupby(batch, key=lambda entry: entry[0]):
        try:
            write_all(descriptor, "".join(text for _, text in group))
        except OSError:
            if descriptor == STDOUT:
                raise
