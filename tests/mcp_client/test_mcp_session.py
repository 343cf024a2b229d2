"""MCP servers, as a session and the command take them."""

import json

import pytest
import trio
from commands import trio_agent
from helpers import eventually, is_running, open_in_memory, outline, outputs, until
from mcp_rig import calling

from trio_agent import (
    Hook,
    InvalidInput,
    McpServer,
    McpUnavailable,
    RefreshConfig,
    RefreshMcpServers,
    Workspace,
)
from trio_agent.testing import ScriptedModel, open_checked_session, serve, waits


def tool_names(request):
    return [each["name"] for each in request.get("tools", ())]


async def test_an_optional_server_is_waited_for_only_once_a_steer_names_it(fake, tmp_path):
    gate, steered = tmp_path / "gate", trio.Event()
    model = ScriptedModel(waits(steered.wait), calling("whoami"), "Done.")
    async with open_checked_session(
        model, mcp_servers=[fake.server({"gate": str(gate)})]
    ) as session:
        turn = await session.start_turn("Go")
        await eventually(lambda: model.requests)
        await turn.steer("Use $fake")
        steered.set()
        await until(turn, "raw_response_completed")
        gate.touch()

        assert (await turn.result()).text == "Done."

    assert tool_names(model.requests[0]) == []
    assert "mcp__fake__whoami" in tool_names(model.requests[1])
    assert (outputs(session)[0].status, is_running(fake.pids[0])) == ("completed", False)


async def test_an_interrupt_of_the_wait_for_a_required_server_keeps_the_input(fake, tmp_path):
    model, server = ScriptedModel(), fake.server({"gate": str(tmp_path / "gate")}, required=True)
    async with open_checked_session(model, mcp_servers=[server]) as session:
        turn = await session.start_turn("Go")
        await eventually(lambda: fake.pids)
        await turn.interrupt()

        assert (outline(session.history), model.requests) == (["user: Go", "turn_aborted"], [])
        (tmp_path / "gate").touch()


async def test_a_required_server_that_fails_fails_the_turn():
    server = McpServer("broken", command="/no/such/server", required=True)
    async with open_in_memory(ScriptedModel(), mcp_servers=[server]) as session:
        assert isinstance((await session.run("Go")).error, McpUnavailable)


async def test_a_refresh_starts_the_server_anew(fake):
    model = ScriptedModel("One.", calling("whoami"), "Two.")
    async with open_checked_session(model, mcp_servers=[fake.server(required=True)]) as session:
        await session.run("One")
        await session.submit(RefreshMcpServers())
        await session.run("Two")

        assert outputs(session)[0].status == "completed"
        await eventually(lambda: len(fake.pids) == 2 and not is_running(fake.pids[0]))


async def test_the_command_takes_servers_from_its_config(fake, home):
    server = fake.server()
    entry = f"command = {json.dumps(server.command)}\nargs = {json.dumps(server.args)}"
    (home / "config.toml").write_text(f'[mcp_servers.fake]\n{entry}\nenabled_tools = ["whoami"]')
    async with serve(ScriptedModel(calling("whoami"), "Done.")) as api:
        done = await trio_agent("exec", "--base-url", api.base_url, "--json", "Ask $fake")

    assert [name for name in tool_names(api.model.requests[0]) if "fake" in name] == [
        "mcp__fake__whoami"
    ]
    assert done.events[-3]["item"]["status"] == "completed"


async def test_a_refresh_of_the_config_brings_servers_and_hooks_or_changes_nothing(fake, tmp_path):
    async def deny(payload):
        await trio.lowlevel.checkpoint()
        return {"decision": "block", "reason": "Not now."}

    model = ScriptedModel(*[calling("whoami"), "Done."] * 2)
    server, hooks = fake.server({}, required=True), [Hook("PreToolUse", deny)]
    async with open_in_memory(model, workspace=Workspace(tmp_path)) as session:
        session.submit_now(RefreshConfig(mcp_servers=[server]))
        with pytest.raises(InvalidInput, match="Two MCP servers"):
            session.submit_now(RefreshConfig(hooks=hooks, mcp_servers=[server, server]))
        await session.run("Go")
        session.submit_now(RefreshConfig(hooks=hooks))
        await session.run("Again")

    assert [each.status for each in outputs(session)] == ["completed", "failed"]
    assert "Not now." in outputs(session)[1].text
