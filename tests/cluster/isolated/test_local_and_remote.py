"""Each test runs on a local session and on a remote one."""

import pytest
import trio
from helpers import of_type, outline, until
from remote_tools import Forecast, check_promises, hang, obedient, pid, read_until, refund

from trio_agent import (
    AuthenticationFailed,
    Denied,
    InvalidInput,
    NoActiveTurn,
    SessionClosed,
    Settings,
    Shutdown,
    SubAgents,
    ThreadBusy,
    ThreadNotFound,
    ToolApproval,
    TurnActive,
    UserInput,
    Workspace,
    load_history,
    wait_for_op,
)
from trio_agent.testing import ScriptedModel, calls, fails, pauses, says, thinks


async def test_a_turn_streams_calls_and_ends(opener, store):
    model = obedient()
    model.replies += [thinks("Hm.") + calls("pid"), says("Hel", "lo.")]
    async with opener(model, tools=[pid]) as session:
        turn = await session.start_turn("Hi")
        result = await turn.result()
        events = [event async for event in turn]

        assert "".join(event.text for event in of_type(events, "text_delta")) == "Hello."
        assert (result.text, result.ending, result.usage) == ("Hello.", events[-1], session.usage)
        assert outline(session.history)[:3] == ["user: Hi", "reasoning: Hm.", "call: pid"]
        await check_promises(session, store, events)


async def test_an_interrupt_keeps_text_and_steers(opener, store):
    async with opener(obedient()) as session:
        turn = await session.start_turn("stall")
        events = await read_until(turn, "text_delta")
        await turn.steer("Also this")
        assert session.active_turn.id == turn.id
        with pytest.raises(TurnActive):
            await session.start_turn("Another")
        await turn.interrupt()

        assert outline(session.history)[1:] == ["partial: Half", "user: Also this", "turn_aborted"]
        assert (await turn.result()).status == "interrupted"
        assert session.active_turn is None
        await turn.interrupt()
        with pytest.raises(NoActiveTurn):
            await turn.steer("Too late")
        await check_promises(session, store, events + [event async for event in turn])


async def test_a_steer_is_answered_in_its_turn(opener):
    model = ScriptedModel(calls("refund"), "Steered.")
    async with opener(model, tools=[refund], approver=wait_for_op) as session:
        turn = await session.start_turn("Go")
        request = await until(turn, "request_opened")
        await turn.steer("Left")
        await session.submit(ToolApproval(request.request_id, "approved"))

        assert (await turn.result()).text == "Steered."
        assert outline(session.history)[2:4] == ["output: refunded", "user: Left"]


async def test_stop_after_step_lets_the_call_finish(opener):
    async with opener(obedient(), tools=[refund], approver=wait_for_op) as session:
        turn = await session.start_turn("call refund")
        request = await until(turn, "request_opened")
        turn.stop_after_step()
        await session.submit(ToolApproval(request.request_id, "approved"))
        await turn.result()

        assert outline(session.history)[2:] == ["output: refunded", "turn_aborted"]


async def test_errors_keep_their_types(opener):
    async with opener(ScriptedModel(fails(401))) as session:
        with pytest.raises(InvalidInput):
            await session.run(" ")
        assert isinstance((await session.run("Hi")).error, AuthenticationFailed)
        for thread_id, error in ((session.id, ThreadBusy), ("unknown", ThreadNotFound)):
            with pytest.raises(error):
                async with opener(obedient(), resume=thread_id):
                    pass
    with pytest.raises(SessionClosed):
        await session.run("Hi")


