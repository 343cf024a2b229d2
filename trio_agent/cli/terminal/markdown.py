"""Cuts streamed Markdown into pieces that later text cannot change, so each is drawn once."""

import re

from .blocks import Block, Code, Prose

MAX_PIECE_CHARS = 3000
"""A longer paragraph, table or line is cut, which bounds the cost of a frame."""
MAX_CODE_LINES = 20

_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_LIST_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")
_TABLE_RULE = re.compile(r"[ |:]*-[-|: ]*$")


class MarkdownStream:
    def __init__(self, style: str = "") -> None:
        self._style = style
        self._lines: list[str] = []
        self._size = 0
        self._partial = ""
        self._fence: re.Match[str] | None = None
        self._mark = "• "
        self._gap = True
        self._done: list[Block] = []

    def feed(self, text: str) -> list[Block]:
        """The pieces that this text has made final."""
        *whole, self._partial = (self._partial + text).split("\n")
        for each in whole:
            self._take(self._cut_down(each.removesuffix("\r")))
        self._partial = self._cut_down(self._partial)
        done, self._done = self._done, []
        return done

    def finish(self) -> list[Block]:
        done = self.feed("\n") if self._partial else []
        self._settle()
        return done + self._done

    @property
    def unsettled(self) -> Block | None:
        return self._block([*self._lines, self._partial] if self._partial else self._lines)

    def _cut_down(self, text: str) -> str:
        start = 0
        while len(text) - start > MAX_PIECE_CHARS:
            end = text.rfind(" ", start, start + MAX_PIECE_CHARS) + 1 or start + MAX_PIECE_CHARS
            self._take(text[start:end])
            self._settle()
            start = end
        return text[start:]

    def _take(self, text: str) -> None:
        fence = _FENCE.match(text)
        if self._fence is not None:
            if fence and fence[1].startswith(self._fence[1]) and not fence[2]:
                self._settle(gap=True)
                self._fence = None
                return
            if len(self._lines) >= MAX_CODE_LINES or self._size > MAX_PIECE_CHARS:
                self._settle()
        elif fence:
            self._settle(gap=True)
            self._fence = fence
            return
        elif not (self._lines or text.strip()):
            return
        elif self._lines:
            self._settle_before(text)
        self._lines.append(text)
        self._size += len(text) + 1

    def _settle_before(self, text: str) -> None:
        lines = self._lines
        if text[:1].strip() and not lines[-1].strip():
            self._settle(gap=True)
        elif _LIST_ITEM.match(text) and _LIST_ITEM.match(lines[0]):
            self._settle()
        elif self._size > MAX_PIECE_CHARS:
            self._settle()
            is_table = len(lines) > 2 and _TABLE_RULE.match(lines[1])
            self._lines = lines[:2] if is_table else []  # the rest needs a head of its own

    def _settle(self, *, gap: bool = False) -> None:
        if block := self._block(self._lines):
            self._done.append(block)
            self._mark, self._gap = "  ", False
        self._lines, self._size = [], 0
        self._gap |= gap

    def _block(self, lines: list[str]) -> Block | None:
        text = "\n".join(lines)
        if not (lines if self._fence else text.strip()):
            return None
        body = Code(text, self._fence[2]) if self._fence else Prose(text, self._style)
        return Block(body, self._mark, gap=self._gap)
