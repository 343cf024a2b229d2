"""The interactive terminal, as a user meets it. One process serves many checks, to save time."""

import json
import signal
import sys
from pathlib import Path

import pytest
import trio
from agents_script import WAIT, spawns, tree_model
from commands import trio_agent
from helpers import eventually, is_running, outline, user_texts
from terminal_rig import CTRL_C, CTRL_D, DOWN, ENTER, ESC, IDLE, LISTENING, TAB, UP, in_a_terminal
from workbench import commit_all, patches, runs

from trio_agent import FileStore, load_history
from trio_agent.testing import ScriptedModel, calls, fails, says, serve, stalls, thinks, uses, waits

FULL_ACCESS = ("-s", "danger-full-access")
HOSTILE = "\x1b]0;title\x07\x9b2J\u202eabc"
SPELT = r"\x1b]0;title\x07\x9b2J\u202eabc"
FAKE_MCP = Path(__file__).parent.parent / "mcp_client" / "fake_mcp_server.py"
STUBBORN = "trap '' TERM HUP; echo $$ > new; mv new pid; echo live-$((6*7)); sleep 600"


async def stored():
    [thread] = await FileStore().list()
    return outline(await load_history(FileStore(), thread.id))


def cell_at(terminal, text):
    rows = terminal.visible.split("\n")
    y = next(y for y, row in enumerate(rows) if text in row)
    return terminal.screen.buffer[y][rows[y].index(text)]


async def test_a_turn_is_approved_steered_interrupted_and_resumed(server, home, tmp_path):
    (tmp_path / "a.py").write_text("old\n")
    plan = calls("update_plan", plan=[{"step": "Mend it", "status": "in_progress"}])
    edit = patches("*** Update File: a.py\n@@\n-old\n+new")
    server.model.replies += [
        thinks("Pondering.") + says("# Title\n\nSome **bo", "ld** `Vec<T>`\n") + plan + edit,
        runs(STUBBORN, yield_time_ms=30_000) + uses(input_tokens=68_000, output_tokens=0),
        "Welcome back.",
    ]
    async with in_a_terminal("Fix it", "-a", "untrusted", *FULL_ACCESS, lines=50) as terminal:
        await terminal.shows("Make these changes?", "1 -old", "1 +new")
        assert (tmp_path / "a.py").read_text() == "old\n"
        await terminal.answer("Make these changes?", "y")
        await terminal.answer("Run this command?", ENTER)
        await terminal.shows("└ live-42", "75% context left", "gpt-5 · danger-full-access")
        await terminal.type("Use tabs", UP, DOWN, ENTER)  # an arrow starts as Esc does
        await terminal.shows("↳ Use tabs")
        await terminal.type("/compact", ENTER)
        await terminal.shows("A turn is running")
        await terminal.type(ESC)
        await terminal.shows("Interrupted in", " ms.", IDLE)

        assert not is_running((tmp_path / "pid").read_text().strip())
        assert "↳" not in terminal.text
        for once in (
            "Pondering.",
            "Some bold Vec<T>",
            "▸ Mend it",
            "Edited a.py +1 -1",
            "Use tabs",
        ):
            assert terminal.text.count(once) == 1, once
        assert cell_at(terminal, "bold").bold
        assert (cell_at(terminal, "-old").fg, cell_at(terminal, "+new").fg) == ("red", "green")
        await terminal.type(CTRL_D)
        assert await terminal.exit_status() == 0
        await terminal.shows("To go on: trio-agent resume")
    assert "user: Use tabs" in await stored()
    assert (home / "history.jsonl").stat().st_mode & 0o777 == 0o600

    async with in_a_terminal("resume", lines=50) as terminal:
        await terminal.answer("just now  Fix it", "nothing like it")
        await terminal.until(lambda: "Fix it" not in terminal.text)
        await terminal.type("\x15fix", ENTER)
        await terminal.shows("Some bold", "+new", "▸ Mend it", "└ live-42", "Interrupted", IDLE)
        await terminal.type(UP, UP, ENTER)
        await terminal.shows("Welcome back.")
    assert user_texts(server.model.requests[-1]).count("Use tabs") == 2


