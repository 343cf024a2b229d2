"""Turns, their items and their questions, as a client sees them."""

import json
import sys
from base64 import b64encode
from pathlib import Path

import pytest
import trio
from agents_script import WAIT, spawns, tree_model
from app_rig import Refused, in_process, words
from realtime_server import serve_realtime
from workbench import patches, runs, types

from trio_agent import Hook, McpServer, Realtime, SubAgents, request_user_input
from trio_agent.testing import ScriptedModel, calls, calls_raw, fails, says, stalls, waits

APPROVE_COMMAND = "item/commandExecution/requestApproval"
PNG = b"\x89PNG\r\n\x1a\n"


def told(model):
    return json.dumps(model.requests[-1]["input"])


async def test_a_steer_and_an_interrupt_in_one_write_lose_neither_the_steer_nor_the_text(tmp_path):
    model = ScriptedModel(says("Half", stalls()), "Again.")
    async with in_process(model, tmp_path) as peer:
        turn = await peer.start(thread := await peer.thread())
        await peer.until("item/agentMessage/delta")
        steer = {"threadId": thread, "expectedTurnId": turn, "input": words("Also this")}
        await peer.send("turn/steer", **steer, clientUserMessageId="mine")
        await peer.send("turn/interrupt", threadId=thread, turnId=turn)

        assert (await peer.ending(thread))["status"] == "interrupted"
        assert peer.items("userMessage")[-1]["clientId"] == "mine"
        with pytest.raises(Refused, match="no active turn to steer"):
            await peer.call("turn/steer", **steer)
        await peer.run(thread)
        assert "Half" in told(model)
        assert "Also this" in told(model)


async def test_a_running_turn_takes_more_input_but_no_other_rights_and_no_other_work(tmp_path):
    gate = trio.Event()
    async with in_process(ScriptedModel(waits(gate.wait) + says("1"), "2"), tmp_path) as peer:
        turn = await peer.start(thread := await peer.thread())
        with pytest.raises(Refused, match=f"expected active turn id `x` but found `{turn}`"):
            await peer.call("turn/steer", threadId=thread, expectedTurnId="x", input=words("A"))
        with pytest.raises(Refused, match="sandbox_mode cannot change"):
            await peer.start(thread, sandboxPolicy={"type": "readOnly"})
        with pytest.raises(Refused, match="cannot change while a turn"):
            await peer.start(thread, cwd="/")
        with pytest.raises(Refused, match="is running"):
            await peer.call("thread/shellCommand", threadId=thread, command="true")

        assert await peer.start(thread, "More") == turn
        gate.set()
        assert (await peer.ending(thread))["items"][0]["text"] == "2"


async def test_a_compaction_cannot_be_steered_and_its_item_is_closed_by_an_interrupt(tmp_path):
    async with in_process(ScriptedModel("One.", stalls()), tmp_path) as peer:
        await peer.run(thread := await peer.thread())
        await peer.until("turn/started")
        await peer.call("thread/compact/start", threadId=thread)
        turn = (await peer.until("turn/started"))["turn"]["id"]
        await peer.until("item/started", turnId=turn)
        with pytest.raises(Refused) as refused:
            await peer.call("turn/steer", threadId=thread, expectedTurnId=turn, input=words("A"))
        await peer.call("turn/interrupt", threadId=thread, turnId=turn)
        await peer.ending(thread)

    info = refused.value.data["codexErrorInfo"]
    assert info == {"activeTurnNotSteerable": {"turnKind": "compact"}}
    assert len(peer.items("contextCompaction")) == 1


async def test_a_failure_has_codexs_name_for_it(tmp_path):
    replies = fails(429, code="usage_limit_reached"), fails(401)
    async with in_process(ScriptedModel(*replies), tmp_path) as peer:
        thread = await peer.thread()
        infos = [(await peer.run(thread))["error"]["codexErrorInfo"] for _ in replies]

    assert infos == ["usageLimitExceeded", {"httpConnectionFailed": {"httpStatusCode": 401}}]


async def test_only_a_clear_yes_approves_and_an_interrupt_resolves_the_request(tmp_path):
    commands = [runs(f"touch {name}") for name in ("empty", "error", "ruled", "stopped")]
    async with in_process(ScriptedModel(*commands), tmp_path) as peer:
        turn = await peer.start(thread := await peer.thread(approvalPolicy="untrusted"))
        await peer.answer(await peer.request(APPROVE_COMMAND))
        error = {"id": (await peer.request(APPROVE_COMMAND))["id"], "error": {"code": 1}}
        await peer.send_raw(json.dumps(error))
        request = await peer.request(APPROVE_COMMAND)
        await peer.answer(request, decision=request["params"]["availableDecisions"][-1])
        late = await peer.request(APPROVE_COMMAND)
        await peer.call("turn/interrupt", threadId=thread, turnId=turn)
        await peer.answer(late, decision="accept")
        await peer.ending(thread)

    assert [path.name for path in tmp_path.iterdir()] == ["ruled"]
    statuses = [item["status"] for item in peer.items("commandExecution")]
    assert statuses == ["declined", "declined", "completed", "failed"]
    assert peer.notes("thread/status/changed")[1]["status"]["activeFlags"] == ["waitingOnApproval"]


