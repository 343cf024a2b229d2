"""The host's ends of a command's standard streams."""

import os
import termios
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Literal

from ._input import Input
from ._output import Output

Stdin = Literal["none", "pipe", "pty"]

_TERMINAL_SIZE = (24, 80)


class Streams:
    """Opens them. `cleanup` closes the host's ends, and whichever others are still open."""

    def __init__(self, cleanup: ExitStack, stdin: Stdin, separate_stderr: bool) -> None:
        self._far_ends = cleanup.enter_context(ExitStack())

        def output_pipe() -> tuple[Output, int]:
            reader, writer = os.pipe()
            return cleanup.enter_context(closing(Output(reader))), self._far_end(writer)

        ours: int | None
        if stdin == "pty":
            master, terminal = os.openpty()
            self.output = cleanup.enter_context(closing(Output(master)))
            their_input = their_output = self._far_end(terminal)
            termios.tcsetwinsize(terminal, _TERMINAL_SIZE)
            ours = os.dup(master)
        else:
            self.output, their_output = output_pipe()
            reader, ours = os.pipe() if stdin == "pipe" else (os.open(os.devnull, os.O_RDWR), None)
            their_input = self._far_end(reader)
        self.input = cleanup.enter_context(closing(Input(ours)))
        self.errors, their_errors = (
            output_pipe() if separate_stderr else (Output(None), their_output)
        )
        self._theirs = [their_input, their_output, their_errors]

    @contextmanager
    def handing_over(self) -> Iterator[list[int]]:
        """Lend the command's stdin, stdout and stderr, then close them, so that they can end."""
        with self._far_ends:
            yield self._theirs

    def _far_end(self, fd: int) -> int:
        self._far_ends.callback(os.close, fd)
        return fd
