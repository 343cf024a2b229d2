"""`trio-agent exec`."""

import os
import pty
import signal
import subprocess

import pytest
import trio
from commands import TRIO_AGENT, read_until, started, trio_agent
from helpers import eventually, is_running, outline, user_texts
from workbench import needs_bubblewrap, patches, runs

from trio_agent import FileStore, load_history
from trio_agent.context import CONTEXT_KINDS
from trio_agent.testing import calls, drops, fails, says, stalls, thinks

FULL_ACCESS = ("-s", "danger-full-access")
ESCAPES = "\x1b]0;title\x07 \x9b2J \u202eabc"


def only_thread(home):
    [path] = (home / "threads").iterdir()
    return path.stem


async def stored(home):
    lines = outline(await load_history(FileStore(), only_thread(home)))
    return [line for line in lines if line not in CONTEXT_KINDS]


async def test_a_script_gets_the_last_message_alone_on_stdout(server, tmp_path):
    (tmp_path / "work").mkdir()
    first = says("Looking.") + calls("exec_command", cmd="pwd")
    server.model.replies += [first, says("It is ", "work.")]
    done = await trio_agent("exec", "Where?", "-C", "work", *FULL_ACCESS)

    assert (done.status, done.out) == (0, "It is work.\n")
    assert f"Looking.\n$ pwd\n{tmp_path}/work\n-> exit code 0\nIt is work.\n" in done.err


@needs_bubblewrap
async def test_by_default_commands_are_sandboxed_and_nothing_can_be_approved(
    server, home, tmp_path
):
    escape = runs(f"touch {home}/escalated", sandbox_permissions="require_escalated")
    edit = patches("*** Add File: new\n+Hello")
    server.model.replies += [runs(f"touch made {home}/plain"), escape, edit, "Oh."]
    done = await trio_agent("exec", "Go")

    assert sorted(path.name for path in tmp_path.iterdir()) == ["made", "new"]
    assert [path.name for path in home.iterdir()] == ["threads"]
    assert "It was denied. Nobody is there to answer." in done.err
    assert f"add {tmp_path}/new\n@@ -0,0 +1 @@\n+Hello\n" in done.err


async def test_a_terminal_gets_the_text_as_it_streams_and_obeys_none_of_it(server):
    server.model.replies.append(says(ESCAPES, " end", stalls()))
    ours, theirs = pty.openpty()
    async with trio.lowlevel.FdStream(ours) as terminal, started("exec", "Go", stdout=theirs):
        os.close(theirs)

        assert await read_until(terminal, " end") == r"\x1b]0;title\x07 \x9b2J \u202eabc end"


async def test_no_output_or_error_steers_the_terminal(server):
    command = calls("exec_command", cmd=f"echo '{ESCAPES}'")
    server.model.replies += [thinks(ESCAPES) + command + calls(ESCAPES), fails(400, ESCAPES)]
    done = await trio_agent("exec", "Go", *FULL_ACCESS)

    assert done.err.count(r"\x1b]0;title") == 5
    assert done.err.replace("\n", "").isprintable()


async def test_json_has_the_events_that_scripts_know(server, home):
    command = calls("exec_command", cmd="echo é; exit 2")
    server.model.replies += [drops(), thinks("Hm.") + command, "Done."]
    done = await trio_agent("exec", "--json", "Go", *FULL_ACCESS)

    running = {"type": "command_execution", "id": "item_1", "command": "echo é; exit 2"}
    running |= {"status": "in_progress", "aggregated_output": "", "exit_code": None}
    ended = running | {"status": "failed", "aggregated_output": "é\n", "exit_code": 2}
    usage = {"input_tokens": 20, "cached_input_tokens": 0, "cache_write_input_tokens": 0}
    usage |= {"output_tokens": 10, "reasoning_output_tokens": 0}
    events = done.events
    assert events.pop(2)["type"] == "error"
    assert events == [
        {"type": "thread.started", "thread_id": only_thread(home)},
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"id": "item_0", "type": "reasoning", "text": "Hm."}},
        {"type": "item.started", "item": running},
        {"type": "item.completed", "item": ended},
        {
            "type": "item.completed",
            "item": {"id": "item_2", "type": "agent_message", "text": "Done."},
        },
        {"type": "turn.completed", "usage": usage},
    ]
    assert (done.status, done.err) == (0, "")


async def test_a_failed_turn_exits_with_1_and_prints_no_answer(server):
    server.model.replies += [says("Half") + calls("nothing"), fails(401), fails(401)]
    plain, as_json = await trio_agent("exec", "Go"), await trio_agent("exec", "--json", "Go")

    assert (plain.status, plain.out, as_json.status) == (1, "", 1)
    assert "Error: The server refused the API key" in plain.err
    assert as_json.events[-1]["error"]["code"] == "authentication_failed"