async def test_a_request_that_a_hook_decides_never_reaches_the_client(tmp_path):
    async def forbid(payload):
        await trio.lowlevel.checkpoint()
        decision = {"behavior": "deny", "message": "Not here."}
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}

    model, hooks = ScriptedModel(runs("touch made"), "No."), [Hook("PermissionRequest", forbid)]
    async with in_process(model, tmp_path, hooks=hooks) as peer:
        await peer.run(await peer.thread(approvalPolicy="untrusted"))

    assert peer.notes(APPROVE_COMMAND) == []
    [hook] = peer.notes("hook/completed")
    assert (hook["run"]["status"], hook["run"]["entries"][0]["text"]) == ("blocked", "Not here.")


async def test_a_patch_is_shown_before_its_approval_and_again_when_the_thread_is_read(tmp_path):
    (tmp_path / "a").write_text("old\n")
    (tmp_path / "i.png").write_bytes(PNG)
    moving = patches("*** Update File: a\n*** Move to: b\n@@\n-old\n+new")
    model = ScriptedModel(patches("nonsense"), moving, calls("view_image", path="i.png"), "Done.")
    async with in_process(model, tmp_path) as peer:
        await peer.start(thread := await peer.thread(approvalPolicy="untrusted"))
        request = await peer.request("item/fileChange/requestApproval")
        [change] = peer.notes("item/started")[-1]["item"]["changes"]
        await peer.answer(request, decision="accept")
        await peer.ending(thread)
        [turn] = (await peer.call("thread/read", threadId=thread, includeTurns=True))["thread"][
            "turns"
        ]

    assert change["kind"] == {"type": "update", "move_path": str(tmp_path / "b")}
    assert change["diff"].endswith("-old\n+new\n")
    live = [each["item"] for each in peer.notes("item/completed")]
    assert [item["type"] for item in live[1:3]] == ["fileChange", "imageView"]
    assert [item["id"] for item in turn["items"]] == [item["id"] for item in live]
    assert turn["items"][1]["changes"][0]["kind"] == change["kind"]


async def test_client_tools_questions_and_permissions_are_answered(tmp_path):
    question = {"id": "q", "header": "H", "question": "Which?", "options": [{"label": "A"}]}
    wanted = calls("request_permissions", permissions={"network": {"enabled": True}})
    model = ScriptedModel(
        calls("lookup", key=1),
        calls_raw("unknown", "[" * 300 + "]" * 300),
        calls("request_user_input", questions=[question]),
        *(wanted, wanted, "Done."),
    )
    spec = {"type": "function", "name": "lookup", "description": "", "inputSchema": {}}
    async with in_process(model, tmp_path, tools=[request_user_input]) as peer:
        await peer.start(thread := await peer.thread(dynamicTools=[spec]))
        call = await peer.request("item/tool/call")
        await peer.answer(call, success=True, contentItems=[{"type": "inputText", "text": "42"}])
        asked = await peer.request("item/tool/requestUserInput")
        await peer.answer(asked, answers={"q": {"answers": ["A"]}})
        await peer.answer(await peer.request("item/permissions/requestApproval"), permissions={})
        again = await peer.request("item/permissions/requestApproval")
        await peer.answer(again, permissions=again["params"]["permissions"], scope="session")
        await peer.ending(thread)

    assert call["params"]["arguments"] == {"key": 1}
    outputs = [item["output"] for item in model.requests[-1]["input"] if "output" in item]
    assert outputs[0] == "42"
    assert json.loads(outputs[2]) == {"answers": {"q": {"answers": ["A"]}}}
    assert "did not grant" in outputs[3]
    assert "rest of this session" in outputs[4]


async def test_a_flood_of_output_keeps_its_end(tmp_path):
    async with in_process(ScriptedModel(runs("seq 300000"), "Done."), tmp_path) as peer:
        await peer.run(await peer.thread())

    output = peer.items("commandExecution")[0]["aggregatedOutput"]
    assert (output[:4], output[-8:]) == ("1\n2\n", "\n300000\n")


