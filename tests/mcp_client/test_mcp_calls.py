"""Calls to a stdio server, through a real session."""

import base64
import json
import os
import signal

import pytest
import trio
from helpers import eventually, is_running, of_type, outputs, until, waiting
from mcp_rig import calling, open_rig

from trio_agent.mcp import limits
from trio_agent.protocol.requests import Elicited
from trio_agent.testing import calls_raw

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


async def test_arguments_reach_the_server_unchanged(fake):
    arguments = {"text": "é\n😀", "none": None, "big": 2**70, "nested": {"list": [None, 1.5]}}
    async with open_rig(fake.server({"banner": "Starting up\n{}\n"})) as rig:
        output = await rig.call("echo", **arguments)

    assert (output.status, json.loads(output.text)) == ("completed", arguments)
    assert rig.warnings == []


async def test_bad_arguments_never_reach_the_server(fake):
    async with open_rig(fake.server()) as rig:
        for text in ("[1]", "{", '{"a": NaN}', '{"a": "\\ud800"}'):
            output = await rig.finish(await rig.start(calls_raw("mcp__fake__echo", text)))
            assert output.text.startswith("The arguments for mcp__fake__echo")

    assert fake.received("tools/call") == []


async def test_each_kind_of_content_reaches_the_model(fake):
    content = [
        {"type": "text", "text": "Look:"},
        {"type": "image", "data": PNG, "mimeType": "image/png"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "note://1", "name": "note"},
        {"type": "resource", "resource": {"uri": "note://2", "text": "Milk"}},
    ]
    async with open_rig(fake.server()) as rig:
        mixed = await rig.call("gives", result={"content": content})
        data = await rig.call("gives", result={"content": [], "structuredContent": {"a": None}})

    assert mixed.text.splitlines() == [
        "Look:",
        "[image 1]",
        "[an image is left out: it is not a PNG, JPEG, GIF or WebP image]",
        "[audio/wav content is left out: only text and images can be shown]",
        "[resource note: note://1]",
        "[resource note://2]",
        "Milk",
    ]
    assert [image.url for image in mixed.images] == [f"data:image/png;base64,{PNG}"]
    assert data.text == '{"a": null}'


async def test_a_refusal_or_a_malformed_reply_fails_only_its_call(fake):
    replies = [
        ({"result": {"content": [{"type": "text", "text": "No."}], "isError": True}}, "No."),
        ({"error": {"code": -32602, "message": "Bad path"}}, "fake failed: Bad path."),
        ({"result": {"content": 7}}, "its reply is malformed at content"),
        ({"result": 7}, "its reply is not valid JSON-RPC"),
    ]
    async with open_rig(fake.server()) as rig:
        for reply, expected in replies:
            output = await rig.call("gives", **reply)
            assert output.status == "failed"
            assert expected in output.text

    assert len(fake.pids) == 1


async def test_bad_characters_in_a_reply_are_replaced(fake):
    async with open_rig(fake.server()) as rig:
        assert (await rig.call("garbles")).text == "a\ufffdb\ufffd"


async def test_progress_is_passed_on(fake):
    async with open_rig(fake.server()) as rig:
        turn = await rig.start(calling("progress"))

        assert (await until(turn, "tool_progress")).message == "half (1 of 2)"


async def test_a_server_that_never_replies_is_given_up_and_told(fake):
    async with open_rig(fake.server(tool_timeout=0.2)) as rig:
        output = await rig.call("hold")
        await eventually(lambda: fake.received("notifications/cancelled"))

    assert output.status == "failed"
    assert output.text == "The MCP server fake did not answer in 0.2 s (tool_timeout)."


