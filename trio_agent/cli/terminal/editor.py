"""The input that is being written, with readline's keys."""

from collections.abc import Callable, Sequence

from prompt_toolkit.document import Document

from .blocks import Draft
from .keys import Key

SHOWN_CHARS = 2000
"""On either side of the cursor, so that a huge paste costs a frame no more than a small one."""


def _word_back(document: Document) -> int:
    return document.find_previous_word_beginning() or -document.cursor_position


def _word_on(document: Document) -> int:
    return document.find_next_word_ending(True) or len(document.text_after_cursor)


Reach = Callable[[Document], int]

_MOVES: dict[str, Reach] = {
    **dict.fromkeys(("left", "c-b"), lambda _: -1),
    **dict.fromkeys(("right", "c-f"), lambda _: 1),
    **dict.fromkeys(("home", "c-a"), Document.get_start_of_line_position),
    **dict.fromkeys(("end", "c-e"), Document.get_end_of_line_position),
    **dict.fromkeys(("alt-b", "c-left", "alt-left"), _word_back),
    **dict.fromkeys(("alt-f", "c-right", "alt-right"), _word_on),
}
_DELETIONS: dict[str, Reach] = {
    "backspace": lambda _: -1,
    "delete": lambda _: 1,
    "c-d": lambda _: 1,
}
_CUTS: dict[str, Reach] = {
    "c-u": lambda document: document.get_start_of_line_position() or -1,
    "c-k": lambda document: document.get_end_of_line_position() or 1,
    "c-w": lambda document: document.find_start_of_previous_word(WORD=True) or 0,
    "alt-backspace": _word_back,
    "alt-d": _word_on,
}


class Editor:
    def __init__(self, history: Sequence[str] = ()) -> None:
        self._document = Document()
        self._history = history
        self._back = 0
        """How many entries back in the history the text came from."""
        self._unsent = ""
        self._cut = ""

    @property
    def text(self) -> str:
        return self._document.text

    @property
    def is_recalled(self) -> bool:
        return bool(self._back) and self.text == self._history[-self._back]

    def draft(self, placeholder: str) -> Draft:
        text, at = self.text, self._document.cursor_position
        return Draft(text[max(at - SHOWN_CHARS, 0) : at], text[at : at + SHOWN_CHARS], placeholder)

    def replace(self, text: str) -> str:
        """Return what was there."""
        before, self._document, self._back = self.text, Document(text), 0
        return before

    def press(self, key: Key) -> None:
        document, name = self._document, key.name
        if name in ("text", "paste", "newline", "c-y"):
            self._splice(0, {"newline": "\n", "c-y": self._cut}.get(name, key.text))
        elif name in _MOVES:
            self._move(_MOVES[name](document))
        elif name in _DELETIONS:
            self._splice(_DELETIONS[name](document), "")
        elif name in _CUTS:
            self._cut = self._splice(_CUTS[name](document), "") or self._cut
        elif name in ("up", "c-p"):
            if document.on_first_line or self.is_recalled:
                self._recall(self._back + 1)
            else:
                self._move(document.get_cursor_up_position())
        elif name in ("down", "c-n"):
            if document.on_last_line:
                self._recall(self._back - 1)
            else:
                self._move(document.get_cursor_down_position())
        elif name == "c-r":
            wanted = self._unsent if self._back else self.text
            earlier = range(self._back + 1, len(self._history) + 1)
            self._recall(next((n for n in earlier if wanted in self._history[-n]), self._back))

    def _place(self, offset: int) -> int:
        return min(max(self._document.cursor_position + offset, 0), len(self.text))

    def _move(self, offset: int) -> None:
        self._document = Document(self.text, self._place(offset))

    def _splice(self, offset: int, new: str) -> str:
        text, (start, end) = self.text, sorted((self._place(0), self._place(offset)))
        self._document = Document(text[:start] + new + text[end:], start + len(new))
        return text[start:end]

    def _recall(self, back: int) -> None:
        if back != self._back and 0 <= back <= len(self._history):
            if not self._back:
                self._unsent = self.text
            self._back = back
            self._document = Document(self._history[-back] if back else self._unsent)
