"""The conversation: input goes to the open session, and its events go to the screen."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from ... import (
    ActiveTurnNotSteerable,
    AgentError,
    Event,
    InterruptTree,
    Session,
    SessionClosed,
    TurnAborted,
    TurnComplete,
    UserInput,
)
from ...history import estimate
from ...protocol.facts import facts_of
from ...protocol.requests import Answer, Request
from ..config import Config, ConfigError
from ..models import Facts
from .asking import Asking
from .blocks import Block, error, heading, warning
from .dialogs import Choice
from .recall import save_input
from .slash import Commands, completions
from .status import home_relative, status_line
from .ui import Ui
from .view import View

MAX_UNHANDLED_INPUTS = 100


class Chat:
    def __init__(
        self, ui: Ui, config: Config, folder: Path, facts: Facts, history_file: Path | None
    ) -> None:
        self._ui, self._config, self._facts = ui, config, facts
        self._folder = str(folder)
        self._shown_folder = home_relative(self._folder)
        self._history_file = history_file
        self._view = View(self._folder)
        self._session: Session | None = None
        self._send, self._inputs = trio.open_memory_channel[str](MAX_UNHANDLED_INPUTS)
        self._held: list[UserInput] = []
        """Input that waits for the end of a turn that cannot be steered."""
        self._event_seen = trio.lowlevel.ParkingLot()

    @property
    def busy(self) -> bool:
        return self._view.busy or bool(self._session and self._session.active_turn)

    def activity(self) -> tuple[Block, ...]:
        return self._view.activity(trio.current_time())

    def status(self) -> Block:
        if (session := self._session) is None:
            return heading(("Starting…", "dim"), mark="  ")
        if self._view.tokens is None:
            self._view.tokens = sum(map(estimate, session.history))
        return status_line(
            session.settings,
            self._shown_folder,
            tokens=self._view.tokens,
            window=facts_of(session.settings.model, self._facts).context_window,
            terminals=len(session.terminals),
        )

    def completions(self, text: str) -> Sequence[Choice]:
        return completions(text)

    def submit(self, text: str) -> None:
        try:
            self._send.send_nowait(text)
        except trio.WouldBlock:
            self._ui.editor.replace(text)
            self._ui.show(error(f"{MAX_UNHANDLED_INPUTS} inputs are waiting already."))

    def interrupt(self, asked_at: float) -> None:
        if (session := self._session) is not None:
            if session.active_turn is not None:
                self._view.stop_asked(asked_at)
            with suppress(SessionClosed):
                session.submit_now(InterruptTree())

    def show(self, event: Event) -> None:
        self._ui.screen.add(self._view.take(event, trio.current_time()))
        self._event_seen.unpark_all()
        if isinstance(event, TurnComplete | TurnAborted):
            self._release_held(send=isinstance(event, TurnComplete))

    async def ask(self, request: Request) -> Answer:
        """The session's approver and answerer."""
        while (agent := self._view.asker_of(request)) is None:
            await self._event_seen.park()
        return await Asking(self._ui, agent, self._folder).answer(request)

    async def converse(self, session: Session, prompt: str | None, images: Sequence[str]) -> None:
        """Until the user asks for a new thread."""
        self._session, self._view.tokens = session, None
        self._ui.show(*self._view.past(session.history))
        commands = Commands(self._ui, session, self._config)
        if prompt:
            make = partial(UserInput, prompt, images=images)
            self._say(await trio.to_thread.run_sync(make, abandon_on_cancel=True))
        async for text in self._inputs:
            try:
                if not await commands.run(text):
                    self._say(UserInput(text))
            except (AgentError, ConfigError) as refusal:
                self._ui.show(error(refusal.message))
            await self._save(text)
            if commands.wants_a_new_thread:
                self._session = None
                return

    def _say(self, op: UserInput) -> None:
        assert self._session is not None
        try:
            self._view.waiting[self._session.submit_now(op)] = op.text
        except ActiveTurnNotSteerable:
            self._view.waiting[f"held {len(self._held)}"] = op.text
            self._held.append(op)
        except AgentError as refusal:
            self._ui.show(error(refusal.message))
        self._ui.screen.refresh()

    def _release_held(self, *, send: bool) -> None:
        """After an interrupt nothing starts by itself: the text goes back to be edited."""
        held, self._held, editor = self._held, [], self._ui.editor
        for place in range(len(held)):
            del self._view.waiting[f"held {place}"]
        if send:
            for op in held:
                self._say(op)
        elif held:
            editor.replace("\n".join([*(op.text for op in held), editor.text]).rstrip())

    async def _save(self, text: str) -> None:
        await trio.lowlevel.checkpoint()
        if (path := self._history_file) is not None:
            try:
                await trio.to_thread.run_sync(save_input, path, text, abandon_on_cancel=True)
            except OSError as problem:
                self._history_file = None
                self._ui.show(warning(f"What you type is not saved for the arrow keys: {problem}"))
