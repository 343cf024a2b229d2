"""Commands that outlive their call, and the user's own."""

import pytest
from helpers import eventually, is_running, of_type, outputs, until, user_texts, waiting
from workbench import needs_bubblewrap, open_in, printed, runs, types

from trio_agent import CleanBackgroundTerminals, InvalidInput, RunUserShellCommand, ShellCommand
from trio_agent.testing import ScriptedModel, calls, open_checked_session, says, stalls

FULL = "danger-full-access"
SERVER = runs("echo $$ > pid; echo up; exec sleep 600", yield_time_ms=0)
MODES = [FULL, pytest.param("workspace-write", marks=needs_bubblewrap)]


async def server_pid(work):
    await eventually(lambda: (work / "pid").exists() and (work / "pid").read_text())
    return int((work / "pid").read_text())


@pytest.mark.parametrize("mode", MODES)
async def test_a_model_can_type_into_a_terminal(work, mode):
    start = runs('test -t 0 && read name && echo "Hello, $name"', tty=True, yield_time_ms=0)
    async with open_in(work, start, types("Ada\n", yield_time_ms=20_000), mode=mode) as session:
        await session.run("Go")
        first, second = outputs(session)

        assert "Process running with session ID" in first.text
        assert (second.exit_code, printed(second)) == (0, "Ada\r\nHello, Ada\r\n")
        assert session.terminals == {}


async def test_what_one_response_types_arrives_in_order(work):
    def three_pieces(request):
        last = types("\n", yield_time_ms=20_000)
        return types("a")(request) + types("b")(request) + last(request)

    start = runs('echo $$ > pid; read line; echo "$line" > typed', tty=True, yield_time_ms=0)
    async with open_in(work, start, "Running.", three_pieces, mode=FULL) as session:
        await session.run("Start it")
        await server_pid(work)
        await session.run("Type")

    assert (work / "typed").read_text() == "ab\n"


@pytest.mark.parametrize("tty", [False, True])
async def test_ctrl_c_ends_a_background_command(work, tty):
    async def started():
        await server_pid(work)

    start = runs("echo $$ > pid; exec sleep 600", tty=tty, yield_time_ms=0)
    async with open_in(
        work, start, "Running.", types("\x03", yield_time_ms=20_000), mode=FULL
    ) as session:
        await session.run("Start it")
        await started()
        await session.run("Stop it")

        assert ("code 130" if tty else "was stopped") in outputs(session)[1].text


async def test_output_between_calls_is_published_and_kept_for_the_next_one(work):
    start = runs("until [ -e go ]; do sleep 0.01; done; echo later; exit 4", yield_time_ms=0)
    async with open_in(work, start, "Running.", types(""), types(""), mode=FULL) as session:
        await session.run("Start it")
        [terminal_id], events = session.terminals, session.subscribe()
        (work / "go").touch()
        output, ending = await events.receive(), await events.receive()
        await session.run("And?")

    assert (output.terminal_id, output.text, output.turn_id) == (terminal_id, "later\n", None)
    assert (ending.type, ending.exit_code) == ("terminal_ended", 4)
    _, read, again = outputs(session)
    assert (read.exit_code, printed(read)) == (4, "later\n")
    assert f"There is no session {terminal_id}" in again.text


async def test_a_background_terminal_survives_an_interrupt_until_it_is_cleaned(work):
    async with open_in(work, SERVER, types("", yield_time_ms=300_000), mode=FULL) as session:
        events, turn = session.subscribe(), await session.start_turn("Go")
        await until(turn, "raw_response_completed", 2)
        pid = await server_pid(work)
        await turn.interrupt()

        assert (outputs(session)[1].status, is_running(pid)) == ("interrupted", True)
        assert list(session.terminals.values()) == ["echo $$ > pid; echo up; exec sleep 600"]
        await session.submit(CleanBackgroundTerminals())
        await until(events, "terminal_ended")
        assert (is_running(pid), session.terminals) == (False, {})


async def test_closing_the_session_ends_a_terminal_that_ignores_sigterm(work):
    start = runs("trap '' TERM; echo $$ > pid; exec sleep 600", yield_time_ms=0)
    async with open_in(work, start, mode=FULL) as session:
        await session.run("Go")
        pid = await server_pid(work)

    assert not is_running(pid)


async def test_a_command_with_no_terminal_takes_no_input(work):
    async with open_in(
        work, SERVER, types("x"), calls("write_stdin", session_id=1), mode=FULL
    ) as session:
        await session.run("Go")

    assert "tty=true" in outputs(session)[1].text
    assert "There is no session 1." in outputs(session)[2].text


async def test_background_terminals_have_a_limit(work, monkeypatch):
    monkeypatch.setattr("trio_agent.tools.coding.background.MAX_TERMINALS", 1)
    async with open_in(work, SERVER, SERVER, mode=FULL) as session:
        await session.run("Go")

        assert len(session.terminals) == 1
        assert "background terminals already" in outputs(session)[1].text


async def test_the_users_command_has_no_sandbox_and_the_model_is_told(work):
    model = ScriptedModel(says("Half", stalls()), "I see.")
    async with open_in(work, model=model, mode="read-only") as session:
        events, old = session.subscribe(), await session.start_turn("Go")
        await until(old, "text_delta")
        turn_id = await session.submit(RunUserShellCommand("touch ../made; echo hi; exit 3"))

        assert (await until(events, "turn_complete")).turn_id == turn_id
        assert (await old.result()).ending.reason == "replaced"
        await session.run("What happened?")

    assert (work.parent / "made").exists()
    assert (
        "exit 3\n</command>\n<result>\nExit code: 3\nOutput:\nhi\n"
        in user_texts(model.requests[1])[-2]
    )


async def test_an_interrupted_user_command_is_killed_and_its_output_kept(work):
    async with open_in(work) as session:
        turn = await session.start_shell("trap '' TERM; echo $$; sleep 600")
        pid = (await until(turn, "tool_output_delta")).text
        await turn.interrupt()
        waiting_turn = await session.start_shell("never run")
        await waiting_turn.interrupt()

        first, second = (item for item in session.history if isinstance(item, ShellCommand))
        assert (first.output, first.exit_code, second.command) == (pid, None, "never run")
    assert not is_running(int(pid))


async def test_terminal_ops_need_a_workspace():
    async with open_checked_session(ScriptedModel()) as session:
        events = session.subscribe()
        await session.submit(CleanBackgroundTerminals())
        with pytest.raises(InvalidInput, match="no workspace"):
            await session.start_shell("true")

        assert "no workspace" in of_type(waiting(events), "error")[0].error.message
