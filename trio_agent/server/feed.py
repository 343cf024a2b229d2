"""Passes a session's events, and those of its sub-agents, on to a thread's clients."""

import time
from collections.abc import Callable

from .. import AgentEvent, AgentInfo, AgentStatusChanged, Event, RequestOpened, RequestResolved
from .audience import Audience
from .wire.events import Translator


class Feed:
    def __init__(
        self, thread_id: str, audience: Audience, window_of: Callable[[str], int | None]
    ) -> None:
        self._audience = audience
        self._window_of = window_of
        self._agents: dict[str, AgentInfo] = {}
        self.own = Translator(thread_id, window_of, self._agents)
        self.children: dict[str, Translator] = {}
        """By thread id."""

    def show(self, event: Event) -> None:
        translator, now_ms = self.own, time.time_ns() // 1_000_000
        if isinstance(event, AgentEvent):
            translator, event = self._child(event), event.event
        if isinstance(event, RequestResolved):
            self._audience.resolved(event)
        self._audience.tell(translator.translate(event, now_ms))
        if isinstance(event, RequestOpened):
            self._audience.opened(translator, event, now_ms)
        elif isinstance(event, AgentStatusChanged):
            path, thread_id = event.agent, event.thread_id
            self._agents[path] = AgentInfo(path=path, thread_id=thread_id, status=event.status)
            if event.status == "closed":
                self.children.pop(thread_id, None)

    def _child(self, event: AgentEvent) -> Translator:
        if (child := self.children.get(event.thread_id)) is None:
            child = Translator(event.thread_id, self._window_of, self._agents, event.agent)
            self.children[event.thread_id] = child
        return child
