"""A thread that is loaded: its session, which may be opened anew, and who follows it."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import trio

from nurseries import Subscription

from .. import (
    Event,
    McpServerChanged,
    MemoryStore,
    Record,
    Session,
    SessionClosed,
    Settings,
    SettingsChanged,
    Shutdown,
    Store,
    ThreadInfo,
    Tool,
    open_session,
)
from ..protocol.errors import explain
from ..protocol.facts import facts_of
from .audience import Audience
from .feed import Feed
from .rpc import Json
from .setup import Choices, ThreadSetup
from .wire.settings import settings_update
from .wire.threads import thread_of

logger = logging.getLogger("trio_agent")


@attrs.frozen
class Outfit:
    """All that a session is opened with."""

    choices: Choices
    setup: ThreadSetup
    models: Mapping[str, Any]
    settings: Settings


class LoadedThread:
    session: Session
    outfit: Outfit
    feed: Feed

    def __init__(
        self,
        store: Store,
        audience: Audience,
        info: ThreadInfo | None,
        tools: Sequence[Tool],
        on_closed: Callable[[LoadedThread], None],
    ) -> None:
        """With no `info`, the thread is a new one."""
        self.store = store
        self.audience = audience
        self.info = info or ThreadInfo("", time.time(), time.time(), "", None)
        self.forked_from: str | None = None
        self.outdated = False
        """Its MCP servers in the config have changed."""
        self.last_interrupt = 0
        """The arrival of the latest request that stopped a turn."""
        self.last_event_at = trio.current_time()
        self.on_replay: Callable[[Record], None] | None = None
        """Set for one opening, since it holds the whole thread."""
        self._tools = tools
        self._on_closed = on_closed
        self._closed = trio.Event()
        self._closing = False
        self._reopening = False

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def ephemeral(self) -> bool:
        return isinstance(self.store, EphemeralStore)

    @property
    def cwd(self) -> str:
        return str(self.outfit.setup.workspace.path)

    @property
    def is_open(self) -> bool:
        return not (self._closing or self._closed.is_set())

    @property
    def is_busy(self) -> bool:
        """Whether closing its session would end something."""
        session = self.session
        agents_at_work = any(each.status in ("starting", "running") for each in session.agents)
        in_use = session.active_turn or session.terminals or self.feed.own.is_talking
        return bool(in_use or agents_at_work)

    def as_json(self) -> Json:
        return thread_of(self.info, self.cwd, self.outfit.setup.provider) | {
            "cwd": self.cwd,
            "ephemeral": self.ephemeral,
            "forkedFromId": self.forked_from,
            "status": self.feed.own.status,
        }

    def window_of(self, model: str) -> int | None:
        return facts_of(model, self.outfit.setup.options.get("model_facts", {})).context_window

    def note_input(self, text: str) -> None:
        preview = self.info.preview or text
        self.info = attrs.evolve(self.info, preview=preview, updated_at=time.time())

    def greet(self) -> None:
        """Tell of the MCP servers, which began to start before anyone could follow the thread."""
        for server in self.session.mcp_servers:
            self.feed.show(
                McpServerChanged(name=server.name, state=server.state, error=server.error)
            )

    async def open(self, nursery: trio.Nursery, outfit: Outfit) -> None:
        await nursery.start(self.host, outfit, name="thread")

    async def reopen(self, nursery: trio.Nursery, outfit: Outfit) -> None:
        """If the new outfit cannot be used, the old one is put back."""
        before = attrs.evolve(self.outfit, settings=self.session.settings)
        self._reopening = True
        try:
            await self.close()
            try:
                await self.open(nursery, outfit)
            except Exception:
                await self.open(nursery, before)  # noqa: ASYNC120 - then the server is closing
                raise
        finally:
            self._reopening = False
            if self._closed.is_set():
                self._on_closed(self)
        self.outdated = False
        self._show_settings(self.session.settings)

    def close_nowait(self) -> None:
        self._closing = True
        with suppress(SessionClosed):
            self.session.submit_now(Shutdown())

    async def close(self) -> None:
        self.close_nowait()
        await self._closed.wait()

    async def host(self, outfit: Outfit, task_status: trio.TaskStatus[None]) -> None:
        """What goes wrong after the start ends this thread, and no other."""
        options: dict[str, Any] = dict(outfit.setup.options) | {
            "store": self.store,
            "resume": self.id or None,
            "settings": outfit.settings,
            "tools": [*outfit.setup.options.get("tools", ()), *self._tools],
            "approver": self.audience.ask,
            "answerer": self.audience.ask,
        }
        started = False
        try:
            async with open_session(
                **outfit.models, **options, on_replay=self._replayed
            ) as session:
                self.session, self.outfit, self._closed = session, outfit, trio.Event()
                self.info = attrs.evolve(self.info, id=session.id)
                self.feed = Feed(session.id, self.audience, self.window_of)
                with session.subscribe() as events:
                    started, self._closing = True, False
                    task_status.started()
                    await self._pass_on(events)
        except Exception as error:
            if not started:
                raise
            logger.exception("Thread %s has closed with an error.", self.id)
            message = f"The thread has closed with an error: {explain(error)}"
            self.audience.tell([("warning", {"threadId": self.id, "message": message})])
        finally:
            self._closed.set()
            if started and not self._reopening:
                self._on_closed(self)

    def _replayed(self, record: Record) -> None:
        if self.on_replay is not None:
            self.on_replay(record)

    async def _pass_on(self, events: Subscription[Event]) -> None:
        """Whatever is waiting is taken in one step, since a pass for each event costs more."""
        async for event in events:
            self.last_event_at = trio.current_time()
            with suppress(trio.WouldBlock, trio.EndOfChannel):
                while True:
                    if isinstance(event, SettingsChanged):
                        self._show_settings(event.settings)
                    self.feed.show(event)
                    event = events.receive_nowait()

    def _show_settings(self, settings: Settings) -> None:
        setup = self.outfit.setup
        shown = settings_update(settings, setup.workspace, setup.provider)
        self.audience.tell(
            [("thread/settings/updated", {"threadId": self.id, "threadSettings": shown})]
        )


class EphemeralStore(MemoryStore):
    """Holds one thread and its sub-agents, for as long as that thread is loaded."""
