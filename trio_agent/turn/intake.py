"""Takes a turn's input in: its context, its hooks, and the skills that it names."""

from typing import Protocol

import attrs

from nurseries import StopToken

from ..context import CONTEXT_KINDS, Snapshot, withdrawn
from ..history import SESSION_CONTEXT, History
from ..protocol.errors import BadRequest
from ..protocol.items import Notice
from .hooks import TurnHooks
from .inbox import Inbox
from .step import TurnContext
from .transcript import Transcript


class Surroundings(Protocol):
    """What a turn needs from its session in order to take input in."""

    session_start: str | None
    """The source for the SessionStart hooks, until they have run."""

    async def read_context(self, turn: TurnContext) -> Snapshot | None: ...

    async def prepare_for(self, text: str, connectors: frozenset[str]) -> None:
        """Wait for the tools that this input needs."""


@attrs.define
class Intake:
    """Whatever a stop or a failure leaves in the inbox is recorded as the turn ends."""

    _turn: TurnContext
    _inbox: Inbox
    _history: History
    _transcript: Transcript
    _token: StopToken
    _hooks: TurnHooks
    _surroundings: Surroundings
    _snapshot: Snapshot | None = attrs.field(default=None, init=False)
    texts: list[str] = attrs.field(factory=list, init=False)
    """The input that was accepted."""

    async def admit_first(self) -> bool:
        """Return whether there is something to answer. Early steers wait, like any others."""
        with self._token.move_on_at_stop():
            self._snapshot = await self._surroundings.read_context(self._turn)
        if self._snapshot is not None:
            self._record_what_changed(self._snapshot)
        if source := self._surroundings.session_start:
            outcome = await self._hooks.run("SessionStart", source, source=source)
            if not self._token.requested:
                self._surroundings.session_start = None
                if text := "\n\n".join(outcome.context):
                    self._transcript.add(Notice(kind=SESSION_CONTEXT, text=text))
        return not self._token.requested and await self._admit_one()

    async def admit(self) -> bool:
        accepted = False
        while self._inbox.pending and not self._token.requested:
            accepted |= await self._admit_one()
        return accepted

    async def _admit_one(self) -> bool:
        if not self._inbox.has_input:
            return self._inbox.admit_mail()
        text, transcript = self._inbox.first_text, self._transcript
        outcome = await self._hooks.run("UserPromptSubmit", prompt=text)
        withheld = outcome.blocked or outcome.stop
        if not (withheld or self._token.requested):
            self._inbox.admit_mail()  # first, so that the user has the last word
        problem = self._inbox.admit_first(withheld=withheld)
        if withheld:
            if not self._token.requested:
                transcript.warn(" ".join(("A hook blocked this input.", *outcome.reasons)))
            return False
        if problem is not None:
            raise BadRequest(problem)
        self.texts.append(text)
        connectors: frozenset[str] = frozenset()
        if self._snapshot is not None:
            mentions = self._snapshot.mentions(text)
            for warning in mentions.warnings:
                transcript.warn(warning)
            for notice in mentions.notices:
                transcript.add(notice)
            text = " ".join((text, *(f"${server}" for server in mentions.servers)))
            connectors = frozenset(mentions.connectors)
        self._hooks.add_context(outcome)
        with self._token.move_on_at_stop():
            await self._surroundings.prepare_for(text, connectors)
        return True

    def _record_what_changed(self, snapshot: Snapshot) -> None:
        """Only that, and at the end, so that the server's cache of the prompt stays valid."""
        for warning in snapshot.warnings:
            self._transcript.warn(warning)
        now, told = {each.kind: each for each in snapshot.notices}, self._history.latest_notices
        for kind in CONTEXT_KINDS:
            notice = now.get(kind) or (withdrawn(kind) if kind in told else None)
            if notice is not None and notice != told.get(kind):
                self._transcript.add(notice)
