"""The commands that outlived their call."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from ...protocol.errors import InvalidInput
from ...protocol.events import Emit, TerminalEnded, TerminalOutput
from ..base import STREAMED_OUTPUT_CHARS, ToolContext, ToolError
from .terminal import Terminal

MAX_TERMINALS = 64


class BackgroundTerminals:
    """An ended terminal is kept until its last output is read, or its place is needed."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._terminals: dict[int, Terminal] = {}
        # Not from 1: after a resume, the model must not reach a new terminal by an old id.
        self._ids = count(1000 + secrets.randbelow(90_000))

    @property
    def running(self) -> dict[int, Terminal]:
        return {id: each for id, each in self._terminals.items() if not each.ended.is_set()}

    def add(self, terminal: Terminal) -> int | None:
        """Return its id, or None if there is no room."""
        if len(self.running) >= MAX_TERMINALS:
            return None
        if len(self._terminals) >= 2 * MAX_TERMINALS:
            del self._terminals[min(self._terminals.keys() - self.running.keys())]
        terminal_id = next(self._ids)
        self._terminals[terminal_id] = terminal

        def publish(text: str) -> None:
            if terminal.unread.size <= STREAMED_OUTPUT_CHARS:
                self._emit(TerminalOutput(terminal_id=terminal_id, text=text))

        terminal.on_output = publish
        terminal.on_end = lambda: self._emit(
            TerminalEnded(terminal_id=terminal_id, exit_code=terminal.exit_code)
        )
        return terminal_id

    def get(self, terminal_id: int) -> Terminal:
        if terminal_id not in self._terminals:
            running = ", ".join(map(str, self.running)) or "none"
            raise ToolError(f"There is no session {terminal_id}. Running now: {running}.")
        return self._terminals[terminal_id]

    @contextmanager
    def read_by(self, terminal: Terminal, context: ToolContext) -> Iterator[None]:
        context.write(terminal.unread.text(), shown_already=True)
        publish, terminal.on_output = terminal.on_output, context.write
        try:
            yield
        except BaseException:
            terminal.take_output()  # the interrupted call's output has it
            raise
        finally:
            terminal.on_output = publish

    def forget(self, terminal_id: int) -> None:
        self._terminals.pop(terminal_id, None)

    def stop(self, terminal_id: int | None = None) -> None:
        running = self.running
        if terminal_id is not None and terminal_id not in running:
            raise InvalidInput(f"No background terminal {terminal_id} is running.")
        for id, terminal in running.items():
            if terminal_id in (None, id):
                terminal.stop()