async def test_an_interrupt_tells_the_server_and_its_late_reply_is_dropped(fake):
    async with open_rig(fake.server()) as rig:
        turn = await rig.start(calling("hold"))
        await eventually(lambda: fake.received("tools/call"))
        await turn.interrupt()
        await eventually(lambda: fake.received("notifications/cancelled"))
        await rig.call("echo")

        assert [output.status for output in outputs(rig.session)] == ["interrupted", "completed"]
        assert outputs(rig.session)[1].text == "{}"
    [notice] = fake.received("notifications/cancelled")
    assert notice["params"]["requestId"] == fake.received("tools/call")[0]["id"]
    assert len(fake.pids) == 1


async def test_a_stopped_server_with_a_full_pipe_does_not_hold_up_an_interrupt(fake):
    async with open_rig(fake.server()) as rig:
        os.kill(fake.pids[0], signal.SIGSTOP)
        with rig.session.subscribe() as events:
            turn = await rig.start(calling("hold", padding="x" * 300_000))
            await until(turn, "item_started", 2)
            await trio.testing.wait_all_tasks_blocked(0.05)
            await turn.interrupt()

            assert of_type(waiting(events), "warning") == []  # a late call would be a straggler
        os.kill(fake.pids[0], signal.SIGCONT)
        await eventually(lambda: fake.received("notifications/cancelled"))


async def test_a_crash_costs_one_call(fake):
    async with open_rig(fake.server(env={"TOKEN": "hunter2-hunter2"})) as rig:
        tools = rig.hub.tools
        crashed = await rig.call("crash", words="Out of cheese, hunter2-hunter2")
        after = await rig.call("echo")

        assert rig.hub.tools is tools
    assert crashed.text == "The MCP server fake failed: it exited with status 3."
    assert after.status == "completed"
    assert rig.warnings == [
        "The MCP server fake was lost: it exited with status 3. Its last output:\n"
        "Out of cheese, [secret]"
    ]


async def test_a_crash_is_seen_although_a_child_holds_the_pipes(fake):
    async with open_rig(fake.server()) as rig:
        child = int((await rig.call("daemon")).text)

        assert "exited with status 3" in (await rig.call("crash")).text
        await eventually(lambda: not is_running(child))


async def test_a_reply_sent_just_before_an_exit_counts_and_the_exit_costs_no_call(fake):
    async with open_rig(fake.server()) as rig:
        assert (await rig.call("last_words")).text == "goodbye"
        await eventually(lambda: rig.warnings)

        assert (await rig.call("echo")).status == "completed"


async def test_restarts_are_bounded_until_a_refresh(fake, monkeypatch):
    monkeypatch.setattr(limits, "RESTARTS", 2)
    async with open_rig(fake.server()) as rig:
        for _ in range(3):
            await rig.call("crash")
        assert "is left alone for now" in (await rig.call("echo")).text
        assert len(fake.pids) == 3

        rig.hub.refresh()
        assert (await rig.call("echo")).status == "completed"


async def test_an_oversized_message_costs_one_call(fake, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 200_000)
    async with open_rig(fake.server()) as rig:
        assert "a message of over 200,000 bytes" in (await rig.call("flood", size=200_000)).text
        assert (await rig.call("flood", size=199_000)).text == "x" * 199_000


async def test_a_message_of_very_many_values_costs_one_call_and_a_long_text_passes(fake):
    async with open_rig(fake.server()) as rig:
        refused = await rig.call("swarm", count=170_000)
        passed = await rig.call("flood", size=1_000_000, of="[1,2,3,4],")

    assert (refused.status, passed.status) == ("failed", "completed")
    assert "a message that has over 500,000 strings, brackets and commas" in refused.text


async def test_calls_overlap_on_a_parallel_server(fake):
    async with open_rig(fake.server(parallel=True)) as rig:
        turn = await rig.start(calling("hold") + calling("hold"))
        await eventually(lambda: len(fake.received("tools/call")) == 2)
        await turn.interrupt()

    async with open_rig(fake.server()) as rig:
        assert not any(tool.parallel for tool in rig.hub.tools)


