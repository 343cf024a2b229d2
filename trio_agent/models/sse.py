"""Server-sent events: bytes in, the data of each event out."""

import re
from codecs import BOM_UTF8

from ..protocol.errors import LimitReached

MAX_EVENT_BYTES = 32 * 2**20
_ONE_WHOLE_EVENT = re.compile(rb"(?:event:[^\r\n]*+\n)?data: ([^\r\n]++)\n\n").fullmatch


class SseDecoder:
    """Only CR and LF end a line. An event that the stream's end cuts off is never returned."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._unfinished_bytes = 0
        self._after_cr = False
        self._first_line = True
        self._between_events = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._between_events and (event := _ONE_WHOLE_EVENT(chunk)):  # as most servers send it
            return [event[1]]
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        self._unfinished_bytes += len(chunk)
        if lines:
            lines[0] = b"".join((*self._line, lines[0]))
            self._line.clear()
            if self._first_line:
                lines[0] = lines[0].removeprefix(BOM_UTF8)
                self._first_line = False
        self._line.append(rest)

        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif line.startswith(b"error:"):  # a field of llama.cpp's own
                self._data.append(b'{"error":%b}' % line[6:])
            elif not line:
                self._unfinished_bytes = 0
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data.clear()
        if self._unfinished_bytes > MAX_EVENT_BYTES:
            raise LimitReached(f"The server sent an event of over {MAX_EVENT_BYTES >> 20} MiB.")
        self._between_events = bool(lines) and not (rest or self._data or self._after_cr)
        return events
