"""A question that takes the input's place: a list to choose from, or a line to type."""

from collections.abc import Sequence

import attrs

from .blocks import POINTER, Block, Frame, heading, line
from .editor import Editor
from .keys import Key

SHOWN_CHOICES = 8


@attrs.frozen
class Choice:
    label: str
    note: str = ""
    key: str = ""
    """Takes it at once."""


def menu(choices: Sequence[Choice], selected: int, *, numbered: bool) -> tuple[Block, ...]:
    first = max(min(selected - SHOWN_CHOICES // 2, len(choices) - SHOWN_CHOICES), 0)
    shown = list(enumerate(choices))[first : first + SHOWN_CHOICES]
    labels = [
        f"{f'{n + 1}. ' * numbered}{each.label}{f' ({each.key})' * bool(each.key)}"
        for n, each in shown
    ]
    column = max((len(x) for x, (_, y) in zip(labels, shown, strict=True) if y.note), default=0)
    return tuple(
        (line if n > first else heading)(
            (label.ljust(column) if each.note else label, "bold cyan" if n == selected else ""),
            (each.note and f"  {each.note}", "cyan" if n == selected else "dim"),
            mark=POINTER if n == selected else "  ",
            style="bold cyan",
            wrap=numbered,
        )
        for label, (n, each) in zip(labels, shown, strict=True)
    )


@attrs.define
class Dialog:
    """With no choices, the answer is typed."""

    details: tuple[Block, ...]
    choices: Sequence[Choice] = ()
    searchable: bool = False
    of_a_turn: bool = False
    """It comes unasked, and Esc interrupts the turn that waits for it."""
    selected: int = 0
    _editor: Editor = attrs.field(factory=Editor, init=False)

    def press(self, key: Key) -> int | str | None:
        """The answer, if this key gives it: the place of a choice, or the text."""
        places = self._matches()
        if key.name == "enter":
            if not self.choices:
                return self._editor.text
            return places[self.selected] if places else None
        if places and key.name in ("up", "c-p", "s-tab", "down", "c-n", "tab"):
            step = 1 if key.name in ("down", "c-n", "tab") else -1
            self.selected = (self.selected + step) % len(places)
        elif self.searchable or not self.choices:
            self._editor.press(key)
            self.selected = 0
        elif key.name == "text":  # never a paste
            keys = ((n, (str(n + 1), self.choices[n].key)) for n in places)
            return next((n for n, its_own in keys if key.text in its_own), None)
        return None

    def frame(self, *, listening: bool) -> Frame:
        choices = [self.choices[n] for n in self._matches()]
        hint = f"Enter to confirm · Esc to {'interrupt' if self.of_a_turn else 'cancel'}"
        typed = self.searchable or not self.choices
        placeholder = "Type to search" if self.searchable else "Your answer"
        return Frame(
            details=self.details,
            choices=menu(choices, self.selected if listening else -1, numbered=not self.searchable),
            draft=self._editor.draft(placeholder) if typed else None,
            footer=(heading((hint * listening, "dim"), mark="  ", wrap=False),),
        )

    def _matches(self) -> list[int]:
        wanted = self._editor.text.casefold()
        texts = (f"{each.label} {each.note}".casefold() for each in self.choices)
        return [n for n, text in enumerate(texts) if wanted in text]
