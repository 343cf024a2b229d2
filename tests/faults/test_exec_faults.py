"""A crash, a full disk, a flood and a stall, as `trio-agent exec` meets them."""

import json
import resource
import sys

import pytest
import trio
from commands import read_until, started, trio_agent
from helpers import eventually, is_running
from workbench import runs

from trio_agent.testing import ScriptedModel, pauses, says, sends, serve, waits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and prlimit.")

EXEC = ("-c", "sandbox_mode=danger-full-access", "exec", "--json")


@pytest.fixture
async def model(home, tmp_path, monkeypatch):
    """Over Chat Completions, whose servers are the strictest about history."""
    monkeypatch.chdir(tmp_path)
    async with serve(ScriptedModel(then="Done.")) as server:
        provider = f'model_providers.chat = {{ base_url = "{server.base_url}", wire_api = "chat" }}'
        (home / "config.toml").write_text(f'model = "m"\nmodel_provider = "chat"\n{provider}\n')
        yield server.model


async def thread_of(process):
    return json.loads((await read_until(process.stdout, "\n")).splitlines()[0])["thread_id"]


async def test_after_a_crash_the_command_is_dead_and_is_not_run_again(model, tmp_path):
    log = tmp_path / "log"
    model.replies.append(runs("echo $$ >> log; sleep 60", yield_time_ms=30_000))
    async with started(*EXEC, "Go") as process:
        thread = await thread_of(process)
        await eventually(lambda: log.exists() and log.read_text())
        process.kill()
    await eventually(lambda: not is_running(int(log.read_text())))

    assert (await trio_agent(*EXEC, "resume", thread, "And now?")).status == 0
    assert len(log.read_text().splitlines()) == 1
    [output] = [each for each in model.requests[-1]["messages"] if each["role"] == "tool"]
    assert "unknown" in output["content"]


async def test_endless_keep_alives_are_retried_and_a_flood_keeps_its_end(model):
    model.replies.append(says(*[sends(b": alive\n\n") + pauses(0.1)] * 600))
    model.then = lambda request: "Done." if "300000" in str(request) else runs("seq 300000")
    limit = "model_providers.chat.stream_progress_timeout_ms=300"
    events = (await trio_agent("-c", limit, *EXEC, "Go")).events

    assert [events[n]["type"] for n in (2, -1)] == ["error", "turn.completed"]
    assert any(
        x.get("item", {}).get("aggregated_output", "").endswith("\n300000\n") for x in events
    )


async def test_on_a_full_disk_the_answer_comes_with_a_warning_and_the_thread_resumes(model, home):
    full = trio.Event()
    model.replies.append(waits(full.wait) + says("An answer. " * 100))
    async with started(*EXEC, "The task") as process:
        thread = await thread_of(process)
        path = home / "threads" / f"{thread}.jsonl"
        await eventually(lambda: "The task" in path.read_text())
        room = path.stat().st_size + 500
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
        full.set()
        out, err = await read_until(process.stdout), await read_until(process.stderr)

        assert await process.wait() == 1
    assert out.index("An answer.") < out.index("The store is failing") < out.index("turn.completed")
    assert "File too large" in err
    assert "Traceback" not in err
    assert (await trio_agent(*EXEC, "resume", thread, "And now?")).status == 0
    assert "The task" in str(model.requests[-1])
