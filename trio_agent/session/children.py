"""Child sessions, which can only read: the Guardian's, and a review's."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

import attrs

from nurseries import Subscription, open_sheltered_nursery

from ..protocol.errors import InvalidOutput
from ..protocol.events import Event
from ..protocol.settings import Limits, Settings
from ..store import MemoryStore
from .toolbox import Equipment

if TYPE_CHECKING:
    from .session import Session

READING_TOOLS = ("exec_command", "write_stdin", "view_image")
_READ_ONLY = Settings(sandbox_mode="read-only", approval_policy="never")


@asynccontextmanager
async def watched(
    opening: AbstractAsyncContextManager[Session], show: Callable[[Event], None]
) -> AsyncIterator[Session]:
    """Cancelling the block aborts the turn, and `show` still gets that turn's ending."""

    async def show_all(events: Subscription[Event]) -> None:
        async for event in events:
            show(event)

    async with open_sheltered_nursery() as nursery, opening as session:
        nursery.start_soon(show_all, session.subscribe())
        yield session


@attrs.frozen
class Children:
    _open_session: Callable[..., AbstractAsyncContextManager[Session]]
    _parent: Equipment
    _limits: Limits

    def open(
        self, settings: Settings, *, steps: int | None = None, project_context: bool = True
    ) -> AbstractAsyncContextManager[Session]:
        workspace, context = (
            self._parent.workspace,
            self._parent.context if project_context else None,
        )
        # Its abort must fit inside that of the turn that waits for it.
        limits = attrs.evolve(
            self._limits, grace=self._limits.grace / 2, steps=steps or self._limits.steps
        )
        return self._open_session(
            store=MemoryStore(),
            workspace=workspace and attrs.evolve(workspace, tools=READING_TOOLS, turn_diff=False),
            context=context and attrs.evolve(context, plugins=()),
            hooks=[hook for hook in self._parent.hooks if hook.event == "PreToolUse"],
            settings=settings.updated(_READ_ONLY),
            limits=limits,
            spawner=self._parent.spawner,
        )

    async def ask(self, settings: Settings, prompt: str, show: Callable[[Event], None]) -> str:
        async with watched(self.open(settings), show) as child:
            result = await child.run(prompt)
        if not result.text.strip() or result.status != "completed":
            raise InvalidOutput("The reviewer ended without an answer.")
        return result.text