@pytest.mark.parametrize(
    ("approval", "asked_for"),
    [
        ("auto", ["drop", "write"]),
        ("prompt", ["drop", "odd", "plain", "write", "add"]),
        ("approve", []),
    ],
)
async def test_a_call_that_needs_approval_is_not_sent_without_it(fake, approval, asked_for):
    tools = [
        {"name": "drop", "annotations": {"destructiveHint": True}},
        {"name": "odd", "annotations": {"destructiveHint": True, "readOnlyHint": True}},
        {"name": "plain"},
        {"name": "write", "annotations": {"readOnlyHint": False}},
        {"name": "add", "annotations": {"readOnlyHint": False, "destructiveHint": False}},
    ]
    asked = []

    async def approver(request):
        await trio.lowlevel.checkpoint()
        asked.append(request.tool.removeprefix("mcp__fake__"))
        return "approved" if request.tool.endswith("odd") else "denied"

    async with open_rig(fake.server({"tools": tools}, approval=approval), approver=approver) as rig:
        for tool in tools:
            await rig.call(tool["name"])

    sent = {call["params"]["name"] for call in fake.received("tools/call")}
    assert asked == asked_for
    assert sent == {"drop", "plain", "write", "add"}.difference(asked_for) | {"odd"}


async def test_the_timeout_does_not_run_while_the_user_is_asked(fake):
    async def answerer(request):
        assert (request.server, request.message) == ("fake", "Who?")
        await trio.sleep(0.6)
        return Elicited("accept", dict.fromkeys(request.schema["properties"], "Ada"))

    async with open_rig(fake.server(tool_timeout=0.5), answerer=answerer) as rig:
        output = await rig.call("ask")

    assert json.loads(output.text) == {"action": "accept", "content": {"name": "Ada"}}


async def test_a_question_that_nobody_can_answer_is_declined(fake):
    async with open_rig(fake.server()) as rig:
        output = await rig.call("ask", mode="url", url="http://127.0.0.1/in", elicitationId="1")

    assert json.loads(output.text) == {"action": "decline"}


async def test_a_question_ends_with_an_interrupt_or_with_its_server(fake):
    asked, open_questions = [], []

    async def answerer(request):
        asked.append(request)
        open_questions.append(request)
        try:
            await trio.sleep_forever()
        finally:
            open_questions.remove(request)

    async with open_rig(fake.server(), answerer=answerer) as rig:
        turn = await rig.start(calling("ask"))
        await eventually(lambda: len(asked) == 1)
        await turn.interrupt()
        await eventually(lambda: fake.received(None))
        assert fake.received(None)[0]["result"] == {"action": "cancel"}

        turn = await rig.start(calling("ask"))
        await eventually(lambda: len(asked) == 2)
        os.kill(fake.pids[0], signal.SIGKILL)
        assert "it got signal 9" in (await rig.finish(turn)).text
        assert open_questions == []


async def test_resources_are_listed_by_page_and_read(fake):
    async with open_rig(fake.server({"offers": ["resources"]})) as rig:
        first = json.loads((await rig.call("list_mcp_resources")).text)
        second = await rig.call("list_mcp_resources", server="fake", cursor="1")
        templates = await rig.call("list_mcp_resource_templates")
        note = await rig.call("read_mcp_resource", server="fake", uri="note://1")
        await rig.call("read_mcp_resource", server="fake", uri="note://\ud800")
        unknown = await rig.call("read_mcp_resource", server="other", uri="note://1")

    resource = {"name": "note", "uri": "note://0"}
    assert first == {"fake": {"resources": [resource], "nextCursor": "1"}}
    assert "note://1" in second.text
    assert "note://{number}" in templates.text
    assert note.text == "[resource note://1]\nBuy milk."
    assert unknown.text == "No MCP server 'other' has resources. Use one of: fake."
    assert (fake.received("tools/list"), rig.warnings) == ([], [])