async def test_a_background_terminal_is_typed_into_listed_and_ended(tmp_path):
    model = ScriptedModel(runs("cat", tty=True, yield_time_ms=0), types("hi\n"), "Done.")
    async with in_process(model, tmp_path) as peer:
        await peer.run(thread := await peer.thread())
        [terminal] = (await peer.call("thread/backgroundTerminals/list", threadId=thread))["data"]
        ids = {"threadId": thread, "processId": terminal["processId"]}
        ended = await peer.call("thread/backgroundTerminals/terminate", **ids)
        missing = await peer.call(
            "thread/backgroundTerminals/terminate", **ids | {"processId": "1"}
        )
        await peer.call("thread/backgroundTerminals/clean", threadId=thread)

    first = peer.items("commandExecution")[0]
    assert (terminal["itemId"], terminal["processId"]) == (first["id"], first["processId"])
    assert peer.notes("item/commandExecution/terminalInteraction")[0]["stdin"] == "hi\n"
    assert (ended, missing) == ({"terminated": True}, {"terminated": False})


async def test_an_mcp_server_is_reported_called_and_may_ask(tmp_path):
    script = Path(__file__).parent.parent / "mcp_client/fake_mcp_server.py"
    args = ["-SI", script, json.dumps({"log": str(tmp_path / "log")})]
    servers = [
        McpServer("fake", command=sys.executable, args=args, required=True, approval="prompt"),
        McpServer("gone", command=str(tmp_path / "gone")),
    ]
    model, elicit = ScriptedModel(calls("mcp__fake__ask"), "Done."), "mcpServer/elicitation/request"
    async with in_process(model, tmp_path, mcp_servers=servers) as peer:
        await peer.start(thread := await peer.thread())
        await peer.answer(await peer.request(elicit), action="accept")
        await peer.answer(await peer.request(elicit), action="accept", content={"name": "Ann"})
        await peer.ending(thread)
        fake, gone = (await peer.call("mcpServerStatus/list"))["data"]
        await peer.until("mcpServer/startupStatus/updated", name="gone", status="failed")
        await peer.until("mcpServer/startupStatus/updated", name="fake", status="ready")
        await peer.call("config/mcpServer/reload")
        await peer.until("mcpServer/startupStatus/updated", name="fake", status="ready")

    [item] = peer.items("mcpToolCall")
    assert (item["server"], item["tool"]) == ("fake", "ask")
    assert "Ann" in item["result"]["content"][0]["text"]
    assert "echo" in fake["tools"]
    assert (fake["runtimeStatus"], gone["runtimeStatus"]) == ("connected", "failed")


async def test_a_sub_agent_has_turns_and_approvals_under_its_own_thread_id(tmp_path):
    model = tree_model({"/root": [spawns("a"), WAIT], "/root/a": [runs("touch made"), stalls()]})
    async with in_process(model, tmp_path, sub_agents=SubAgents()) as peer:
        await peer.start(root := await peer.thread(approvalPolicy="untrusted"))
        request = await peer.request(APPROVE_COMMAND)
        child, turn = request["params"]["threadId"], request["params"]["turnId"]
        await peer.answer(request, decision="accept")
        await peer.until("thread/tokenUsage/updated", threadId=child)
        await peer.call("turn/interrupt", threadId=child, turnId=turn)

        assert (await peer.ending(child))["status"] == "interrupted"
        assert (await peer.ending(root))["status"] == "completed"
        stored = await peer.call("thread/read", threadId=child, includeTurns=True)
        assert [each["id"] for each in stored["thread"]["turns"]] == [turn]

    assert (tmp_path / "made").exists()
    shown = [(x["tool"], x["receiverThreadIds"]) for x in peer.items("collabAgentToolCall")]
    assert shown == [("spawnAgent", [child]), ("wait", [child])]


async def test_a_realtime_conversation_carries_audio_and_hands_work_to_a_turn(tmp_path):
    audio = {"data": b64encode(b"\1\2").decode(), "sampleRate": 24_000, "numChannels": 1}
    async with serve_realtime(check=False) as voice:
        realtime = Realtime(base_url=voice.base_url, api_key="")
        async with in_process(ScriptedModel("Done."), tmp_path, realtime=realtime) as peer:
            ids = {"threadId": (thread := await peer.thread())}
            await peer.call("thread/realtime/start", **ids, outputModality="audio", voice="marin")
            await peer.until("thread/realtime/started")
            await peer.call("thread/realtime/appendAudio", **ids, audio=audio)
            assert (await voice.next("input_audio_buffer.append"))["audio"] == audio["data"]
            with pytest.raises(Refused, match="24,000 Hz"):
                await peer.call(
                    "thread/realtime/appendAudio", **ids, audio=audio | {"sampleRate": 8}
                )
            await peer.call("thread/realtime/appendText", **ids, text="Hello")
            await voice.speak("item", 0.01)
            await voice.send("response.output_audio_transcript.delta", item_id="item", delta="Hi")
            await voice.call("call", prompt="Fix it")
            assert (await peer.ending(thread))["status"] == "completed"
            await peer.call("thread/realtime/stop", **ids)
            await peer.until("thread/realtime/closed", reason="requested")

    assert peer.notes("thread/realtime/outputAudio/delta")[0]["audio"]["itemId"] == "item"
    assert peer.notes("thread/realtime/transcript/delta")[0]["delta"] == "Hi"
