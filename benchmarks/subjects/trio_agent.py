"""trio-agent, on its default settings and the file store."""

import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import attrs
import trio

from trio_agent import (
    FileStore,
    Record,
    Responses,
    Session,
    Tool,
    Turn,
    Workspace,
    open_session,
    tool,
)

from .common_tools import blocking, ordinary, shout
from .protocol import API_KEY, MODEL, Heard


async def shielded(folder: str) -> str:
    """Work for a while, behind a shield."""
    with trio.CancelScope(shield=True):
        await ordinary(folder)
    return "done"


TOOLS: dict[str, list[Tool]] = {
    "shout": [tool(shout)],
    "ordinary": [tool(ordinary)],
    "ignoring": [tool(ordinary, name="ignoring", graceful=True)],
    "shielded": [tool(shielded)],
    "blocking": [tool(blocking)],
    "exec_command": [],
}


class TrioAgent:
    def __init__(self, base_url: str, folder: Path) -> None:
        self._model = Responses(MODEL, base_url=base_url, api_key=API_KEY)
        self._store = FileStore(folder / "threads")
        self._workspace = Workspace(folder, sandbox_mode="danger-full-access")

    @asynccontextmanager
    async def open_conversation(
        self, tool: str, snapshot: list[Record] | None
    ) -> AsyncIterator[SessionConversation]:
        async with open_session(
            self._model,
            tools=TOOLS[tool],
            store=self._store,
            resume=await store_thread(self._store, snapshot) if snapshot else None,
            workspace=self._workspace if tool == "exec_command" else None,
        ) as session:
            yield SessionConversation(session)


async def store_thread(store: FileStore, records: list[Record]) -> str:
    thread_id = str(uuid.uuid4())
    async with aclosing(await store.create(thread_id)) as log:
        await log.append(records)
        await log.sync()
    return thread_id


class SessionConversation:
    _turn: Turn

    def __init__(self, session: Session) -> None:
        self._session = session

    async def run_turn(self, prompt: str, heard: Heard) -> None:
        self._turn = await self._session.start_turn(prompt)
        async for event in self._turn:
            if event.type == "text_delta":
                heard.deltas.append(event.text)
            elif event.type == "warning":
                heard.warnings.append(event.message)
            elif event.type == "turn_complete" and event.error is not None:
                raise event.error

    def interrupt(self) -> None:
        self._turn.interrupt_nowait()

    async def snapshot(self, copies: int) -> list[Record]:
        items = self._session.history * copies
        return [attrs.evolve(item, id=f"item_{number}") for number, item in enumerate(items)]
