"""A thread's events as Codex's notifications."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ... import (
    ErrorEvent,
    Event,
    McpServerChanged,
    RealtimeClosed,
    RequestOpened,
    TerminalEnded,
    TextDelta,
    TurnStarted,
    WarningEvent,
)
from ...protocol.agents import ROOT, AgentInfo
from ...protocol.events import RealtimeEvent
from ..rpc import Json
from . import items
from .live import ShownTurn
from .notes import Note, Notes
from .realtime import realtime_notes
from .stored import StoredTurn


class Translator:
    """Its output depends only on the events and the times that it is given."""

    def __init__(
        self,
        thread_id: str,
        window_of: Callable[[str], int | None],
        agents: Mapping[str, AgentInfo],
        path: str = ROOT,
    ) -> None:
        self.thread_id = thread_id
        self.path = path
        self.is_talking = False
        self.review_subjects: dict[str, str] = {}
        self.terminals: dict[str, Json] = {}
        """The item that started each background terminal."""
        self._window_of = window_of
        self._agents = agents
        self._turn: ShownTurn | None = None
        self._watches: dict[object, list[StoredTurn]] = {}
        self._notes = Notes(thread_id)

    @property
    def status(self) -> Json:
        return self._notes.status

    @property
    def turn_id(self) -> str | None:
        return self._turn.id if self._turn else None

    @property
    def cwd(self) -> str:
        return self._turn.cwd if self._turn else "/"

    @contextmanager
    def watching(self) -> Iterator[list[StoredTurn]]:
        """The running turn and those that begin in the block, each kept up to date."""
        watched = self._watches[key := object()] = [self._turn] if self._turn else []
        try:
            yield watched
        finally:
            del self._watches[key]

    def translate(self, event: Event, now_ms: int) -> list[Note]:
        if isinstance(event, TextDelta):  # by far the most frequent
            ids = {"threadId": self.thread_id, "turnId": event.turn_id, "itemId": event.item_id}
            return [("item/agentMessage/delta", {**ids, "delta": event.text})]
        self._notes.now_ms = now_ms
        match event:
            case TurnStarted() if event.kind not in items.HIDDEN_TURNS:
                self._begin(event)
            case WarningEvent():
                self._notes.add("warning", message=event.message)
            case ErrorEvent(turn_id=None):
                self._notes.add("warning", message=event.error.message)
            case TerminalEnded():
                self.terminals.pop(str(event.terminal_id), None)
            case McpServerChanged():
                fields = {"name": event.name, "status": event.state, "error": event.error}
                self._notes.add("mcpServer/startupStatus/updated", **fields)
            case _ if isinstance(event, RealtimeEvent):
                self.is_talking = not isinstance(event, RealtimeClosed)
                for name, params in realtime_notes(event):
                    self._notes.add(f"thread/realtime/{name}", **params)
            case _ if self._turn is not None:
                self._turn.take(event)
                if self._turn.ending is not None:
                    self._turn = None
        return self._notes.take()

    def now_waiting(self, opened: RequestOpened) -> list[Note]:
        """The request has been put to the client."""
        if self._turn is not None:
            self._turn.wait_for(opened)
        return self._notes.take()

    def _begin(self, start: TurnStarted) -> None:
        turn = self._turn = ShownTurn(
            start,
            notes=self._notes,
            window=self._window_of(start.model),
            path=self.path,
            agents=self._agents,
            terminals=self.terminals,
        )
        for watched in self._watches.values():
            watched.append(turn)
        turn.begin(self.review_subjects.pop(turn.id, ""))
