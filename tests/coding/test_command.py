"""`exec_command`, with real processes."""

import tracemalloc
from pathlib import Path

import pytest
from helpers import eventually, is_running, of_type, open_in_memory, outputs, until
from workbench import open_in, printed, runs

from nurseries.processes import open_spawner
from trio_agent import Constraints, ConstraintViolation, Limits, Settings, Workspace
from trio_agent.testing import ScriptedModel, calls

ESCAPERS = """
sh -c 'trap "" TERM; echo $$; exec sleep 600' &
(setsid sh -c 'echo $$; exec sleep 600' &)
"""


def open_with_full_access(folder, *replies, **options):
    workspace = Workspace(folder, sandbox_mode="danger-full-access", **options)
    return open_in_memory(ScriptedModel(*replies, then="Done."), workspace=workspace)


async def run(folder, cmd, workspace=None, **arguments):
    call = calls("exec_command", cmd=cmd, **arguments)
    async with open_with_full_access(folder, call, **workspace or {}) as session:
        assert (await session.run("Go")).text == "Done."
    return outputs(session)[0]


async def read_lines(turn, count):
    text = ""
    while text.count("\n") < count:
        text += (await until(turn, "tool_output_delta")).text
    return text


async def test_a_command_gives_its_exit_code_and_both_streams(tmp_path):
    (tmp_path / "é dir").mkdir()
    output = await run(tmp_path, "pwd; echo oops >&2; exit 3", workdir="é dir")

    assert (output.status, output.exit_code) == ("failed", 3)
    assert "Process exited with code 3" in output.text
    assert printed(output) == f"{tmp_path}/é dir\noops\n"


async def test_a_constraint_keeps_a_turn_from_choosing_full_access(tmp_path):
    options = {
        "workspace": Workspace(tmp_path),
        "constraints": Constraints(sandbox_mode=["workspace-write"]),
    }
    async with open_in_memory(ScriptedModel(), **options) as session:
        with pytest.raises(ConstraintViolation):
            await session.run("Go", settings=Settings(sandbox_mode="danger-full-access"))


async def test_an_interrupt_kills_the_whole_tree_and_keeps_the_output(tmp_path):
    call = calls("exec_command", cmd=ESCAPERS + "echo $$; wait")
    async with open_with_full_access(tmp_path, call) as session:
        turn = await session.start_turn("Go")
        text = await read_lines(turn, 3)
        assert all(map(is_running, text.split()))
        await turn.interrupt()
        warnings = (await turn.result()).warnings

        # On a busy machine the kill can miss the ending, which then has to say so.
        assert not any(map(is_running, text.split())) or "exec_command" in warnings[0]
        assert outputs(session)[0].status == "interrupted"
        assert outputs(session)[0].text.endswith(text)
    assert not any(map(is_running, text.split()))


async def test_a_command_gets_sigterm_first_and_its_last_words_are_kept(tmp_path):
    cmd = "trap 'echo tidied; exit' TERM; echo ready; while :; do sleep 0.01; done"
    model = ScriptedModel(calls("exec_command", cmd=cmd))
    workspace = Workspace(tmp_path, sandbox_mode="danger-full-access")
    async with open_in_memory(model, workspace=workspace, limits=Limits(grace=20)) as session:
        turn = await session.start_turn("Go")
        await read_lines(turn, 1)
        await turn.interrupt()

    assert outputs(session)[0].text.endswith("tidied\n")


async def test_a_command_that_ends_leaves_no_background_process(tmp_path):
    cmd = f"({ESCAPERS}) > pids; until [ $(wc -l < pids) = 2 ]; do sleep 0.01; done; cat pids"
    async with open_with_full_access(tmp_path, calls("exec_command", cmd=cmd)) as session:
        await session.run("Go")
        [output] = outputs(session)

        assert (output.exit_code, len(printed(output).split())) == (0, 2)
        assert not any(map(is_running, printed(output).split()))
        assert "background processes were stopped" in output.text


