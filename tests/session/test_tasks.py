"""Tasks of a user's own."""

import pytest
import trio
from helpers import open_in_memory, outline, until, waiting

from trio_agent import ActiveTurnNotSteerable, AgentMessage, Notice, TaskCrashed
from trio_agent.testing import ScriptedModel, says, stalls


class Task:
    kind = "audit"
    span_name = "audit task"

    def __init__(self, run):
        self.run = run

    def abort(self, transcript):
        transcript.add(Notice(kind="audit_stopped", text="The audit was stopped."))


async def test_a_task_replaces_the_active_turn_and_starts_after_its_ending():
    async def run(context):
        context.transcript.add(AgentMessage(id="report", text="All good."))
        await trio.lowlevel.checkpoint()

    async with open_in_memory(ScriptedModel(says("Half", stalls()))) as session:
        events = session.subscribe()
        old = await session.start_turn("Go")
        await until(old, "text_delta")
        new = await session.start_task(Task(run))

        assert (await new.result()).text == "All good."
        assert (await old.result()).ending.reason == "replaced"

    marks = [(each.type, each.turn_id) for each in waiting(events) if each.type.startswith("turn_")]
    assert marks[1:3] == [("turn_aborted", old.id), ("turn_started", new.id)]


async def test_a_task_of_another_kind_cannot_be_steered_and_gets_its_abort():
    async with open_in_memory(ScriptedModel()) as session:
        turn = await session.start_task(Task(lambda context: context.token.wait()))
        assert (await until(turn, "turn_started")).kind == "audit"
        with pytest.raises(ActiveTurnNotSteerable):
            await turn.steer("Also this")
        await turn.interrupt()

    assert outline(session.history) == ["audit_stopped", "turn_aborted"]


async def test_a_task_that_crashes_fails_its_turn_and_not_the_session():
    async def run(context):
        await trio.lowlevel.checkpoint()
        raise KeyError("gone")

    async with open_in_memory(ScriptedModel("Fine.")) as session:
        result = await (await session.start_task(Task(run))).result()

        assert result.status == "failed"
        with pytest.raises(TaskCrashed, match="audit task failed with KeyError"):
            _ = result.text
        assert isinstance(result.error.__cause__, KeyError)
        assert (await session.run("Hi")).text == "Fine."


async def test_a_tasks_children_end_with_it():
    ended = []

    async def child():
        try:
            await trio.sleep_forever()
        finally:
            ended.append("child")

    async def run(context):
        context.nursery.start_soon(child)
        await trio.lowlevel.checkpoint()

    async with open_in_memory(ScriptedModel()) as session:
        result = await (await session.start_task(Task(run))).result()

        assert (result.status, ended) == ("completed", ["child"])