@pytest.mark.parametrize(
    ("arguments", "stdin", "prompt"),
    [
        ([], "\ufeffÇa va?", "Ça va?"),
        (["-"], "Hi", "Hi"),
        (["Sum up"], "a\nb\n", "Sum up\n\n<stdin>\na\nb\n</stdin>"),
    ],
)
async def test_piped_input_is_the_prompt_or_joins_it(server, arguments, stdin, prompt):
    server.model.replies.append("Done.")
    await trio_agent("exec", *arguments, stdin=stdin.encode())

    assert user_texts(server.model.requests[0])[-1] == prompt


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "cause"),
    [
        ([], b"", 2, "no prompt"),
        (["two", "words"], b"", 2, "in quotes"),
        (["review", "--base", ""], b"", 2, "It is empty"),
        (["Go", "--yolo", "-s", "read-only"], b"", 2, "cannot be read-only"),
        (["Go"], b"caf\xe9", 1, "UTF-8"),
        (["Go"], b"x" * 5_000_000, 1, "limit of 1,048,576"),
        (["resume", "unknown", "Go"], b"", 1, "no thread unknown"),
        (["Go", "--local", "-m", "gone.gguf"], b"", 1, "no model file 'gone.gguf'"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_bad_input_gets_a_clear_error(server, arguments, stdin, status, cause):
    done = await trio_agent("exec", *arguments, stdin=stdin)

    assert (done.status, done.out, server.model.requests) == (status, "", [])
    assert cause in done.err
    assert "Traceback" not in done.err


async def test_a_silent_pipe_is_explained_and_ctrl_c_ends_the_wait(server):
    async with started("exec", "Go", stdin=subprocess.PIPE) as process:
        await read_until(process.stderr, "< /dev/null")
        process.send_signal(signal.SIGINT)

        assert await process.wait() == -signal.SIGINT


async def test_ctrl_c_stores_the_turn_and_the_thread_can_be_resumed(server, home, tmp_path):
    server.model.replies += [says("Half", stalls()), "The rest."]
    (last := tmp_path / "last").write_text("An earlier answer.")
    async with started("exec", "Go", "-o", "last") as process:
        await read_until(process.stderr, "Half")
        process.send_signal(signal.SIGINT)

        assert await process.wait() == -signal.SIGINT
        assert await read_until(process.stderr) == "\n[interrupted]\n"
        assert await read_until(process.stdout) == last.read_text() == ""

    assert (await trio_agent("exec", "resume", only_thread(home), "Go on")).out == "The rest.\n"
    assert (await stored(home))[:4] == ["user: Go", "partial: Half", "turn_aborted", "user: Go on"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
async def test_a_signal_ends_the_command_tree(server, home, tmp_path, number):
    cmd = "trap '' TERM HUP; setsid sleep 600 & echo $$ $! > new; mv new pids; wait"
    server.model.replies += [calls("exec_command", cmd=cmd), "Fine."]
    async with started("exec", "--json", "Go", *FULL_ACCESS) as process:
        await eventually((tmp_path / "pids").exists)
        process.send_signal(number)
        assert await process.wait() == -number
        out = await read_until(process.stdout)

    await eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))
    assert (await trio_agent("exec", "resume", only_thread(home), "Go on")).status == 0
    killed = number == signal.SIGKILL
    assert (await stored(home))[2:4] == ["unknown" if killed else "interrupted", "turn_aborted"]
    assert ('"code":"interrupted"' in out) != killed


async def test_a_reader_that_never_reads_cannot_hold_up_a_signal(server, home):
    server.model.replies.append(says("x" * 500_000) + says("Half", stalls()))
    async with started("exec", "--json", "Go") as process:
        await read_until(process.stdout, "xxx")
        process.terminate()

        assert await process.wait() == -signal.SIGTERM
    assert (await stored(home))[-1] == "turn_aborted"


async def test_a_closed_pipe_interrupts_the_turn_quietly(server, home):
    server.model.then = says("More.") + calls("nothing")
    async with started("exec", "--json", "Go") as process:
        await read_until(process.stdout, "More.")
        await process.stdout.aclose()

        assert (await process.wait(), await read_until(process.stderr)) == (-signal.SIGPIPE, "")
    assert (await stored(home))[-1] == "turn_aborted"


async def test_an_answer_that_cannot_be_written_is_a_failure(server):
    server.model.replies.append("Hello.")
    async with (
        await trio.open_file("/dev/full", "w") as full,
        started("exec", "Go", stdout=full) as process,
    ):
        assert "No space left" in await read_until(process.stderr)
        assert await process.wait() == 1


async def test_an_ephemeral_thread_leaves_no_file(server, home):
    server.model.replies.append("Hello.")

    assert (await trio_agent("exec", "--ephemeral", "Hi")).out == "Hello.\n"
    assert list(home.iterdir()) == []


async def test_a_closed_stdout_is_refused(server):
    done = await trio.run_process(
        ["sh", "-c", '"$@" >&-', "sh", *TRIO_AGENT, "exec", "Go"], capture_stderr=True, check=False
    )

    assert (done.returncode, b"output is closed" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("answer", "status", "out"), [('{"n": 1}', 0, '{"n": 1}\n'), ("{}", 1, "")]
)
async def test_a_schema_and_an_image_can_be_given(server, tmp_path, answer, status, out):
    (tmp_path / "schema.json").write_text('{"required": ["n"]}', encoding="utf-8-sig")
    (tmp_path / "a.gif").write_bytes(b"GIF89a")
    server.model.replies.append(answer)
    done = await trio_agent("exec", "Count", "--output-schema", "schema.json", "-i", "a.gif")

    assert (done.status, done.out) == (status, out)
    assert server.model.requests[0]["input"][-1]["content"][1]["type"] == "input_image"
