"""One running command. Its task is the session's, so that it can outlive the call."""

import codecs
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import trio

from nurseries import StopToken, open_lone_nursery
from nurseries.processes import ProcessTree

from ...protocol.text import HeadAndTail
from ...safety.permissions import Permissions

LINGER_SECONDS = 0.05
"""How long children may outlast the shell, as the reader of a `>(...)` does."""
TERM_SECONDS = 0.1
"""From SIGTERM to SIGKILL, outside an interrupt."""
KILL_SECONDS = 3
"""Longer than the process tree itself waits for a process that cannot be killed."""


class Terminal:
    def __init__(
        self, command: str, cwd: Path, permissions: Permissions, *, tty: bool, output_chars: int
    ) -> None:
        self.command = command
        self.tty = tty
        self.cwd = cwd
        self.permissions = permissions
        self.unsent_line = ""
        """What was typed since the last line end."""
        self.on_output: Callable[[str], None] = lambda text: None
        self.on_end: Callable[[], None] = lambda: None
        self.unread = HeadAndTail(output_chars)
        self.exit_code: int | None = None
        """None while it runs, and if it was stopped."""
        self.left_children = False
        self.error: Exception | None = None
        """Why it could not be run."""
        self.ended = trio.Event()
        """Set once every process is gone."""
        self.reader = trio.Lock()
        self._output_chars = output_chars
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._life = trio.CancelScope()
        self._tree: ProcessTree | None = None
        self._started_or_failed = trio.Event()
        self._stopping = False

    async def run(self, spawning: AbstractAsyncContextManager[ProcessTree]) -> None:
        try:
            with self._life:
                async with spawning as self._tree, open_lone_nursery() as nursery:
                    self._started_or_failed.set()
                    nursery.start_soon(self._copy_output, self._tree)
                    await self._see_out(self._tree)
                    nursery.cancel_scope.cancel()
        except Exception as error:
            self.error = error
        finally:
            if self._tree is not None:
                self._add(self._decoder.decode(self._tree.drain_output(), final=True))
            self._started_or_failed.set()
            self.ended.set()
            self.on_end()

    def stop(self, grace: float = TERM_SECONDS) -> None:
        """SIGTERM now, and SIGKILL after `grace`."""
        if self._tree is None or self.exit_code is not None:
            self._life.cancel()
        elif not self._stopping:
            self._tree.terminate()
        self._stopping = True
        self._life.deadline = min(self._life.deadline, trio.current_time() + grace)

    async def wait_or_stop(self, token: StopToken, seconds: float) -> None:
        """Wait up to `seconds` for the end. If the turn stops, or this is cancelled, so does it."""
        try:
            with token.move_on_at_stop(), trio.move_on_after(seconds):
                await self.ended.wait()
            if token.requested and not self.ended.is_set():
                self.stop(grace=float("inf"))  # the turn's own deadline cancels this wait
                await self.ended.wait()
        except BaseException:
            self._life.cancel()
            with trio.move_on_after(KILL_SECONDS, shield=True):  # or it would outlive the turn
                await self.ended.wait()
            raise

    async def type_in(self, text: str) -> None:
        await self._started_or_failed.wait()  # a busy machine may outlast the call that starts it
        if self._tree is None:
            raise trio.BrokenResourceError
        await self._tree.send_input(text.encode(errors="replace"))

    def take_output(self, limit: int | None = None) -> str:
        taken, self.unread = self.unread, HeadAndTail(self._output_chars)
        return taken.text(limit)

    async def _see_out(self, tree: ProcessTree) -> None:
        if self._stopping:  # it was asked while it started
            tree.terminate()
        code = await tree.wait()
        if not self._stopping:
            self.exit_code = code if code >= 0 else 128 - code  # a signal, as shells report it
            with trio.move_on_after(LINGER_SECONDS):
                return await tree.wait_empty()
            self.left_children = True
            tree.terminate()
            self._life.deadline = min(self._life.deadline, trio.current_time() + TERM_SECONDS)
        return await tree.wait_empty()

    async def _copy_output(self, tree: ProcessTree) -> None:
        while chunk := await tree.receive_output():
            self._add(self._decoder.decode(chunk))

    def _add(self, text: str) -> None:
        if text:
            self.unread.add(text)
            self.on_output(text)
