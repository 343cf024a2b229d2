"""`trio-agent app-server` as a process, with the config behind it."""

import json
import signal

import pytest
from app_rig import Refused, check_balance, in_a_process, on_a_websocket
from commands import read_until, started, trio_agent
from realtime_server import serve_realtime
from trio_websocket import ConnectionClosed
from workbench import needs_bubblewrap, runs

from trio_agent import FileStore, TurnAborted
from trio_agent.testing import ScriptedModel, fails, says, serve, stalls

A_CODEX_USERS_CONFIG = """
model = "gpt-5.5"
personality = "pragmatic"
web_search = "cached"
approvals_reviewer = "guardian_subagent"
approval_policy = { granular = { rules = false, skill_approval = true } }
features = { apps = true, multi_agent = true }
tui = { notifications = true }
profiles.fast = { model = "other" }
"""


@pytest.fixture
async def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    async with serve(ScriptedModel()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        yield server


@pytest.mark.parametrize("how", ["end of input", "SIGTERM"])
async def test_the_end_aborts_a_command_tells_the_client_and_stores_the_turn(server, tmp_path, how):
    server.model.replies.append(runs("echo $$; sleep 60", yield_time_ms=30_000))
    async with in_a_process() as (peer, process):
        await peer.start(thread := await peer.thread(sandbox="danger-full-access"))
        pid = (await peer.until("item/commandExecution/outputDelta"))["delta"].strip()
        await process.stdin.aclose() if how == "end of input" else process.terminate()
        await peer.read_to_the_end()

        assert await process.wait() == (0 if how == "end of input" else -signal.SIGTERM)
        assert await read_until(process.stderr) == ""
    check_balance(peer.seen)
    assert peer.notes("turn/completed")[0]["turn"]["status"] == "interrupted"
    assert not (tmp_path / "/proc" / pid).exists()
    assert any(isinstance(record, TurnAborted) for record in await FileStore().read(thread))


async def test_sigterm_reaches_a_websocket_client_as_the_end_of_its_turn(server, tmp_path):
    server.model.replies.append(says("Half", stalls()))
    (tmp_path / "token").write_text("a-token-for-this-test\n")
    options = "--listen", "ws://127.0.0.1:0", "--ws-auth", "capability-token"
    async with started("app-server", *options, "--ws-token-file", "token") as process:
        port = int((await read_until(process.stderr, "\n")).rpartition(":")[2])
        async with on_a_websocket(port, "a-token-for-this-test") as peer:
            await peer.start(thread := await peer.thread())
            await peer.until("item/agentMessage/delta")
            process.terminate()

            assert (await peer.ending(thread))["status"] == "interrupted"
            with pytest.raises(ConnectionClosed) as closed:
                await peer.read_to_the_end()
            assert closed.value.reason.code == 1001


async def test_a_listener_without_a_token_does_not_start():
    done = await trio_agent("app-server", "--listen", "ws://127.0.0.1:0")

    assert done.status == 2
    assert "--ws-token-file" in done.err


async def test_a_codex_config_loads_and_a_threads_keys_apply_or_are_refused(server, home, tmp_path):
    (home / "config.toml").write_text(A_CODEX_USERS_CONFIG)
    (skill := tmp_path / ".agents/skills/tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Tidies.\n---\nSweep the floor.")
    model = server.model
    model.then = "Done."
    async with in_a_process("--config", "model_reasoning_effort=low") as (peer, _):
        plain = await peer.call("thread/start")
        assert (plain["sandbox"]["type"], plain["approvalsReviewer"]) == ("readOnly", "auto_review")
        assert plain["approvalPolicy"]["granular"]["rules"] is False
        await peer.until(
            "configWarning", summary="The config key tui is not known, and is ignored."
        )
        assert (await peer.call("model/list"))["data"][0]["id"] == "gpt-5.5"
        [found] = (await peer.call("skills/list"))["data"][0]["skills"][:1]
        assert (found["name"], found["scope"]) == ("tidy", "repo")

        config = {
            "features.shell_tool": False,
            "web_search": "disabled",
            "model_context_window": 9999,
        }
        thread = await peer.thread(
            config=config, model="m", baseInstructions="A", developerInstructions="B"
        )
        mention = {"type": "skill", "name": "tidy", "path": found["path"]}
        await peer.call("turn/start", threadId=thread, input=[mention], summary="concise")
        await peer.ending(thread)
        request = model.requests[-1]
        assert (request["model"], request["instructions"]) == ("m", "A\n\nB")
        assert request["reasoning"] == {"effort": "low", "summary": "concise"}
        assert "Sweep the floor." in json.dumps(request["input"])
        names = {tool["name"] for tool in request["tools"]}
        assert {"spawn_agent", "exec_command"} & names == {"spawn_agent"}
        assert (
            peer.notes("thread/tokenUsage/updated")[0]["tokenUsage"]["modelContextWindow"] == 9999
        )

        (home / "config.toml").write_text(A_CODEX_USERS_CONFIG + 'mcp_servers.new.command = "true"')
        await peer.call("config/mcpServer/reload")
        await peer.run(thread, summary="none")
        assert model.requests[-1]["reasoning"] == {"effort": "low"}
        assert (await peer.call("mcpServerStatus/list", threadId=thread))["data"][0][
            "name"
        ] == "new"

        for params, cause in [
            ({"config": {"web_search": "live"}}, "cannot apply the config key web_search"),
            ({"config": {"sandbox_mode": "some"}}, "sandbox_mode must be one of"),
            ({"modelProvider": "gone"}, "no model provider 'gone'"),
            ({"cwd": "gone"}, "is not a folder"),
        ]:
            with pytest.raises(Refused, match=cause):
                await peer.thread(**params)
        (home / "config.toml").write_text('default_permissions = "strict"')
        with pytest.raises(Refused, match="ignoring it would be unsafe"):
            await peer.thread()

        (home / "config.toml").write_text("")
        chat = {"base_url": server.base_url + "/chat", "wire_api": "chat"}
        failing = {"base_url": server.base_url, "request_max_retries": 0}
        config = {"model_providers": {"a": failing, "b": chat}, "fallback_model_provider": "b"}
        model.replies.append(fails(500))
        thread = await peer.thread(config=config | {"fallback_model": "spare"}, modelProvider="a")
        assert (await peer.run(thread))["status"] == "completed"
        assert server.request_heads[-1][":path"] == "/v1/chat/chat/completions"
        assert model.requests[-1]["model"] == "spare"

        async with serve_realtime(check=False) as voice:
            config = {"features.realtime_conversation": True, "experimental_realtime_ws_model": "v"}
            config["experimental_realtime_ws_base_url"] = voice.base_url.replace("http", "ws")
            thread = await peer.thread(config=config)
            await peer.call("thread/realtime/start", threadId=thread, outputModality="text")
            await peer.until("thread/realtime/started")
            assert voice.path == "/v1/realtime?model=v"


@needs_bubblewrap
async def test_a_turns_folder_and_sandbox_policy_bound_its_commands(server, home, tmp_path):
    for name in ("first", "second", "extra"):
        (tmp_path / name).mkdir()
    trust = f'[projects."{tmp_path}/second"]\ntrust_level = "trusted"'
    (home / "config.toml").write_text(trust)
    touch = runs("touch here; touch ../extra/made; touch ../first/made")
    server.model.replies += [touch, "Done.", touch, "Done."]
    policy = {"type": "workspaceWrite", "writableRoots": [str(tmp_path / "extra")]}
    policy |= {"excludeSlashTmp": True, "excludeTmpdirEnvVar": True}
    async with in_a_process() as (peer, _):
        thread = await peer.thread(cwd="first", approvalPolicy="never")
        await peer.run(thread, "One", cwd="second")
        assert list(tmp_path.glob("*/*")) == []

        await peer.call("thread/settings/update", threadId=thread, sandboxPolicy=policy)
        await peer.run(thread, "Two")

    assert set(tmp_path.glob("*/*")) == {tmp_path / "second/here", tmp_path / "extra/made"}
    assert peer.notes("thread/settings/updated")[-1]["threadSettings"]["approvalPolicy"] == "never"
    assert '"One"' in json.dumps(server.model.requests[-1])
