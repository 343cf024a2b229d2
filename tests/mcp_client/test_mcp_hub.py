"""Starting, waiting, refreshing and closing."""

import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from helpers import eventually, is_running
from mcp_rig import Fake, calling, open_hub, open_rig

from nurseries.chaos import no_leaks
from trio_agent.mcp import McpServer, McpUnavailable, limits, open_mcp


def names(hub):
    return [tool.spec.name for tool in hub.tools]


def test_no_servers_means_no_sdk_and_a_missing_sdk_is_explained():
    code = """
import sys, trio
from nurseries.processes import open_spawner
from trio_agent.mcp import McpServer, open_mcp

async def main():
    async with open_spawner() as spawner, open_mcp([], spawner, print) as hub:
        await hub.wait_for("$any")
        assert hub.tools == () and not {"mcp", "pydantic"} & set(sys.modules)
        sys.modules["mcp"] = None
        hub.refresh([McpServer("any", command="true")])
        await hub.wait_for("$any")

trio.run(main)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert "with its `mcp` extra" in done.stdout


def test_a_server_starts_while_the_sdk_loads_and_is_ended_if_that_fails(tmp_path):
    code = """
import os, pathlib, sys, time, trio
from nurseries.processes import open_spawner
from trio_agent.mcp import McpServer, open_mcp

class SlowSdk:
    def find_spec(self, name, *_):
        if name == "mcp_types":
            while not os.path.exists("pid"):
                time.sleep(0.01)
            raise ImportError("it is broken")

async def main():
    server = McpServer("any", command="sh", args=["-c", "echo $$ > new; mv new pid; exec sleep 99"])
    async with open_spawner() as spawner, open_mcp([server], spawner, print) as hub:
        await hub.wait_for("$any")
        assert not os.path.exists("/proc/" + pathlib.Path("pid").read_text().strip())

sys.meta_path.insert(0, SlowSdk())
trio.run(main)
"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, timeout=60
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert "it is broken" in done.stdout


async def test_a_process_that_never_starts_meets_the_timeout(autojump_clock):
    class Stalled:
        @asynccontextmanager
        async def spawn(self, *_, **__):
            yield await trio.sleep_forever()

    server = McpServer("any", command="any", startup_timeout=5, required=True)
    async with open_mcp([server], Stalled(), print) as hub:
        with trio.fail_after(60), pytest.raises(McpUnavailable, match="no answer in 5 s"):
            await hub.wait_for("")


async def test_a_server_that_hangs_at_start_holds_nothing_up_and_is_ended(fake, tmp_path):
    server = fake.server({"gate": str(tmp_path / "never")}, startup_timeout=1)
    async with open_hub(server) as (hub, warnings):
        await hub.wait_for("Mail me@fake, for $fakes.")
        assert (hub.tools, warnings) == ((), [])

        await eventually(lambda: warnings)
        assert warnings == [
            "The MCP server fake did not start: no answer in 1 s (startup_timeout)."
        ]
        assert not is_running(fake.pids[0])


@pytest.mark.parametrize(("text", "required"), [("Ask @Fake.", False), ("Go", True)])
async def test_a_named_or_required_server_is_waited_for(fake, tmp_path, text, required):
    gate = tmp_path / "gate"
    async with open_hub(fake.server({"gate": str(gate)}, required=required)) as (hub, _):
        with trio.move_on_after(0.1) as waiting:
            await hub.wait_for(text)
        assert waiting.cancelled_caught

        gate.touch()
        await hub.wait_for(text)
        assert "mcp__fake__echo" in names(hub)


async def test_a_required_server_that_fails_raises_with_its_log_and_is_tried_again(fake):
    server = fake.server({"dies": "x" * 50_000 + "No licence."}, required=True)
    async with open_hub(server) as (hub, warnings):
        with pytest.raises(McpUnavailable, match=r"(?s)exited with status 1.*xNo licence\.$") as e:
            await hub.wait_for("")
        starts = len(fake.pids)
        with pytest.raises(McpUnavailable):
            await hub.wait_for("")

    assert len(e.value.message) < limits.LOG_CHARS + 200
    assert len(fake.pids) > starts
    assert warnings == []


async def test_an_optional_server_that_fails_is_only_a_warning(fake, tmp_path):
    missing = McpServer("missing", command=tmp_path / "nothing")
    async with open_rig(missing, fake.server()) as rig:
        assert (await rig.call("echo")).status == "completed"

    [warning] = rig.warnings
    assert warning.startswith("The MCP server missing did not start: FileNotFoundError")


async def test_a_server_that_exits_at_the_version_probe_gets_the_plain_handshake(fake):
    held = []
    for behaviour in ({}, {"intolerant": True}):
        async with open_rig(fake.server(behaviour)) as rig:
            assert (await rig.call("echo")).status == "completed"
            held.append(len(list(Path("/dev/fd").iterdir())))
        assert rig.warnings == []

    assert held[1] <= held[0]


async def test_a_server_gets_only_the_variables_that_it_was_given(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "1")
    monkeypatch.setenv("WITHHELD", "2")
    server = fake.server(env={"SET": "3"}, env_vars=["PASSED", "UNSET"], cwd=tmp_path)
    async with open_rig(server) as rig:
        seen = json.loads((await rig.call("whoami")).text)

    assert seen["env"].items() >= {"PASSED": "1", "SET": "3", "PATH": os.environ["PATH"]}.items()
    assert not {"WITHHELD", "UNSET"} & seen["env"].keys()
    assert seen["cwd"] == str(tmp_path)


