"""trio-agent, on its default settings and the file store."""

import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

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

from .common_tools import blocking, echo, ordinary
from .protocol import API_KEY, MODEL, Heard, ToolName


async def shielded(folder: str) -> str:
    """Work for a while, behind a shield."""
    with trio.CancelScope(shield=True):
        await ordinary(folder)
    return "done"


_TOOLS: dict[ToolName, list[Tool]] = {
    "echo": [tool(echo)],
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
        self, tool: ToolName, snapshot: list[Record] | None
    ) -> AsyncIterator["_Conversation"]:
        async with open_session(
            self._model,
            tools=_TOOLS[tool],
            store=self._store,
            resume=await self._store_copy(snapshot) if snapshot else None,
            workspace=self._workspace if tool == "exec_command" else None,
        ) as session:
            yield _Conversation(session, self._store)

    async def _store_copy(self, records: list[Record]) -> str:
        thread_id = str(uuid.uuid4())
        async with aclosing(await self._store.create(thread_id)) as log:
            await log.append(records)
            await log.sync()
        return thread_id


class _Conversation:
    _turn: Turn

    def __init__(self, session: Session, store: FileStore) -> None:
        self._session = session
        self._store = store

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

    async def snapshot(self) -> list[Record]:
        return await self._store.read(self._session.id)