async def test_no_text_steers_the_terminal_or_hides_in_an_approval(server, tmp_path):
    long_script = "\n".join(f"echo line-{n}" for n in range(60))
    server.model.replies += [
        thinks(HOSTILE) + says(f"{HOSTILE} &#x202e; [a](http://b)\n```{HOSTILE}\n{HOSTILE}\n```"),
        runs(f"printf '{HOSTILE}' #\r\u200bhidden", justification=f"{HOSTILE}\nReason: fine"),
        patches(f"*** Add File: {HOSTILE}\n+{HOSTILE}"),
        runs(f"touch made\n{long_script}"),
        calls(HOSTILE),
        fails(400, HOSTILE),
    ]
    async with in_a_terminal("Talk", "-a", "untrusted", *FULL_ACCESS) as terminal:
        await terminal.shows("http://b", IDLE)
        await terminal.type("Act", ENTER)
        await terminal.shows(rf"$ printf '{SPELT}' #\r\u200bhidden", rf"{SPELT}\nReason: fine")
        await terminal.answer("Run this command?", "y")
        await terminal.answer(f"Add {SPELT} +1", "y")
        await terminal.shows("Scroll up to read all", *(f"> echo line-{n}\n" for n in range(60)))
        await terminal.answer("touch made", "\x1b[200~y\x1b[201~", "w")
        await terminal.answer("instead?", "Too long", ENTER)
        await terminal.shows(f"└ {SPELT}", f"(HTTP 400): {SPELT}", IDLE)

    assert not (tmp_path / "made").exists()
    assert "Too long" in json.dumps(server.model.requests[-1])
    assert terminal.screen.title == ""
    assert not {"\x07", "\x9b", "\u202e"} & set(terminal.received.decode())


