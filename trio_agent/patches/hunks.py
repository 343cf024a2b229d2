"""Apply hunks to the bytes of a file, and leave every other byte as it is."""

import operator
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence

from nurseries import giving_way

from .errors import PatchError
from .search import Finder
from .syntax import Hunk, Update, quote_line


def apply_hunks(update: Update, data: bytes, check_cancelled: Callable[[], None]) -> bytes:
    if not update.hunks:
        return data
    if b"\0" in data:
        raise PatchError(f"Cannot update {update.path}: it is binary or UTF-16, not plain text.")
    body = data.removeprefix(BOM_UTF8)
    encoding = _encoding_of(data)
    editor = _Editor(body.decode(encoding, "surrogateescape"))
    for number, hunk in enumerate(update.hunks, 1):
        check_cancelled()
        try:
            editor.apply(hunk)
        except PatchError as why:
            raise PatchError(
                f"Hunk {number} of {len(update.hunks)} does not match {update.path}. {why}"
            ) from None
    try:
        return data[: len(data) - len(body)] + editor.text().encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise PatchError(
            f"Cannot update {update.path}: it is not UTF-8, so it is taken to be Latin-1, "
            f"which has no {error.object[error.start]!r}."
        ) from None


def _encoding_of(data: bytes) -> str:
    """UTF-8 with a few stray bytes is still UTF-8."""
    only_stray_bytes = not data.isascii() and data.decode("utf-8", "ignore").isascii()
    return "latin-1" if only_stray_bytes else "utf-8"


class _Editor:
    """Copies a text from top to bottom, with changes."""

    def __init__(self, text: str) -> None:
        separator = "\r" if "\r" in text and "\n" not in text else "\n"
        *ended, last = text.split(separator)
        self._lines, self._ends = ended, [separator] * len(ended)
        if "\r\n" in text:
            self._lines = [line.removesuffix("\r") for line in giving_way(ended)]
            self._ends = ["\r\n" if line.endswith("\r") else "\n" for line in giving_way(ended)]
        self._lacks_last_end = bool(last)
        if last:
            self._lines.append(last)
            self._ends.append(self._end_near(len(self._ends)))
        self._finder = Finder(self._lines)
        self._next = 0
        self._last_anchors: Sequence[str] = ()
        self._new_lines: list[str] = []
        self._new_ends: list[str] = []
        self._appended: list[str] = []

    def apply(self, hunk: Hunk) -> None:
        start = self._after(hunk.anchors)
        if all(line[0] == "+" for line in hunk.lines):
            if hunk.anchors and not hunk.at_end:
                self._change(start, hunk.lines)
            else:
                self._appended += hunk.lines
        else:
            self._change(*self._locate(hunk, start))

    def text(self) -> str:
        self._change(len(self._lines), self._appended)
        if self._lacks_last_end and self._new_ends:
            self._new_ends[-1] = ""
        return "".join(map(operator.add, giving_way(self._new_lines), self._new_ends, strict=True))

    def _after(self, anchors: Sequence[str]) -> int:
        start = self._next
        for anchor in anchors:
            if (index := self._finder.find([anchor], start)) is not None:
                start = index + 1
            elif anchor not in self._last_anchors:  # two hunks may be in one function
                why = self._finder.explain_miss([anchor], start)
                raise PatchError(f"Its '@@' line {quote_line(anchor)} was not found. {why}")
        self._last_anchors = anchors
        return start

    def _locate(self, hunk: Hunk, start: int) -> tuple[int, Sequence[str]]:
        attempts = [(start, hunk.lines)]
        if start > self._next:  # the hunk may repeat its anchor
            attempts.append((start - 1, hunk.lines))
        if hunk.lines[-1] == " " and len(_old_lines(hunk.lines)) > 1:  # a last newline, as a line
            attempts.append((start, hunk.lines[:-1]))
        for begin, lines in attempts:
            index = self._finder.find(_old_lines(lines), begin, at_end=hunk.at_end)
            if index is not None:
                return index, lines
        raise PatchError(self._finder.explain_miss(_old_lines(hunk.lines), start))

    def _change(self, index: int, lines: Sequence[str]) -> None:
        self._new_lines += self._lines[self._next : index]
        self._new_ends += self._ends[self._next : index]
        end = self._end_near(index)
        for line in giving_way(lines):
            if (sign := line[0]) != "+":
                end = self._ends[index]
                index += 1
            if sign != "-":
                self._new_lines.append(line[1:] if sign == "+" else self._lines[index - 1])
                self._new_ends.append(end)
        self._next = index

    def _end_near(self, index: int) -> str:
        """The end of the line before `index`, or else of the first."""
        return self._ends[max(0, index - 1)] if self._ends else "\n"


def _old_lines(lines: Sequence[str]) -> list[str]:
    return [line[1:] for line in lines if line[0] != "+"]