async def test_a_flood_takes_little_memory_and_gives_head_tail_and_size(tmp_path):
    cmd = "printf start; head -c 200000000 /dev/zero | tr '\\0' x; printf end"
    tracemalloc.start()
    try:
        output = await run(tmp_path, cmd, yield_time_ms=30_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    head, note, tail = printed(output).split("\n")
    assert (head[:6], tail[-4:]) == ("startx", "xend")
    assert note == f"[… {200_000_008 - len(head) - len(tail):,} characters left out …]"
    assert len(output.text) <= 40_000
    assert peak < 20 * 2**20


async def test_an_endless_flood_can_be_interrupted(tmp_path):
    async with open_with_full_access(tmp_path, calls("exec_command", cmd="yes")) as session:
        turn = await session.start_turn("Go")
        while "not streamed" not in (await until(turn, "tool_output_delta")).text:
            pass
        await turn.interrupt()

        assert of_type([event async for event in turn], "tool_output_delta") == []
        assert "characters left out" in outputs(session)[0].text


@pytest.mark.parametrize("cmd", ["read line", "read line < /dev/tty", "$EDITOR file"])
async def test_a_command_that_wants_a_person_fails_at_once(tmp_path, cmd):
    assert (await run(tmp_path, cmd)).exit_code == 1


async def test_a_command_sees_no_secret(tmp_path, monkeypatch):
    secrets = {"OPENAI_API_KEY": "k", "gh_token": "t", "DB": "pg://me:pw@host", "MINE": "m"}
    secrets |= {"MYSQL_PWD": "p", "DOCKER_AUTH_CONFIG": "{}", "REPO": "https://token@host/x"}
    secrets |= {"SQL": "Server=x;Password=y"}
    for name, value in (secrets | {"PLAIN": "p"}).items():
        monkeypatch.setenv(name, value)
    options = {"hide_env": ["MINE"], "env": {"GIVEN_KEY": "g"}}
    names = {
        line.partition("=")[0] for line in printed(await run(tmp_path, "env", options)).split()
    }

    assert names & {*secrets, "PLAIN", "GIVEN_KEY"} == {"PLAIN", "GIVEN_KEY"}


async def test_bytes_that_are_not_text_and_characters_split_across_reads_are_survived(tmp_path):
    output = await run(tmp_path, r"printf '\377 \303'; sleep 0.05; printf '\251'")

    assert printed(output) == "\ufffd é"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"workdir": "gone"}, "gone"), ({"shell": "/no/shell"}, "/no/shell"), ({"cmd": "a\0"}, "NUL")],
)
async def test_a_command_that_cannot_start_says_why(tmp_path, arguments, cause):
    output = await run(tmp_path, **{"cmd": "true", **arguments})

    assert output.status == "failed"
    assert cause in output.text


def test_a_workspace_must_be_a_folder(tmp_path):
    with pytest.raises(NotADirectoryError, match="gone"):
        Workspace(tmp_path / "gone")


async def test_sessions_that_share_a_spawner_share_its_helper_and_end_only_their_own(tmp_path):
    async def helper_of(session):
        await session.run("Go")
        return printed(outputs(session)[-1])

    asks = runs("cut -d ' ' -f 4 /proc/$PPID/stat")
    async with open_spawner() as spawner:
        options = {"mode": "danger-full-access", "spawner": spawner}
        async with open_in(tmp_path, asks, **options) as outer:
            sleeps = runs("echo $$ > pid; sleep 600", yield_time_ms=1)
            async with open_in(tmp_path, sleeps, asks, **options) as inner:
                helper = await helper_of(inner)
                await eventually(lambda: "".join(map(Path.read_text, tmp_path.glob("pid"))))
            assert not is_running(int((tmp_path / "pid").read_text()))
            assert await helper_of(outer) == helper
    assert not is_running(int(helper))
