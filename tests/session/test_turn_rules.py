"""Rules of a turn that lie between layers: connectors, answers, the disk, and the first socket."""

import os
import stat
import sys

import pytest
import trio
import trio.testing
from helpers import add, eventually, open_in_memory, outline, outputs, until
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from trio_agent import (
    AgentMessage,
    ElicitationRequest,
    Elicited,
    FileStore,
    Hook,
    Interrupt,
    PatchApproval,
    PatchApprovalRequest,
    PermissionsRequest,
    RequestPermissionsResponse,
    ResolveElicitation,
    Responses,
    Settings,
    ToolContext,
    Workspace,
    to_json,
    tool,
    wait_for_op,
)
from trio_agent.mcp import McpHub
from trio_agent.models import responses_request
from trio_agent.protocol.codec import record_from_json
from trio_agent.telemetry import Telemetry
from trio_agent.testing import ScriptedModel, calls


async def test_a_mention_selects_a_connector_for_its_own_turn_only(tmp_path, monkeypatch):
    name = "mcp__codex_apps__calendar_add"
    monkeypatch.setattr(McpHub, "tools", (tool(name=name)(lambda: "added"),))
    model = ScriptedModel(then="Done.")
    async with open_in_memory(model, workspace=Workspace(tmp_path)) as session:
        for text in ("Hi", "Ask [$calendar](app://calendar)", "Thanks"):
            await session.run(text)

    offered = [name in [each["name"] for each in request["tools"]] for request in model.requests]
    assert offered == [False, True, False]


@pytest.mark.parametrize(
    ("asked", "op", "answer"),
    [
        (PatchApprovalRequest(changes=(), escalated=True, reason=""), PatchApproval, "approved"),
        (PermissionsRequest(network=True), RequestPermissionsResponse, "approved"),
        (ElicitationRequest(server="s", message="Who?"), ResolveElicitation, Elicited("accept")),
    ],
)
async def test_an_op_answers_its_kind_of_request(asked, op, answer, autojump_clock):
    @tool
    async def ask(context: ToolContext) -> str:
        return repr(await context.ask(asked))

    model, by_ops = ScriptedModel(calls("ask"), "Done."), wait_for_op
    async with open_in_memory(model, tools=[ask], approver=by_ops, answerer=by_ops) as session:
        turn = await session.start_turn("Go")
        session.submit_now(op((await until(turn, "request_opened")).request_id, answer))
        with trio.fail_after(10):
            await turn.result()

    assert [output.text for output in outputs(session)] == [repr(answer)]


@pytest.mark.parametrize("sync_first", [False, True])
async def test_an_ending_is_synced_to_disk_after_its_event_or_before_it(
    sync_first, tmp_path, monkeypatch
):
    def note(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            synced.append(b'"turn_complete"' in store.path(session.id).read_bytes())

    synced, store = [], FileStore(tmp_path, sync_first=sync_first)
    async with open_in_memory(ScriptedModel("Hi."), store=store) as session:
        monkeypatch.setattr(os, "fsync", note)
        await session.run("Go")

        assert any(synced) or not sync_first
        await eventually(lambda: any(synced))


async def test_a_turns_span_has_its_resolved_configuration():
    exporter, tracers = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    extensions = [Telemetry(tracer_provider=tracers)]
    settings = Settings(model="other", reasoning_effort="high", sandbox_mode="read-only")
    async with open_in_memory(ScriptedModel("Hi."), extensions=extensions) as session:
        await session.run("Go", settings=settings)

    (span,) = (each for each in exporter.get_finished_spans() if each.name == "invoke_agent /root")
    expected = {
        "gen_ai.request.model": "other",
        "trio_agent.reasoning_effort": "high",
        "trio_agent.sandbox_mode": "read-only",
        "trio_agent.approval_policy": "on-request",
    }
    assert {key: span.attributes.get(key) for key in expected} == expected


async def test_each_item_is_encoded_once_however_many_requests_carry_it(monkeypatch):
    def spy(items):
        encoded.extend(items)
        return encode(items)

    encoded, encode = [], responses_request._encode
    monkeypatch.setattr(responses_request, "_encode", spy)
    model = ScriptedModel(*[calls("add", a=1, b=2)] * 5, then="Done.")
    async with open_in_memory(model, tools=[add]) as session:
        await session.run("One")
        await session.run("Two")

    assert encoded == list(session.history[:-1])


async def test_an_interrupt_of_the_wait_for_the_prewarmed_socket_keeps_the_input():
    async def add_context(payload):
        await trio.lowlevel.checkpoint()
        return f"About {payload['prompt']}"

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
    model, hooks = (
        Responses("m", base_url=url, websocket=True),
        [Hook("UserPromptSubmit", add_context)],
    )
    with trio.fail_after(20):
        async with (
            listener,
            open_in_memory(model, hooks=hooks) as session,
            await listener.accept(),  # before any turn; its upgrade is never answered
        ):
            turn = await session.start_turn("Go")
            await eventually(lambda: len(session.history) == 2)
            await turn.interrupt()

    asked, context, marker = session.history
    assert (outline([asked, marker]), asked.withheld) == (["user: Go", "turn_aborted"], False)
    assert "About Go" in context.text


async def test_the_public_calls_are_checkpoints_even_with_nothing_to_wait_for():
    async with open_in_memory(ScriptedModel(then="Done.")) as session:
        turn = await session.start_turn("Go")
        await turn.result()
        calls = (turn.result, turn.interrupt, session.interrupt_tree, lambda: session.run("Go"))
        for call in (*calls, lambda: session.submit(Interrupt()), lambda: session.start_turn("Go")):
            with trio.testing.assert_checkpoints():
                await call()


async def test_importing_the_library_loads_no_optional_or_slow_package():
    slow = {"asyncio", "httpx", "mcp", "opentelemetry", "psycopg", "ray", "rich", "trio_websocket"}
    code = "import sys, trio_agent; print(*sys.modules)"
    done = await trio.run_process([sys.executable, "-c", code], capture_stdout=True)

    assert slow.isdisjoint(done.stdout.decode().split())


def test_what_is_stored_as_true_is_read_as_true():
    record = record_from_json(to_json(AgentMessage(id="m", text="", partial=True)))

    assert record.partial is True