async def test_options_output_and_images(opener, tmp_path):
    (image := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    async with opener(ScriptedModel('{"degrees": 3}')) as session:
        settings = Settings(model="other")
        result = await session.run("Hi", output_type=Forecast, images=[image], settings=settings)

        assert (result.output, session.settings.model) == (Forecast(3), "other")
        assert len(session.history[0].images) == 1


async def test_a_thread_is_resumed_compacted_and_rolled_back(opener, store):
    async with opener(obedient()) as first:
        await first.run("One")
    async with opener(ScriptedModel("Two.", "Summary."), resume=first.id) as session:
        assert session.history == first.history
        await session.run("Two")
        await session.rollback()
        assert session.history == first.history
        assert (await session.compact()).status == "completed"
        assert await load_history(store, session.id) == session.history != first.history


async def test_ops_and_subscriptions(opener):
    async with opener(obedient()) as session:
        with session.subscribe() as events:
            session.set_tools([pid])
            turn_id = await session.submit(UserInput("call pid"), client_message_id="mine")
            assert (await until(events, "turn_complete")).turn_id == turn_id
            assert (session.history[0].client_id, session.history[2].status) == (
                "mine",
                "completed",
            )

            await session.submit(UserInput("stall"))
            await until(events, "text_delta")
            await trio.to_thread.run_sync(session.interrupt_from_thread)
            await until(events, "turn_aborted")
            await session.submit(Shutdown())
            assert [event.type async for event in events] == ["shutdown_complete"]


async def test_a_workspace_runs_the_users_command(opener, tmp_path):
    async with opener(obedient(), workspace=Workspace(tmp_path), context=None) as session:
        await (await session.start_shell("pwd")).result()

        assert session.history[-1].output == f"{tmp_path}\n"


async def test_the_approver_runs_in_the_driver_and_is_cancelled_by_an_interrupt(opener, store):
    answers, asked, cancelled = ["approved", Denied("No."), OSError("Broke")], trio.Event(), []

    async def approver(request):
        if not answers:
            asked.set()
            try:
                await trio.sleep_forever()
            finally:
                cancelled.append(request.tool)
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async with opener(obedient(), tools=[refund], approver=approver) as session:
        results = [await session.run("call refund") for _ in range(3)]
        turn = await session.start_turn("call refund")
        await asked.wait()
        await turn.interrupt()

        outputs = [each.status for each in of_type(session.history, "tool_output")]
        assert outputs == ["completed", "failed", "failed", "interrupted"]
        assert "Broke" in results[2].warnings[0]
        await check_promises(session, store, [event async for event in turn])
        assert cancelled == ["refund"]


async def test_a_sub_agent_asks_the_drivers_approver_and_reports(opener, store):
    async def approver(request):
        await trio.lowlevel.checkpoint()
        return "approved"

    options = {"tools": [refund], "approver": approver, "sub_agents": SubAgents()}
    async with opener(obedient(), **options) as session:
        with session.subscribe() as events:
            await session.run("spawn call refund")
            assert (await until(events, "agent_status", 3)).status == "completed"
        [child] = session.agents

        assert outline(await load_history(store, child.thread_id))[2] == "output: refunded"
        [report] = [*session.mailbox, *of_type(session.history, "mail")]
        assert (report.author, report.text) == ("/root/a", "Done.")


@pytest.mark.parametrize("what", ["run", "block"])
async def test_cancellation_ends_the_turn_first(opener, store, tmp_path, what):
    async def cancel_at_output(events, scope):
        await until(events, "tool_output_delta")
        scope.cancel()

    scopes, log = {"run": trio.CancelScope(), "block": trio.CancelScope()}, tmp_path / "log"
    async with trio.open_nursery() as nursery:
        with scopes["block"]:
            async with opener(obedient(), tools=[hang]) as session:
                events = session.subscribe()
                nursery.start_soon(cancel_at_output, events, scopes[what])  # noqa: ASYNC111
                with scopes["run"]:
                    await session.run(f"hang {log}")
                assert outline(session.history)[-1] == "turn_aborted"

    assert scopes[what].cancelled_caught
    assert log.read_text().endswith("stopped\n")
    assert outline(await load_history(store, session.id))[-2:] == ["interrupted", "turn_aborted"]


async def test_a_cancelled_compaction_is_interrupted(opener):
    model = ScriptedModel("One.", says("Sum", pauses(1000)), "Two.")
    async with opener(model) as session:
        await session.run("One")
        with session.subscribe() as events:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.compact)
                await until(events, "compaction_started")
                nursery.cancel_scope.cancel()

            assert (await until(events, "turn_aborted")).reason == "interrupted"


async def cancel_after(passes, scope):
    for _ in range(passes):
        await trio.lowlevel.checkpoint()
    scope.cancel()


@pytest.mark.parametrize("passes", [0, 1, 3, 30])
async def test_a_cancelled_call_has_returned_or_done_nothing(opener, passes):
    async def attempt(call):
        returned = None
        async with trio.open_nursery() as nursery:
            with trio.CancelScope() as scope:
                nursery.start_soon(cancel_after, passes, scope)  # noqa: ASYNC111
                await trio.lowlevel.cancel_shielded_checkpoint()
                returned = await call() or True
        return returned

    async with opener(obedient()) as session:
        turn = await attempt(lambda: session.start_turn("stall"))
        turn = turn or await session.start_turn("stall")
        steered = await attempt(lambda: turn.steer("steer"))
        submitted = await attempt(lambda: session.submit(UserInput("op")))
        await attempt(turn.interrupt)
        await turn.result()

        texts = [each.text for each in of_type(session.history, "user_message")]
        assert texts == ["stall", *["steer"] * bool(steered), *["op"] * bool(submitted)]


@pytest.mark.parametrize("passes", [0, 3, 30, 300])
async def test_a_cancelled_opening_leaves_the_thread_free(opener, passes):
    async with opener(obedient()) as session:
        await session.run("One")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_after, passes, nursery.cancel_scope)
        async with opener(obedient(), resume=session.id):
            await trio.sleep_forever()

    async with opener(obedient(), resume=session.id) as again:
        assert again.history == session.history
