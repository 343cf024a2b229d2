"""The task that owns a session's resources, and takes them down in the right order."""

import logging
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial

import attrs
import trio

from nurseries import Broadcast, TaskSlot, open_lone_nursery

from ..history import History, closing_records
from ..models import Model, Prompt, settle_provider
from ..models.realtime import Realtime
from ..protocol.events import Event, ShutdownComplete, WarningCode, WarningEvent, merge_deltas
from ..protocol.facts import ModelFacts, facts_of
from ..protocol.records import Record
from ..protocol.requests import Answerer, Approver
from ..protocol.settings import Constraints, Limits, Settings
from ..store import Store, StoreWriter, ThreadLog
from ..tools.agents import agent_tools
from ..turn import Extension, Responders
from .agents import Agent, Seat
from .children import Children
from .colleagues import Colleagues
from .conversation import Voice
from .director import Director
from .guardian import Guardian
from .reactor import Reactor
from .services import Services
from .session import Session
from .threads import resume_thread
from .toolbox import Equipment, open_toolbox

logger = logging.getLogger("trio_agent")

LATE_DIFF_SECONDS = 1
RECORDS_PER_SLICE = 250


class _Bus(Broadcast[Event]):
    """A sub-agent's, whose events go to the root's subscribers."""

    def __init__(self, pass_up: Callable[[Event], None]) -> None:
        super().__init__()
        self._pass_up = pass_up

    def publish(self, value: Event) -> None:
        self._pass_up(value)


async def _try_to(prewarm: Callable[[Prompt], Awaitable[None]], prompt: Prompt) -> None:
    try:
        await prewarm(prompt)
    except Exception:  # the first turn meets the same failure, and reports it
        logger.info("The prewarm failed", exc_info=True)


@attrs.define(kw_only=True)
class Host:
    """Once started, only `close` ends it."""

    model: Model
    realtime: Realtime | None
    equipment: Equipment
    children: Children
    store: Store
    resume: str | None
    on_replay: Callable[[Record], None] | None
    extensions: tuple[Extension, ...]
    approver: Approver | None
    answerer: Answerer | None
    settings: Settings
    constraints: Constraints
    limits: Limits
    model_facts: Mapping[str, ModelFacts]
    agent: Agent
    has_sub_agents: bool
    unstored: str | None = attrs.field(default=None, init=False)
    _reactor: Reactor | None = attrs.field(default=None, init=False)
    _bus: Broadcast[Event] = attrs.field(init=False)

    def close(self) -> None:
        if self._reactor is not None:
            self._reactor.shut_down()

    def for_the_child(self, child: Agent) -> Host:
        resume = child.thread_id if child.first_records is None else None
        extensions = tuple(each for each in self.extensions if getattr(each, "for_sub_agents", 0))
        return attrs.evolve(
            self, agent=child, resume=resume, settings=child.settings, extensions=extensions
        )

    @trio.lowlevel.enable_ki_protection
    async def serve(
        self,
        nursery: trio.Nursery,
        task_status: trio.TaskStatus[Session] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        bus = self._bus = (
            Broadcast(limit=self.limits.unread_events, merge=merge_deltas)
            if self.agent.parent is None
            else _Bus(self.agent.pass_up)
        )
        try:
            async with AsyncExitStack() as stack:
                services = await self._open_services(stack, nursery)
                self._stay_with_the_provider(services.history)
                voice = Voice(self.realtime, nursery, bus.publish)
                director = Director(services, self.settings, self.constraints, self.agent, voice)
                reactor = self._reactor = Reactor(director, bus.publish, services.tell_of)
                services.submit, services.turn_ended = reactor.submit_nowait, director.turn_ended
                async with open_lone_nursery() as helpers:
                    helpers.start_soon(reactor.run_forever, name="reactor")
                    helpers.start_soon(services.writer.write_forever, name="store writer")
                    helpers.start_soon(services.writer.keep_time_forever, name="store timer")
                    first = self.agent.first_records or closing_records(services.history)
                    for count, record in enumerate(first, 1):
                        services.record(record)
                        if count % RECORDS_PER_SLICE == 0:
                            await trio.lowlevel.checkpoint()
                    self.agent.sit_down(Seat(self, services, director, nursery))
                    if (
                        prewarm := getattr(services.connection, "prewarm", None)
                    ) and not director.active:
                        helpers.start_soon(
                            _try_to, prewarm, self._first_prompt(services), name="prewarm"
                        )
                    task_status.started(Session(services, director, reactor))
                    await director.closing.wait()
                    await self._wind_down(services)
                    helpers.cancel_scope.cancel()
            bus.publish(ShutdownComplete(submission_id=director.closed_by))
        finally:
            bus.close()

    async def _open_services(self, stack: AsyncExitStack, nursery: trio.Nursery) -> Services:
        connection = await stack.enter_async_context(self.model.connect())
        root = seat.services if (seat := self.agent.root.seat) else None
        toolbox = await stack.enter_async_context(
            open_toolbox(
                self.equipment,
                self.constraints,
                self._bus.publish,
                self._warn,
                agent_tools(Colleagues(self.agent)) if self.has_sub_agents else [],
                root.toolbox if root else None,
            )
        )
        toolbox.session_start = "startup" if self.resume is None else "resume"
        thread_id, log, history = await self._open_thread()
        stack.push_async_callback(log.aclose)
        guardian = Guardian(self.children, history, root.history if root else history)
        return Services(
            thread_id=thread_id,
            limits=self.limits,
            history=history,
            store=self.store,
            writer=StoreWriter(log, partial(self._warn, code="store_failing")),
            bus=self._bus,
            slot=TaskSlot(nursery, grace=self.limits.grace),
            connection=connection,
            model=self.model,
            facts_of=partial(facts_of, given=self.model_facts),
            toolbox=toolbox,
            children=self.children,
            extensions=self.extensions,
            responders=Responders(
                approver=self.approver,
                answerer=self.answerer,
                guardian=guardian.review,
                approved_for_session=root.responders.approved_for_session if root else set(),
            ),
        )

    async def _open_thread(self) -> tuple[str, ThreadLog, History]:
        chars = self.limits.tool_output_chars
        also, self.on_replay = self.on_replay, None  # so that no sub-agent inherits it
        if self.resume is not None:
            return self.resume, *await resume_thread(self.store, self.resume, chars, also)
        thread_id = self.agent.thread_id or str(uuid.uuid4())
        return thread_id, await self.store.create(thread_id), History(output_chars=chars)

    def _stay_with_the_provider(self, history: History) -> None:
        """A resumed thread goes to another server only if the caller names that one."""
        turn, known = history.latest_turn, getattr(self.model, "providers", {})
        if turn and turn.provider and known and self.settings.provider is None:
            last = Settings(provider=turn.provider, model=turn.model)
            self.settings = settle_provider(self.model, self.settings.updated(last))
            self.constraints.check(self.settings)

    def _first_prompt(self, services: Services) -> Prompt:
        facts = services.facts_of(self.settings.model)
        return Prompt(
            thread_id=services.thread_id,
            turn_id="",
            settings=facts.fitted(self.settings),
            items=services.history.for_prompt(images=facts.images),
            tools=services.toolbox.router(self.settings).specs,
        )

    async def _wind_down(self, services: Services) -> None:
        await services.slot.wait_idle()
        await self.agent.wait_for_children()  # whose last mail is still to be stored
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
