"""Stand-ins that pass every call on, and note it in the evidence."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, cast

import attrs
import trio

from nurseries import open_lone_nursery

from .. import (
    Event,
    InterAgentCommunication,
    Interrupt,
    Model,
    Op,
    Session,
    SessionTask,
    Shutdown,
    TaskContext,
    Tool,
    ToolContext,
    ToolResult,
    Turn,
    TurnResult,
    UserInput,
)
from ..models import Connection, Prompt
from ..models.base import OnEvent
from ..models.responses_request import item_to_wire
from ..protocol.agents import ROOT
from .evidence import Evidence
from .strict import request_problems


class _Spy:
    def __init__(self, real: Any, seen: Evidence) -> None:
        self._real = real
        self._seen = seen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    @contextmanager
    def _at_work(self, turn_id: str, name: str) -> Iterator[None]:
        key = object()
        self._seen.at_work[key] = turn_id, name
        try:
            yield
        finally:
            self._seen.catch_up()
            del self._seen.at_work[key]


class _ConnectionSpy(_Spy):
    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        self._seen.prompt_problems += request_problems(
            {"input": [*map(item_to_wire, prompt.items)]}
        )
        with self._at_work(prompt.turn_id, "response stream"):
            await self._real.stream(prompt, on_event)


class _ModelSpy(_Spy):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with self._real.connect() as connection:
            yield _ConnectionSpy(connection, self._seen)


class _ToolSpy(_Spy):
    async def call(self, arguments: str, context: ToolContext) -> object:
        with self._at_work(context.turn_id, f"tool {self.spec.name}"):
            result = await self._real.call(arguments, context)
        gave_up = isinstance(result, ToolResult) and result.status == "interrupted"
        seen = self._seen.about(context.turn_id)
        if not (gave_up or seen.is_closed(context.turn_id, context.call_id)):
            seen.returned_calls.add(context.call_id)
        return result


class _TaskSpy(_Spy):
    async def run(self, context: TaskContext) -> None:
        with self._at_work(context.turn.turn_id, self.span_name):
            await self._real.run(context)


class _TurnSpy(_Spy):
    def __aiter__(self) -> AsyncIterator[Event]:
        return aiter(cast(Turn, self._real))

    async def steer(self, text: str, **options: Any) -> None:
        await self._real.steer(text, **options)
        self._seen.accepted_texts[text] += 1

    async def interrupt(self) -> None:
        self._seen.stops.append(self._seen.stop_now([self.id]))
        await self._real.interrupt()

    def interrupt_nowait(self) -> None:
        self._seen.stops.append(self._seen.stop_now([self.id]))
        self._real.interrupt_nowait()


class _SessionSpy(_Spy):
    async def run(self, text: str, **options: Any) -> TurnResult:
        self._seen.catch_up()
        earlier = {*self._seen.turns, *self._seen.submitted_inputs}

        def its_turn() -> list[str]:
            self._seen.catch_up()
            return [turn_id for turn_id in self._seen.turns if turn_id not in earlier][:1]

        async with open_lone_nursery() as nursery:
            nursery.start_soon(self._note_cancellation, its_turn)
            result: TurnResult = await self._real.run(text, **options)
            nursery.cancel_scope.cancel()
        return result

    async def start_turn(self, text: str, **options: Any) -> Turn:
        return self._spy_on(await self._real.start_turn(text, **options))

    async def start_task(self, task: SessionTask) -> Turn:
        stop = self._seen.stop_now()
        turn = await self._real.start_task(_TaskSpy(task, self._seen))
        self._seen.stops.append(stop)
        return self._spy_on(turn)

    async def submit(self, op: Op, **options: Any) -> str:
        stop = self._seen.stop_now(
            [op.turn_id] if isinstance(op, Interrupt) and op.turn_id else None
        )
        submission_id: str = await self._real.submit(op, **options)
        if isinstance(op, UserInput):
            self._seen.submitted_inputs.append(submission_id)
        elif isinstance(op, Interrupt | Shutdown):
            self._seen.stops.append(attrs.evolve(stop, submission_id=submission_id))
        elif isinstance(op, InterAgentCommunication) and op.recipient == ROOT:
            self._seen.submitted_mail.append(submission_id)
        return submission_id

    async def interrupt_tree(self, agent: str = ROOT) -> None:
        if agent == ROOT:
            self._seen.stop_everyone()
        await self._real.interrupt_tree(agent)

    def set_tools(self, tools: Iterable[Tool]) -> None:
        self._real.set_tools(spy_on_tools(tools, self._seen))

    def _spy_on(self, turn: Turn) -> Turn:
        self._seen.turns.setdefault(turn.id, [])
        return cast(Turn, _TurnSpy(turn, self._seen))

    async def _note_cancellation(self, its_turn: Callable[[], list[str]]) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self._seen.stops.append(self._seen.stop_now(its_turn()))


def spy_on_model(model: Model, seen: Evidence) -> Model:
    return cast(Model, _ModelSpy(model, seen))


def spy_on_tools(tools: Iterable[Tool], seen: Evidence) -> list[Tool]:
    return [cast(Tool, _ToolSpy(tool, seen)) for tool in tools]


def spy_on_session(session: Session, seen: Evidence) -> Session:
    return cast(Session, _SessionSpy(session, seen))
