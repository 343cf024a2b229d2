"""`trio-agent` in a real pseudo-terminal, with pyte as the screen."""

import fcntl
import os
import pty
import signal
import struct
import termios
from contextlib import asynccontextmanager, suppress

import pyte
import trio
from commands import TRIO_AGENT

from nurseries import open_lone_nursery

ENTER, ESC, UP, DOWN, TAB, CTRL_C, CTRL_D = "\r", "\x1b", "\x1b[A", "\x1b[B", "\t", "\x03", "\x04"
IDLE, LISTENING = "Ask anything", "Enter to confirm"
DIM, BLINK = 2, 5


class Screen(pyte.Screen):
    """With a scrollback. pyte knows no dim text, so that is kept as blinking."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.scrollback = []

    def select_graphic_rendition(self, *codes, **options):
        super().select_graphic_rendition(*(BLINK if x == DIM else x for x in codes), **options)

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def row(self, y):
        cells = self.buffer[y]
        return "".join(cells[x].data for x in range(max(cells, default=-1) + 1)).rstrip()


class Terminal:
    def __init__(self, ours, theirs, columns, lines):
        self.screen = Screen(columns, lines)
        self.received = b""
        self.process = None
        self._stream, self._theirs = trio.lowlevel.FdStream(ours), theirs
        self._parser = pyte.ByteStream(self.screen)
        self._changed = trio.Event()
        self._modes = termios.tcgetattr(theirs)
        self.reading = trio.Lock()
        """Hold it, and the terminal takes no more output."""
        self.resize(columns, lines)

    @property
    def visible(self):
        return "\n".join(map(self.screen.row, range(self.screen.lines))).rstrip()

    @property
    def text(self):
        return "\n".join([*self.screen.scrollback, self.visible])

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._theirs, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    async def type(self, *keys):
        await self._stream.send_all("".join(keys).encode())

    async def until(self, condition, what="it"):
        with trio.move_on_after(30):
            while not (self._is_between_frames() and condition()):
                await self._changed.wait()
            return
        raise AssertionError(f"The terminal never showed {what}:\n{self.text[-6000:]}")

    async def shows(self, *texts):
        await self.until(lambda: all(each in self.text for each in texts), texts)

    async def send(self, text, *then_shown):
        """Enter a line, and wait for those texts and for the end of any turn."""
        await self.type(text, ENTER)
        await self.shows(*then_shown, IDLE)

    async def answer(self, question, *keys):
        await self.shows(question, LISTENING)
        await self.type(*keys)

    async def exit_status(self):
        """It also checks that the terminal is as it was."""
        with trio.fail_after(30):
            status = await self.process.wait()
        await self.until(lambda: self.received.rfind(b"?2004l") > self.received.rfind(b"?2004h"))
        assert termios.tcgetattr(self._theirs) == self._modes
        assert not self.screen.cursor.hidden
        return status

    def _is_between_frames(self):
        return self.received.rfind(b"?2026l") >= self.received.rfind(b"?2026h")

    async def _read(self):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in self._stream:
                async with self.reading:
                    self.received += data
                    self._parser.feed(data)
                    self._changed.set()
                    self._changed = trio.Event()

    async def hang_up(self):
        await self._stream.aclose()


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGHUP):  # a background job inherits them ignored
        signal.signal(number, signal.SIG_DFL)


@asynccontextmanager
async def in_a_terminal(*arguments, columns=80, lines=30, program=TRIO_AGENT):
    ours, theirs = pty.openpty()
    terminal = Terminal(ours, theirs, columns, lines)
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    terminal.process = await trio.lowlevel.open_process(
        [*program, *arguments],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=env | {"TERM": "xterm-256color"},
        start_new_session=True,
        preexec_fn=_take_the_terminal,
    )
    try:
        async with open_lone_nursery() as nursery:
            nursery.start_soon(terminal._read)
            yield terminal
            nursery.cancel_scope.cancel()
    finally:
        terminal.process.kill()
        with trio.move_on_after(10, shield=True):
            await terminal.process.wait()
            await terminal.hang_up()
        os.close(theirs)
