"""The task that owns a session's resources, and takes them down in the right order."""

import logging
import uuid
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial

import attrs
import trio

from nurseries import Broadcast, TaskSlot, open_lone_nursery

from ..history import History, closing_records
from ..models import Model
from ..protocol.events import Event, ShutdownComplete, WarningCode, WarningEvent, merge_deltas
from ..protocol.facts import ModelFacts, facts_of
from ..protocol.requests import Answerer, Approver
from ..protocol.settings import Constraints, Limits, Settings
from ..store import Store, StoreWriter, ThreadLog
from ..turn import Extension, Responders
from .children import Children
from .director import Director
from .guardian import Guardian
from .reactor import Reactor
from .services import Services
from .session import Session
from .threads import resume_thread
from .toolbox import Equipment, open_toolbox

logger = logging.getLogger("trio_agent")

LATE_DIFF_SECONDS = 1


@attrs.define(kw_only=True)
class Host:
    """Once started, only `close` ends it."""

    model: Model
    equipment: Equipment
    children: Children
    store: Store
    resume: str | None
    extensions: tuple[Extension, ...]
    approver: Approver | None
    answerer: Answerer | None
    settings: Settings
    constraints: Constraints
    limits: Limits
    model_facts: Mapping[str, ModelFacts]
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
                services = await self._open_services(stack, nursery)
                director = Director(services, self.settings, self.constraints)
                reactor = self._reactor = Reactor(director, bus.publish)
                services.submit = reactor.submit_nowait
                async with open_lone_nursery() as helpers:
                    helpers.start_soon(reactor.run_forever, name="reactor")
                    helpers.start_soon(services.writer.write_forever, name="store writer")
                    helpers.start_soon(services.writer.sync_forever, name="store sync")
                    for record in closing_records(services.history):
                        services.record(record)
                    task_status.started(Session(services, director, reactor))
                    await director.closing.wait()
                    await self._wind_down(services)
                    helpers.cancel_scope.cancel()
            bus.publish(ShutdownComplete(submission_id=director.closed_by))
        finally:
            bus.close()

    async def _open_services(self, stack: AsyncExitStack, nursery: trio.Nursery) -> Services:
        connection = await stack.enter_async_context(self.model.connect())
        opening = open_toolbox(self.equipment, self.constraints, self._bus.publish, self._warn)
        toolbox = await stack.enter_async_context(opening)
        toolbox.session_start = "startup" if self.resume is None else "resume"
        thread_id, log, history = await self._open_thread()
        stack.push_async_callback(log.aclose)
        guardian = Guardian(self.children, history)
        return Services(
            thread_id=thread_id,
            limits=self.limits,
            history=history,
            store=self.store,
            writer=StoreWriter(log, partial(self._warn, code="store_failing")),
            bus=self._bus,
            slot=TaskSlot(nursery, grace=self.limits.grace),
            connection=connection,
            retry=self.model.retry,
            compaction=getattr(self.model, "compaction", "local"),
            facts_of=partial(facts_of, given=self.model_facts),
            toolbox=toolbox,
            children=self.children,
            extensions=self.extensions,
            responders=Responders(
                approver=self.approver, answerer=self.answerer, guardian=guardian.review
            ),
        )

    async def _open_thread(self) -> tuple[str, ThreadLog, History]:
        chars = self.limits.tool_output_chars
        if self.resume is not None:
            return self.resume, *await resume_thread(self.store, self.resume, chars)
        thread_id = str(uuid.uuid4())
        return thread_id, await self.store.create(thread_id), History(output_chars=chars)

    async def _wind_down(self, services: Services) -> None:
        await services.slot.wait_idle()
        if (bench := services.toolbox.bench) is not None:
            with trio.move_on_after(LATE_DIFF_SECONDS):
                await bench.changes.settled()
        with trio.move_on_after(self.limits.store_wait):
            await services.writer.settle()
        if problem := services.writer.problem:
            self.unstored = f"The end of thread {services.thread_id} is not stored: {problem}."
            self._warn(self.unstored, "store_failing")

    def _warn(self, message: str, code: WarningCode = "other") -> None:
        logger.warning("%s", message)
        self._bus.publish(WarningEvent(message=message, code=code))
