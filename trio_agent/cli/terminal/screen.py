"""The terminal's output. Drawing and writing happen in a thread, so neither holds up a turn."""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import trio
from prompt_toolkit.input.vt100 import raw_mode

from ..console import STDIN, STDOUT, write_all
from .blocks import Block, Frame, counted, warning
from .painter import BEGIN, END, Painter

FRAME_SECONDS = 1 / 40
TICK_SECONDS = 0.125
BLOCKS_PER_FRAME = 50
MAX_WAITING_BLOCKS = 20_000
"""If the terminal falls further behind, the oldest are left out."""
LAST_PAINT_SECONDS = 1.0
SWITCH_SECONDS = 0.0002
"""How long the drawing thread keeps the interpreter from the event loop. The default is 5 ms."""


class Screen:
    def __init__(self, frame: Callable[[], Frame]) -> None:
        self._frame = frame
        self._painter = Painter(coloured=not os.environ.get("NO_COLOR"))
        self._waiting: deque[Block] = deque(maxlen=MAX_WAITING_BLOCKS)
        self._left_out = 0
        self._stale = trio.Event()
        self._painting = trio.CancelScope()
        self._modes = ExitStack()
        self._afresh = self._suspending = self._closed = False

    def add(self, blocks: Iterable[Block]) -> None:
        """To the scrollback."""
        for block in blocks:
            self._left_out += len(self._waiting) == MAX_WAITING_BLOCKS
            self._waiting.append(block)
        self.refresh()

    def refresh(self, *, afresh: bool = False) -> None:
        self._afresh |= afresh
        self._stale.set()

    def suspend(self) -> None:
        self._suspending = True
        self.refresh()

    def close(self) -> None:
        self._closed = True
        self._painting.relative_deadline = LAST_PAINT_SECONDS
        self.refresh()

    @contextmanager
    def _taken_over(self) -> Iterator[None]:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_SECONDS)
        try:
            with self._modes:
                self._modes.enter_context(raw_mode(STDIN))
                yield
        finally:
            sys.setswitchinterval(usual)

    async def serve(self, task_status: trio.TaskStatus[None]) -> None:
        """Paint until closed, or until the terminal is gone, which the keys' reader sees too."""
        with self._taken_over(), self._painting, suppress(OSError):
            task_status.started()
            await _write(lambda: BEGIN)
            while not self._closed:
                self._stale = trio.Event()
                if self._suspending:
                    await self._stop_the_process()
                await self._paint(frame := self._frame())
                if not self._waiting:
                    await trio.sleep(FRAME_SECONDS)
                    with trio.move_on_after(TICK_SECONDS if frame.moving else float("inf")):
                        await self._stale.wait()
            await self._paint(Frame())
            while self._waiting:
                await self._paint(Frame())

    async def _paint(self, frame: Frame) -> None:
        blocks = [self._waiting.popleft() for _ in range(min(len(self._waiting), BLOCKS_PER_FRAME))]
        if self._left_out:
            missed = counted(self._left_out, "piece")
            blocks.insert(
                0, warning(f"The terminal fell behind, so {missed} of output are left out.")
            )
        afresh, self._afresh, self._left_out = self._afresh, False, 0
        await _write(partial(self._painter.paint, blocks, frame, _size(), afresh=afresh))

    async def _stop_the_process(self) -> None:
        self._suspending = False
        await self._paint(Frame())
        await _write(lambda: END)
        self._modes.close()
        os.kill(0, signal.SIGTSTP)  # the whole job, as the terminal itself would
        self._modes.enter_context(raw_mode(STDIN))
        await _write(lambda: BEGIN)


def _size() -> os.terminal_size:
    columns, lines = os.get_terminal_size(STDOUT)
    return os.terminal_size((columns or 80, lines or 24))


async def _write(make: Callable[[], str]) -> None:
    await trio.to_thread.run_sync(lambda: write_all(STDOUT, make()), abandon_on_cancel=True)