async def test_closing_ends_a_stopped_server_and_its_daemon(fake):
    with no_leaks(allow=["thread"]):
        async with open_rig(fake.server()) as rig:
            child = int((await rig.call("daemon")).text)
            await rig.start(calling("hold"))
            os.kill(fake.pids[0], signal.SIGSTOP)

    assert not any(map(is_running, [child, *fake.pids]))
    assert rig.warnings == []


async def test_servers_outlast_a_cancelled_block_and_may_then_end_by_themselves(fake, monkeypatch):
    monkeypatch.setattr(limits, "CLOSE_SECONDS", 10)
    with trio.CancelScope() as scope:
        async with open_hub(fake.server(required=True)) as (hub, _):
            await hub.wait_for("")
            scope.cancel()
            with trio.CancelScope(shield=True):
                await trio.sleep(0.1)
            assert is_running(fake.pids[0])

    assert fake.received("end of input")


async def test_the_blocks_error_comes_out_as_itself_and_a_late_refresh_does_nothing(fake):
    with pytest.raises(KeyError):
        async with open_hub() as (hub, _):
            raise KeyError

    hub.refresh([fake.server(required=True)])
    await hub.wait_for("")
    assert fake.pids == []


async def test_pages_are_joined_filtered_and_bounded(tmp_path):
    paged = Fake(tmp_path, "paged").server(
        {"page": 2}, enabled_tools=["ask", "echo", "crash"], disabled_tools=["crash"]
    )
    endless = Fake(tmp_path, "endless").server({"endless": True})
    async with open_rig(paged, endless) as rig:
        assert rig.names == ["mcp__paged__ask", "mcp__paged__echo"]

    assert "its list of tools has over 100 pages" in rig.warnings[0]


@pytest.mark.parametrize(("modern", "pages"), [(True, 2), (False, 1)])
async def test_an_empty_cursor_ends_a_list_only_in_the_old_protocol(fake, modern, pages):
    async with open_rig(fake.server({"modern": modern, "empty cursor": True})) as rig:
        assert len(rig.names) == pages


async def test_a_byte_order_mark_does_not_cost_the_first_reply(fake):
    async with open_rig(
        fake.server({"banner": "\ufeff", "modern": True, "empty cursor": True})
    ) as rig:
        assert len(rig.names) == 2


async def test_a_tool_that_a_call_adds_is_there_when_the_call_ends(fake):
    async with open_rig(fake.server()) as rig:
        for name in ("sprout", "shoot"):
            await rig.call("grow", name=name)
            assert f"mcp__fake__{name}" in rig.names

        assert rig.names == sorted(rig.names)


async def test_a_refresh_lets_a_call_finish_on_the_old_connection(fake, tmp_path):
    gate = tmp_path / "gate"
    async with open_rig(fake.server()) as rig:
        tools = rig.hub.tools
        turn = await rig.start(calling("waits", gate=str(gate)))
        await eventually(lambda: fake.received("tools/call"))
        rig.hub.refresh()
        await rig.hub.wait_for("$fake")
        old, new = fake.pids

        gate.touch()
        assert (await rig.finish(turn)).text == "through"
        await eventually(lambda: not is_running(old))
        assert json.loads((await rig.call("whoami")).text)["pid"] == new
        assert rig.hub.tools is tools
    assert rig.warnings == []


async def test_a_new_list_keeps_adds_and_drops_servers(fake, tmp_path):
    kept, added = Fake(tmp_path, "kept"), Fake(tmp_path, "added")
    async with open_rig(fake.server(), kept.server()) as rig:
        rig.session.set_tools(rig.hub.tools)
        with pytest.raises(ValueError, match="Two MCP servers are named kept"):
            rig.hub.refresh([kept.server(), kept.server()])
        rig.hub.refresh([kept.server(), added.server(required=True)])
        await rig.hub.wait_for("")
        await eventually(lambda: not is_running(fake.pids[0]))
        rig.model.replies.append(calling("echo"))
        stale = await rig.finish(await rig.session.start_turn("Go"))

        assert list(dict.fromkeys(name.split("__")[1] for name in rig.names)) == ["added", "kept"]
    assert stale.text == "The MCP server fake is no longer configured."
    assert len(kept.pids) == 1


async def test_a_wait_follows_a_refresh(fake, tmp_path, nursery):
    async def repair_config():
        await eventually(lambda: fake.pids)
        hub.refresh([fake.server(required=True)])

    async with open_hub(fake.server({"gate": str(tmp_path / "never")}, required=True)) as (hub, _):
        nursery.start_soon(repair_config)
        await hub.wait_for("")

        assert "mcp__fake__echo" in names(hub)


async def test_many_tools_are_found_by_search(fake):
    tools = [{"name": f"get_{n}", "description": f"Get a record of kind{n}."} for n in range(99)]
    tools.append({"name": "lookUpWeather", "description": "Get forecasts.\nMore."})
    async with open_rig(fake.server({"tools": tools})) as rig:
        assert rig.names == ["tool_search"]

        found = await rig.call("tool_search", query="get the weather forecast", limit=1)
        assert found.text == "You can now call:\nmcp__fake__lookUpWeather: Get forecasts."
        assert (await rig.call("lookUpWeather")).text == "lookUpWeather"

        advertised = rig.hub.tools
        await rig.call("tool_search", query="mcp__fake__lookUpWeather", limit=1)
        assert "No tool matches" in (await rig.call("tool_search", query="zebra")).text
        assert rig.hub.tools is advertised

        for start in range(0, 80, 20):
            await rig.call("tool_search", query=str([*range(start, start + 20)]), limit=20)
        assert len(rig.names) == 1 + limits.ADVERTISED_TOOLS
        assert "mcp__fake__lookUpWeather" not in rig.names
        assert "mcp__fake__get_79" in rig.names
