"""Servers that we did not write: a reference server on stdio, and the SDK's own over HTTP."""

import json
import socket
import subprocess
import sys

import pytest
import trio
from helpers import eventually, until
from mcp_rig import HERE, calling, open_hub, open_rig

from nurseries.chaos import no_leaks
from trio_agent.mcp import McpServer, McpUnavailable, limits
from trio_agent.protocol import bulk
from trio_agent.protocol.requests import Elicited

# The SDK stops reading an event stream at the reply, and leaves its generators to the collector.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")

KEY = {"Authorization": "Bearer open-sesame"}


@pytest.fixture(scope="module")
def base_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, HERE / "sdk_mcp_server.py", str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(params=["modern", "legacy"])
def web(request, base_url):
    return McpServer("web", url=f"{base_url}/{request.param}", headers=KEY, required=True)


async def test_the_reference_time_server():
    args = ["-m", "mcp_server_time", "--local-timezone", "UTC"]
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    async with open_rig(McpServer("time", command=sys.executable, args=args)) as rig:
        converted = await rig.call("mcp__time__convert_time", time="12:00", **zones)
        refused = await rig.call("mcp__time__get_current_time", timezone="Middle/Earth")

        assert rig.names[:2] == ["mcp__time__convert_time", "mcp__time__get_current_time"]
    assert "T21:00:00+09:00" in json.loads(converted.text)["target"]["datetime"]
    assert refused.status == "failed"
    assert rig.warnings == []


async def test_a_question_is_put_to_the_user(web):
    async def answerer(request):
        await trio.lowlevel.checkpoint()
        return Elicited("accept", dict.fromkeys(request.schema["properties"], "Ada"))

    async with open_rig(web, answerer=answerer) as rig:
        assert (await rig.call("mcp__web__greet")).text == "Hello, Ada."


async def test_an_interrupt_cancels_the_handler_and_the_connection_still_works(web, tmp_path):
    ended = tmp_path / "ended"
    async with open_rig(web) as rig:
        turn = await rig.start(calling("mcp__web__hang", ended=str(ended)))
        await until(turn, "tool_progress")
        await turn.interrupt()
        await eventually(ended.exists)

        assert (await rig.call("mcp__web__flood", size=2)).text == "xx"
    assert rig.warnings == []


async def test_a_handler_that_never_replies_is_given_up_and_cancelled(base_url, tmp_path):
    ended = tmp_path / "ended"
    server = McpServer("web", url=f"{base_url}/modern", headers=KEY, tool_timeout=0.3)
    async with open_rig(server) as rig:
        output = await rig.call("mcp__web__hang", ended=str(ended))
        await eventually(ended.exists)

    assert "did not answer in 0.3 s" in output.text


async def test_a_change_of_tools_is_followed(web):
    async with open_rig(web) as rig:
        assert "mcp__web__sprout" not in rig.names
        await rig.call("mcp__web__flood", size=1)
        await rig.call("mcp__web__grow")

        await eventually(lambda: "mcp__web__sprout" in rig.names)


async def test_a_crash_costs_one_call_and_a_bystander_none(web):
    async with open_rig(web) as rig, open_rig(web) as bystander:
        crashed = await rig.call("mcp__web__crash")

        assert crashed.status == "failed"
        assert (await rig.call("mcp__web__flood", size=2)).text == "xx"
        assert (await bystander.call("mcp__web__flood", size=2)).text == "xx"
    assert rig.warnings[0].startswith("The MCP server web was lost: ")


@pytest.mark.parametrize("path", ["json", "legacy"])
async def test_an_oversized_reply_costs_one_call(base_url, path, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 100_000)
    async with open_rig(McpServer("web", url=f"{base_url}/{path}", headers=KEY)) as rig:
        assert (await rig.call("mcp__web__flood", size=100_000)).status == "failed"
        assert (await rig.call("mcp__web__flood", size=2)).text == "xx"


@pytest.mark.parametrize("path", ["json", "legacy"])
async def test_a_reply_of_very_many_values_costs_one_call(base_url, path, monkeypatch):
    monkeypatch.setattr(bulk, "MAX_TOKENS", 30_000)
    async with open_rig(McpServer("web", url=f"{base_url}/{path}", headers=KEY)) as rig:
        refused = await rig.call("mcp__web__swarm", count=30_000)
        passed = await rig.call("mcp__web__flood", size=30_000, of="[],")

    assert (refused.status, passed.status) == ("failed", "completed")
    assert "a message that has over 30,000 strings, brackets and commas" in refused.text


async def test_closing_does_not_wait_for_the_sdk_to_give_up_on_a_hung_server(base_url, caplog):
    headers = KEY | {"x-ignore-goodbye": "1"}
    async with open_rig(McpServer("web", url=f"{base_url}/legacy", headers=headers)) as rig:
        assert rig.names

    assert caplog.messages == []


async def test_a_tool_with_a_header_that_cannot_be_sent_is_left_out(base_url):
    async with open_rig(McpServer("web", url=f"{base_url}/bad", headers=KEY)) as rig:
        assert ("mcp__web__bad" in rig.names, "mcp__web__flood" in rig.names) == (False, True)

    assert "'bad', because property 'region': x-mcp-header" in rig.warnings[0]


async def test_a_refused_key_gives_the_status(base_url):
    async with open_hub(McpServer("web", url=f"{base_url}/modern", required=True)) as (hub, _):
        with pytest.raises(McpUnavailable, match="HTTP 401 Unauthorized"):
            await hub.wait_for("")


async def test_an_unreachable_server_is_reported_without_its_url():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/?key=open-sesame"
        async with open_hub(McpServer("web", url=url)) as (hub, warnings):
            await hub.wait_for("$web")

    assert warnings[0].startswith("The MCP server web did not start: ConnectError")
    assert "sesame" not in warnings[0]


async def test_closing_in_the_middle_of_a_call_leaves_nothing(web, tmp_path):
    ended = tmp_path / "ended"
    with no_leaks(allow=["thread"]):
        async with open_rig(web) as rig:
            await until(
                await rig.start(calling("mcp__web__hang", ended=str(ended))), "tool_progress"
            )

    await eventually(ended.exists)
