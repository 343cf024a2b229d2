"""Make outside text safe to store and send."""

from collections import deque
from collections.abc import Iterable

CHARS_PER_TOKEN = 4
"""A rough rate, for limits that are given in tokens."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Take out what a server may have echoed, before the text is shown or stored."""
    for secret in secrets:
        if len(secret) >= 8:  # a shorter one is a placeholder, and would match plain words
            text = text.replace(secret, "[secret]")
    return text


class HeadAndTail:
    """Keeps the start and the end of a growing text, `limit` characters in all."""

    def __init__(self, limit: int) -> None:
        self._head_limit = limit // 2
        self._tail_limit = limit - self._head_limit
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_size = 0
        self.size = 0
        """How many characters were added, kept or not."""

    def add(self, text: str) -> None:
        room = max(0, self._head_limit - self.size)
        self.size += len(text)
        if room:
            self._head.append(text[:room])
        if rest := text[room:]:
            self._tail.append(rest)
            self._tail_size += len(rest)
            while self._tail_size - len(self._tail[0]) >= self._tail_limit:
                self._tail_size -= len(self._tail.popleft())

    def text(self, limit: int | None = None) -> str:
        """What is kept, cut further to `limit` if given. A cut says how much it left out."""
        most = self._head_limit + self._tail_limit
        limit = most if limit is None else min(limit, most)
        kept = "".join((*self._head, *self._tail))
        if self.size <= limit:
            return kept
        head, tail = kept[: limit // 2], kept[len(kept) - limit + limit // 2 :]
        return f"{head}\n[… {self.size - limit:,} characters left out …]\n{tail}"


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a text that is over `limit` characters, and say so in its place."""
    if len(text) <= limit:
        return text
    kept = HeadAndTail(limit)
    kept.add(text)
    return kept.text()
