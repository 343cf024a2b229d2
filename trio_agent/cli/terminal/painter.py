"""Turns new blocks and a frame into the text that updates the terminal. It does no I/O."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from os import terminal_size

from .blocks import Block, Frame, counted, line
from .drawing import Artist

REMEMBERED_BLOCKS = 300
"""Enough to fill the screen again after a resize."""
MAX_DRAFT_ROWS = 10

BEGIN = "\x1b[?2004h"  # bracketed paste
END = "\x1b[?2004l\x1b[0m\x1b[?7h\x1b[?25h\x1b[?2026l"
_HOLD, _RELEASE = "\x1b[?2026h\x1b[?25l", "\x1b[?2026l"  # so that no half-drawn frame is seen
_SHOW_CURSOR, _WRAP, _NO_WRAP = "\x1b[?25h", "\x1b[?7h", "\x1b[?7l"
_ERASE_ROW, _ERASE_REST, _ERASE_BELOW, _HOME = "\x1b[2K", "\x1b[K", "\x1b[J", "\x1b[H"

Cursor = tuple[int, int]


class Painter:
    def __init__(self, *, coloured: bool = True) -> None:
        self._artist = Artist(coloured=coloured)
        self._frame_rows = lru_cache(maxsize=128)(self._artist.rows)
        self._past: deque[Block] = deque(maxlen=REMEMBERED_BLOCKS)
        self._size: terminal_size | None = None
        self._rows = [""]
        self._cursor: Cursor | None = None
        self._at_row = 0
        self._spilled: tuple[Block, ...] = ()

    def paint(
        self, blocks: Sequence[Block], frame: Frame, size: terminal_size, *, afresh: bool = False
    ) -> str:
        width = size.columns - 1  # terminals differ in what the last column does
        rows, cursor, details_fit = self._lay_out(frame, width, max(size.lines - 1, 1))
        if not details_fit and frame.details is not self._spilled:
            blocks, self._spilled = [*blocks, *frame.details], frame.details
        settled = [row for block in blocks for row in self._artist.rows(block, width)]
        start = ""
        if afresh or self._size not in (None, size):
            # Terminals differ in how they rewrap, so where the frame now starts is not known.
            settled = self._latest_rows(width, size.lines - len(rows)) + settled
            start, self._rows, self._at_row = _HOME, [], 0
        elif not settled and (rows, cursor) == (self._rows, self._cursor):
            return ""
        self._past.extend(blocks)
        self._size = size
        return _HOLD + start + self._update(settled, rows, cursor) + _RELEASE

    def _update(self, settled: list[str], rows: list[str], cursor: Cursor | None) -> str:
        same, most = 0, 0 if settled else min(len(rows), len(self._rows)) - 1
        while same < most and rows[same] == self._rows[same]:
            same += 1
        row, column = cursor or (len(rows) - 1, 0)
        parts = [
            _move(same - self._at_row, 0),
            *(f"{each}{_ERASE_REST}\r\n" for each in settled),
            _NO_WRAP,
            "\r\n".join(_ERASE_ROW + each for each in rows[same:]),
            _ERASE_BELOW + _WRAP,
            _move(row - len(rows) + 1, column),
            _SHOW_CURSOR if cursor else "",
        ]
        self._rows, self._cursor, self._at_row = rows, cursor, row
        return "".join(parts)

    def _lay_out(
        self, frame: Frame, width: int, height: int
    ) -> tuple[list[str], Cursor | None, bool]:
        def drawn(blocks: Iterable[Block]) -> list[str]:
            return [row for block in blocks for row in self._frame_rows(block, width)]

        controls, cursor = drawn(frame.choices), None
        if frame.draft is not None:
            rows, row, column = self._artist.draft(frame.draft, width)
            most = max(min(MAX_DRAFT_ROWS, height // 2), 1)
            first = max(row - most + 1, 0)
            cursor = len(controls) + 1 + row - first, column
            controls += ["", *rows[first : first + most]]
        controls = (controls + drawn(frame.footer))[:height]
        details, room = drawn(frame.details), height - len(controls)
        if not (details_fit := len(details) <= room):
            kept = details[: max(min(room - 1, 6), 0)]
            note = f"… and {counted(len(details) - len(kept), 'more row')}. Scroll up to read all."
            details = (kept + drawn([line((note, "bold yellow"), wrap=False)]))[:room]
        activity = drawn(frame.activity)
        above = activity[max(len(activity) - room + len(details), 0) :] + details
        if cursor is not None:
            cursor = len(above) + min(cursor[0], len(controls) - 1), cursor[1]
        return above + controls or [""], cursor, details_fit

    def _latest_rows(self, width: int, count: int) -> list[str]:
        rows: list[str] = []
        for block in reversed(self._past):
            if len(rows) >= count:
                break
            rows[:0] = self._artist.rows(block, width)
        return rows[max(len(rows) - count, 0) :]


def _move(down: int, column: int) -> str:
    vertical = f"\x1b[{abs(down)}{'B' if down > 0 else 'A'}" if down else ""
    return f"\r{vertical}\x1b[{column}C" if column else f"\r{vertical}"
