"""One message a line, on a pair of descriptors."""

import os

import trio

from .rpc import Assembler

READ_BYTES = 64 * 2**10


class Pipes:
    """A transport that owns its two descriptors."""

    def __init__(self, reading: int, writing: int) -> None:
        self._input = trio.lowlevel.FdStream(reading)
        self._output = trio.lowlevel.FdStream(writing)
        self._line = Assembler()

    async def receive(self) -> list[bytes]:
        while True:
            data = await self._read()
            *ends, rest = (data or b"\n").split(b"\n")
            lines = []
            for end in ends:
                self._line.add(end)
                if (line := self._line.take()) and not line.isspace():
                    lines.append(line)
            self._line.add(rest)
            if lines or not data:
                return lines

    async def _read(self) -> bytes:
        """It waits first, since `receive_some` would spend a pass on finding nothing."""
        try:
            await trio.lowlevel.wait_readable(self._input.fileno())
            return os.read(self._input.fileno(), READ_BYTES)  # noqa: ASYNC232 - it does not block
        except OSError, ValueError:  # a plain file cannot be waited for, nor a closed one
            return await self._input.receive_some(READ_BYTES)

    async def send(self, messages: list[bytes]) -> None:
        data = memoryview(b"\n".join((*messages, b"")))
        try:  # at once, since `send_all` would first let every other task run
            data = data[os.write(self._output.fileno(), data) :]
        except BlockingIOError:
            pass
        except OSError as error:
            raise trio.BrokenResourceError from error
        if data:
            await self._output.send_all(data)

    async def aclose(self) -> None:
        # In this order: if both are one terminal, the input knows the blocking mode to restore.
        self._output.close()
        await self._input.aclose()
