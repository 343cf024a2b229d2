"""Opening a session, and taking it down in the right order."""

import logging
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

import attrs
import trio

from nurseries import Broadcast, TaskSlot, open_lone_nursery, open_sheltered_nursery

from ..history import History, closing_records
from ..mcp import McpServer
from ..models import Model
from ..protocol.errors import StoreError
from ..protocol.events import Event, ShutdownComplete, WarningCode, WarningEvent, merge_deltas
from ..protocol.items import Item
from ..protocol.requests import Answerer, Approver
from ..protocol.settings import Constraints, Limits, Settings
from ..store import FileStore, MemoryStore, Store, StoreWriter, ThreadLog
from ..tools import Tool, Workspace
from ..turn import Responders
from .director import Director
from .guardian import REVIEW_STEPS, REVIEW_TOOLS, Guardian
from .reactor import Reactor
from .services import Services
from .session import Session
from .toolbox import open_toolbox

logger = logging.getLogger("trio_agent")


@asynccontextmanager
async def open_session(
    model: Model,
    *,
    tools: Iterable[Tool] = (),
    instructions: str | None = None,
    store: Store | None = None,
    resume: str | None = None,
    workspace: Workspace | None = None,
    mcp_servers: Iterable[McpServer] = (),
    approver: Approver | None = None,
    answerer: Answerer | None = None,
    settings: Settings | None = None,
    constraints: Constraints | None = None,
    limits: Limits | None = None,
) -> AsyncIterator[Session]:
    """Open a new thread, or the stored one whose id is `resume`.

    `store` defaults to `FileStore()`. With a `workspace`, the model gets the coding tools.
    `approver` decides what needs approval, and without one that is denied. `answerer` takes
    questions, elicitations and the calls of a `ClientTool`.

    Leaving the block, by its end, an error or a cancellation, aborts the active turn as an
    interrupt would. It then waits for the store, and for any straggler. The block's exception
    comes out as itself. If there is none and records could not be stored, this raises
    `StoreError`.
    """
    initial = Settings(
        model=model.name,
        instructions=instructions,
        sandbox_mode=workspace.sandbox_mode if workspace else None,
        approval_policy="on-request",
        approvals_reviewer="user",
    ).updated(settings or Settings())
    constraints = constraints or Constraints()
    constraints.check(initial)
    host = _Host(
        model=model,
        tools=list(tools),
        store=FileStore() if store is None else store,
        resume=resume,
        workspace=workspace,
        mcp_servers=list(mcp_servers),
        approver=approver,
        answerer=answerer,
        settings=initial,
        constraints=constraints,
        limits=limits or Limits(),
    )
    async with open_sheltered_nursery() as nursery:
        try:
            session = await nursery.start(host.serve, nursery, name="session")
            assert isinstance(session, Session)
            yield session
        finally:
            host.close()
    if host.unstored is not None:
        raise StoreError(host.unstored)


async def load_history(store: Store, thread_id: str) -> tuple[Item, ...]:
    """A stored thread's items, as `Session.history` gives them. The thread may be open."""
    history = History(output_chars=Limits().tool_output_chars)
    await store.replay(thread_id, history.apply)
    return history.items


@attrs.define(kw_only=True)
class _Host:
    """The task that owns a session's resources. Once started, only `close` ends it."""

    model: Model
    tools: list[Tool]
    store: Store
    resume: str | None
    workspace: Workspace | None
    mcp_servers: list[McpServer]
    approver: Approver | None
    answerer: Answerer | None
    settings: Settings
    constraints: Constraints
    limits: Limits
    unstored: str | None = attrs.field(default=None, init=False)
    _reactor: Reactor | None = attrs.field(default=None, init=False)
    _bus: Broadcast[Event] = attrs.field(init=False)

    def close(self) -> None:
        if self._reactor is not None:
            self._reactor.shut_down()

    @trio.lowlevel.enable_ki_protection
    async def serve(self, nursery: trio.Nursery, task_status: trio.TaskStatus[Session]) -> None:
        bus = self._bus = Broadcast(limit=self.limits.unread_events, merge=merge_deltas)
        try:
            async with AsyncExitStack() as stack:
                connection = await stack.enter_async_context(self.model.connect())
                toolbox = await stack.enter_async_context(
                    open_toolbox(
                        self.workspace, self.mcp_servers, self.constraints, bus.publish, self._warn
                    )
                )
                toolbox.set_tools(self.tools)
                thread_id, log, history = await self._open_thread(stack)
                services = Services(
                    thread_id=thread_id,
                    limits=self.limits,
                    history=history,
                    writer=StoreWriter(log, partial(self._warn, code="store_failing")),
                    bus=bus,
                    slot=TaskSlot(nursery, grace=self.limits.grace),
                    connection=connection,
                    retry=self.model.retry,
                    toolbox=toolbox,
                    responders=Responders(
                        approver=self.approver,
                        answerer=self.answerer,
                        guardian=Guardian(self._open_reviewer, history).review,
                    ),
                )
                director = Director(services, self.settings, self.constraints)
                reactor = self._reactor = Reactor(director, bus.publish)
                session = Session(services, director, reactor)
                async with open_lone_nursery() as helpers:
                    helpers.start_soon(reactor.run_forever, name="reactor")
                    helpers.start_soon(services.writer.write_forever, name="store writer")
                    helpers.start_soon(services.writer.sync_forever, name="store sync")
                    for record in closing_records(history):
                        services.record(record)
                    task_status.started(session)
                    await director.closing.wait()
                    await self._wind_down(services)
                    helpers.cancel_scope.cancel()
            bus.publish(ShutdownComplete(submission_id=director.closed_by))
        finally:
            bus.close()

    async def _open_thread(self, stack: AsyncExitStack) -> tuple[str, ThreadLog, History]:
        history = History(output_chars=self.limits.tool_output_chars)
        if (thread_id := self.resume) is None:
            thread_id = str(uuid.uuid4())
            log = await self.store.create(thread_id)
        else:
            log = await self.store.resume(thread_id, history.apply)
        stack.push_async_callback(log.aclose)
        return thread_id, log, history

    def _open_reviewer(self, settings: Settings) -> AbstractAsyncContextManager[Session]:
        return open_session(
            self.model,
            store=MemoryStore(),
            workspace=self.workspace
            and attrs.evolve(self.workspace, tools=REVIEW_TOOLS, turn_diff=False),
            settings=settings,
            # Its abort must fit inside that of the turn that waits for it.
            limits=Limits(grace=self.limits.grace / 2, steps=REVIEW_STEPS),
        )

    async def _wind_down(self, services: Services) -> None:
        await services.slot.wait_idle()
        with trio.move_on_after(self.limits.store_wait):
            await services.writer.settle()
        if problem := services.writer.problem:
            self.unstored = f"The end of thread {services.thread_id} is not stored: {problem}."
            self._warn(self.unstored, "store_failing")

    def _warn(self, message: str, code: WarningCode = "other") -> None:
        logger.warning("%s", message)
        self._bus.publish(WarningEvent(message=message, code=code))
