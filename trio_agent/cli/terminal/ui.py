"""Decides what each key is for: a dialog, the list of commands, the input or the turn."""

import math
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

import trio

from nurseries import open_lone_nursery, open_sheltered_nursery

from ... import Limits
from ..console import Console
from .blocks import Block, Frame, error, heading
from .dialogs import Choice, Dialog, menu
from .editor import Editor
from .keys import Key, read_keys
from .painter import END
from .screen import Screen

TYPING_PAUSE_SECONDS = 1.0
"""A turn's question waits for this long a pause, so that the "y" of a steer approves nothing."""
DEAF_SECONDS = 0.25
"""Nor can a key answer it that was on its way as the question appeared."""
MAX_INPUT_CHARS = Limits().input_chars


class Partner(Protocol):
    """The conversation behind the input."""

    @property
    def busy(self) -> bool: ...

    def activity(self) -> tuple[Block, ...]: ...

    def status(self) -> Block: ...

    def completions(self, text: str) -> Sequence[Choice]: ...

    def submit(self, text: str) -> None: ...

    def interrupt(self, asked_at: float) -> None: ...


class Ui:
    def __init__(self, history: list[str], leaving: trio.CancelScope) -> None:
        self.screen = Screen(self._frame)
        self.editor = Editor(history)
        self.partner: Partner | None = None
        self.quit = leaving.cancel
        self._history = history
        self._dialog: Dialog | None = None
        self._answer: int | str | None = None
        self._answered = trio.Event()
        self._listening = False
        self._one_dialog = trio.StrictFIFOLock()
        self._typed_at = -math.inf
        self._completion = 0
        self._may_quit = False

    def show(self, *blocks: Block) -> None:
        self.screen.add(blocks)

    async def choose(self, dialog: Dialog) -> int | None:
        """None if the user backs out."""
        answer = await self._ask(dialog)
        return answer if isinstance(answer, int) else None

    async def type_in(self, dialog: Dialog) -> str | None:
        answer = await self._ask(dialog)
        return answer if isinstance(answer, str) else None

    async def _ask(self, dialog: Dialog) -> int | str | None:
        await trio.lowlevel.checkpoint()
        async with self._one_dialog:
            self._dialog, self._answer, self._answered = dialog, None, trio.Event()
            try:
                self._listening = not dialog.of_a_turn
                while not (self._listening or self._answered.is_set()):
                    shown = not self._is_typing()
                    self.screen.refresh()
                    with trio.move_on_after(DEAF_SECONDS):
                        await self._answered.wait()
                    self._listening = shown and not self._is_typing()
                self.screen.refresh()
                await self._answered.wait()
                return self._answer
            finally:
                self._dialog = None
                self.screen.refresh()

    def _is_typing(self) -> bool:
        return trio.current_time() < self._typed_at + TYPING_PAUSE_SECONDS

    def press(self, key: Key, at: float) -> None:
        may_quit, self._may_quit = self._may_quit, False
        self.screen.refresh(afresh=key.name == "c-l")
        if key.name == "c-z":
            self.screen.suspend()
        elif key.name == "paste" and len(key.text) + len(self.editor.text) > MAX_INPUT_CHARS:
            self.show(error(f"The paste is over the limit of {MAX_INPUT_CHARS:,} characters."))
        elif self._dialog and (self._listening or key.name in ("escape", "c-c")):
            self._press_in(self._dialog, key, at)
        elif self.partner is None:
            return
        elif key.name in ("escape", "c-c") and self.partner.busy:
            self.partner.interrupt(at)
        elif key.name == "c-c" and self.editor.text:
            self._remember(self.editor.replace(""))
        elif (key.name == "c-c" and may_quit) or (key.name == "c-d" and not self.editor.text):
            self.quit()
        elif key.name == "c-c":
            self._may_quit = True
        else:
            self._edit(self.partner, key, at)

    def _press_in(self, dialog: Dialog, key: Key, at: float) -> None:
        if key.name in ("escape", "c-c"):
            if dialog.of_a_turn and self.partner:
                self.partner.interrupt(at)
        elif (answer := dialog.press(key)) is None:
            return
        else:
            self._answer = answer
        self._dialog = None
        self._answered.set()

    def _edit(self, partner: Partner, key: Key, at: float) -> None:
        choices, self._typed_at = self._completions(), at
        if choices and key.name in ("up", "down"):
            self._completion = (self._completion + (1 if key.name == "down" else -1)) % len(choices)
            return
        if choices and key.name in ("tab", "enter"):
            self.editor.replace(f"{choices[self._completion].label} ")
        self._completion = 0
        if key.name != "enter":
            self.editor.press(key)
        elif self.editor.text.endswith("\\"):
            self.editor.replace(f"{self.editor.text[:-1]}\n")
        elif text := self.editor.replace("").rstrip():
            self._typed_at = -math.inf
            self._remember(text)
            partner.submit(text)

    def _remember(self, text: str) -> None:
        if self._history[-1:] != [text]:
            self._history.append(text)

    def _completions(self) -> Sequence[Choice]:
        if self.partner is None or self.editor.is_recalled:
            return ()
        return self.partner.completions(self.editor.text)

    def _frame(self) -> Frame:
        partner, dialog = self.partner, self._dialog
        if dialog is not None and (self._listening or not self._is_typing()):
            return dialog.frame(listening=self._listening)
        if partner is None:
            return Frame()
        status = partner.status()
        if self._may_quit:
            status = heading(("Press Ctrl-C again to quit.", "yellow"), mark="  ")
        choices = menu(self._completions(), self._completion, numbered=False)
        hint = "Type to steer the turn" if partner.busy else "Ask anything, or type / for commands"
        return Frame(
            activity=partner.activity(),
            draft=self.editor.draft(hint),
            footer=choices or (status,),
            moving=partner.busy,
        )


@asynccontextmanager
async def open_ui(console: Console, history: Sequence[str] = ()) -> AsyncIterator[Ui]:
    """Quitting cancels the block. However it ends, the terminal is left as it was found."""

    async def listen() -> None:
        await read_keys(ui.press)
        ui.quit()

    async def follow_the_size(signals: AsyncIterator[int]) -> None:
        async for _ in signals:
            ui.screen.refresh()

    ui = Ui(list(history), leaving := trio.CancelScope())
    try:
        with trio.open_signal_receiver(signal.SIGWINCH) as signals:
            async with open_sheltered_nursery() as output:
                try:
                    await output.start(ui.screen.serve)
                    async with open_lone_nursery() as nursery:
                        nursery.start_soon(listen)
                        nursery.start_soon(follow_the_size, signals)
                        with leaving:
                            yield ui
                        nursery.cancel_scope.cancel()
                finally:
                    ui.screen.close()
    finally:
        console.data(END)
