"""Memory citations: blocks in a model's message that are reported, and not shown."""

import re
from collections.abc import Iterator

import attrs

_OPEN, _CLOSE = "<oai-mem-citation>", "</oai-mem-citation>"
_BLOCK = re.compile(rf"{_OPEN}(.*?)(?:{_CLOSE}|\Z)", re.S)
_PLACE = re.compile(r"(.+):([0-9]{1,18})-([0-9]{1,18})")


@attrs.frozen
class Citation:
    """Lines `start` to `end` of the file at `path`."""

    path: str
    start: int
    end: int
    note: str


@attrs.frozen
class Citations:
    entries: tuple[Citation, ...] = ()
    thread_ids: tuple[str, ...] = ()


def split_citations(text: str) -> tuple[str, Citations | None]:
    """Return the visible text, and what it cites, if anything. An unclosed block is hidden."""
    if _OPEN not in text:
        return text, None
    parts = _BLOCK.split(text)
    visible, blocks = "".join(parts[::2]), parts[1::2]
    entries = tuple(filter(None, map(_entry, _lines(blocks, "citation_entries"))))
    ids = tuple(dict.fromkeys((*_lines(blocks, "rollout_ids"), *_lines(blocks, "thread_ids"))))
    return visible, Citations(entries, ids) if entries or ids else None


def _lines(blocks: list[str], tag: str) -> Iterator[str]:
    for block in blocks:
        section, closed, _ = block.partition(f"<{tag}>")[2].partition(f"</{tag}>")
        lines = section.split("\n")
        # The last line of an unclosed section may be half an id.
        yield from filter(None, map(str.strip, lines if closed else lines[:-1]))


def _entry(line: str) -> Citation | None:
    place, _, note = line.partition("|note=[")
    found = _PLACE.fullmatch(place.strip())
    if not (found and note.endswith("]")):
        return None
    return Citation(found[1], int(found[2]), int(found[3]), note[:-1].strip())


class CitationFilter:
    """Passes on the visible text of one message as it streams, however it is cut."""

    def __init__(self) -> None:
        self._held = ""  # what may be the start of the awaited tag
        self._hiding = False

    def feed(self, delta: str) -> str:
        if not self._held and "<" not in delta:
            return "" if self._hiding else delta
        text, start = self._held + delta, 0
        visible = []
        while True:
            tag = _CLOSE if self._hiding else _OPEN
            found = text.find(tag, start)
            end = found if found >= 0 else _start_of_unfinished(tag, text, start)
            if not self._hiding:
                visible.append(text[start:end])
            if found < 0:
                self._held = text[end:]
                return "".join(visible)
            start, self._hiding = found + len(tag), not self._hiding

    def flush(self) -> str:
        """End the message, and return what was held back but turned out not to be a tag."""
        rest = "" if self._hiding else self._held
        self._held, self._hiding = "", False
        return rest


def _start_of_unfinished(tag: str, text: str, start: int) -> int:
    last = text.rfind("<", start)
    return last if last >= 0 and tag.startswith(text[last:]) else len(text)