async def test_input_commands_and_resizing(server, home, tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    commit_all(tmp_path)
    verdict = {"findings": [], "overall_correctness": "patch is correct"}
    server.model.replies += [
        "word " * 30 + "end.",
        runs("echo two >> a.txt; exec sleep 600", yield_time_ms=250),
        "It runs.",
        json.dumps(verdict | {"overall_explanation": "All is well."}),
        says("A summary.", waits((compacted := trio.Event()).wait)),
        "Held, then answered.",
    ]
    async with serve(ScriptedModel("From the other.")) as other:
        (home / "config.toml").write_text(
            f'model_providers.other.base_url = "{other.base_url}"\n'
            f'model_providers.keyless = {{ base_url = "{other.base_url}", env_key = "NO_KEY" }}'
        )
        async with in_a_terminal(*FULL_ACCESS, "-c", "compaction=local") as terminal:
            await terminal.shows("100% context left")
            await terminal.type("dropped", CTRL_C, "/he", TAB)
            await terminal.send("", "/rollback", "Ctrl-J")
            await terminal.send("/model gpt-4o high", "gpt-4o high · danger")
            await terminal.send("/nonsense", "There is no command /nonsense")
            await terminal.send("!echo mine-$((1+1))", "You ran", "└ mine-2")
            await terminal.send("\x1b[200~é1\r2\x1b[201~\x1b\rx3\x1b[D\x7f\x05\\\r4", "end.")
            request = server.model.requests[-1]
            assert (request["model"], request["reasoning"]) == ("gpt-4o", {"effort": "high"})
            assert user_texts(request)[-1] == "é1\n2\n3\n4"

            terminal.resize(200, 30)
            await terminal.shows("word " * 30 + "end.")
            assert terminal.visible.count(IDLE) == 1
            await terminal.send("Serve", "goes on in the background", "It runs.", "1 terminal")
            await terminal.send("/terminals", "Background terminals\n")
            await terminal.send("/terminals stop", "has ended")
            await terminal.send("/diff", "2 +two")
            await terminal.send("/rollback files", "Rolled back 1 turn")
            assert (tmp_path / "a.txt").read_text() == "one\n"
            await terminal.send("/review", "All is well.")
            await terminal.type("/compact", ENTER, "Next", ENTER)
            await terminal.shows("Compacting", "↳ Next")
            compacted.set()
            await terminal.shows("Compacted the thread", "Held, then answered.", IDLE)

            await terminal.type("/perm", ENTER)
            await terminal.answer("What may the model do?", "1")
            await terminal.shows("· read-only ·")
            await terminal.send("/provider keyless", "needs a key in NO_KEY")
            await terminal.send("/provider other small", "other/small")
            await terminal.send("/new", "New thread")
            await terminal.send("Who?", "From the other.")
            assert "Next" not in user_texts(other.model.requests[0])
            await terminal.type(CTRL_C)
            await terminal.shows("Ctrl-C again")
            await terminal.type(CTRL_C)
            assert await terminal.exit_status() == 0


async def test_trust_questions_forms_and_a_sub_agents_approval(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".trio-agent").mkdir()
    (home / "config.toml").write_text("# Mine.")
    arguments = ["-SI", str(FAKE_MCP), json.dumps({"log": str(tmp_path / "log")})]
    (tmp_path / ".trio-agent/config.toml").write_text(
        "features = { multi_agent = true, default_mode_request_user_input = true }\n"
        f'[mcp_servers.fake]\ncommand = "{sys.executable}"\nargs = {json.dumps(arguments)}\n'
        "required = true"
    )
    options = [{"label": "Red"}, {"label": "Blue"}]
    question = {"id": "c", "header": "Colour", "question": "Which colour?", "options": options}
    fields = {"age": {"type": "integer", "minimum": 1}, "sure": {"type": "boolean"}}
    form = {"type": "object", "properties": fields, "required": ["age"]}
    asks = [calls("request_user_input", questions=[question])]
    asks += [calls("mcp__fake__ask", requestedSchema=form), spawns("helper"), WAIT]
    typing = trio.Event()
    childs = [waits(typing.wait) + runs("touch made"), runs("touch second")]
    async with serve(tree_model({"/root": asks, "/root/helper": childs})) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        async with in_a_terminal("Go", "-a", "untrusted", *FULL_ACCESS) as terminal:
            await terminal.shows("Do you trust this folder?")
            assert not (tmp_path / "log").exists()
            await terminal.answer("trust", "a")
            await terminal.answer("Which colour?", DOWN, ENTER)
            await terminal.answer("The MCP server fake needs you", "y")
            await terminal.answer("? age", "0", ENTER)
            await terminal.answer("Give at least 1", "7", ENTER)
            await terminal.answer("? sure", "2")
            await terminal.shows("Waiting for the other agents")
            await terminal.type("half a steer")
            await terminal.shows("half a steer")
            typing.set()
            await terminal.answer("/root/helper asks: Run this command?", "y")
            await terminal.shows("$ touch second", LISTENING)
            await terminal.type(ESC)
            await terminal.shows("Interrupted in", "Agent /root/helper interrupted", "half a steer")
            await terminal.send("\x15/agents", "/root/helper  interrupted")

    sent = json.dumps(server.model.requests).replace("\\", "").replace(" ", "")
    assert '"answers":["Blue"]' in sent
    assert '"content":{"age":7,"sure":false}' in sent
    assert ((tmp_path / "made").exists(), (tmp_path / "second").exists()) == (True, False)
    trust = f'# Mine.\n[projects."{tmp_path}"]\ntrust_level = "trusted"\n'
    assert (home / "config.toml").read_text() == trust


@pytest.mark.parametrize("how", ["SIGTERM", "the window closes"])
async def test_an_end_from_outside_aborts_the_turn_and_stores_it(server, tmp_path, how):
    server.model.replies.append(runs(STUBBORN, yield_time_ms=30_000))
    async with in_a_terminal("Go", *FULL_ACCESS) as terminal:
        await terminal.shows("└ live-42")
        if how == "SIGTERM":
            terminal.process.terminate()
            assert await terminal.exit_status() == -signal.SIGTERM
            assert "Interrupted" in terminal.text
        else:
            await terminal.hang_up()
            assert await terminal.process.wait() == -signal.SIGHUP

    assert not is_running((tmp_path / "pid").read_text().strip())
    assert (await stored())[-2:] == ["interrupted", "turn_aborted"]


async def test_a_terminal_that_takes_no_output_cannot_hold_up_an_interrupt(server, home):
    flood = says(*["x" * 2000 + "\n\n"] * 60) + runs("touch running; sleep 600")
    server.model.replies += [flood, stalls()]
    async with in_a_terminal(*FULL_ACCESS) as terminal:
        await terminal.shows("context left")
        async with terminal.reading:
            await terminal.type("Go", ENTER)
            await eventually(Path("running").exists)
            await terminal.type(ESC)
            [path] = (home / "threads").iterdir()
            await eventually(lambda: "turn_aborted" in path.read_text())
            terminal.process.terminate()

            assert await terminal.process.wait() == -signal.SIGTERM


async def test_what_is_missing_is_named(server):
    piped = await trio_agent("exce")
    without_rich = "import sys; sys.modules['rich'] = None; import trio_agent.__main__"
    async with in_a_terminal(program=[sys.executable, "-c", without_rich]) as terminal:
        assert await terminal.process.wait() == 1
        await terminal.shows("extra")

    assert terminal.text == (
        "Error: For a conversation, install trio-agent with its `terminal` extra."
    )
    assert (piped.status, "'exce' is no command" in piped.err) == (2, True)
