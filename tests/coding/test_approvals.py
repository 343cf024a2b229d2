"""What runs, what asks and what is refused."""

import socket
from pathlib import Path

import pytest
from helpers import eventually, of_type, outputs, until
from workbench import Approver, needs_bubblewrap, open_in, patches, runs, types

from trio_agent import (
    Constraints,
    Denied,
    ExecApproval,
    GranularApproval,
    PatchApproval,
    RefreshConfig,
    Settings,
    wait_for_op,
)
from trio_agent.testing import calls

pytestmark = needs_bubblewrap

ESCAPE = runs("echo x >> ../out", sandbox_permissions="require_escalated", justification="I must.")


def policy(name):
    return Settings(approval_policy=name)


def lines_written(work):
    return (work.parent / "out").read_text().count("x") if (work.parent / "out").exists() else 0


def with_rules(tmp_path, text):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "a.rules").write_text(text)
    return {"rules": [tmp_path / "rules"]}


async def test_by_default_a_command_writes_in_the_workspace_alone_with_no_question(work):
    approver = Approver()
    async with open_in(work, runs("touch made; echo x > ../out"), approver=approver) as session:
        await session.run("Go")

    assert ((work / "made").exists(), lines_written(work), approver.asked) == (True, 0, [])
    assert outputs(session)[0].text.endswith("The sandbox may have caused this.")


async def test_without_a_sandbox_the_command_is_refused_and_the_user_warned(work, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name, **_: "/bin/sh" if name == "bash" else None)
    async with open_in(work, runs("touch made")) as session:
        result = await session.run("Go")

    assert "bubblewrap" in result.warnings[0]
    assert (outputs(session)[0].status, list(work.iterdir())) == ("failed", [])


@pytest.mark.parametrize(
    ("decisions", "lines", "told"),
    [
        (["approved", "denied"], 1, "The user said no."),
        (["approved_for_session"], 2, "code 0"),
        ([Denied("Use the cache."), Denied("Still no.")], 0, "Still no."),
        ([True, None], 0, "Getting an answer failed."),
        ([], 0, "Getting an answer failed."),
    ],
    ids=["once", "for the session", "with a reason", "no decision", "a crash"],
)
async def test_an_escalation_runs_only_as_far_as_it_is_approved(work, decisions, lines, told):
    approver = Approver(*decisions)
    async with open_in(work, ESCAPE, ESCAPE, approver=approver) as session:
        assert (await session.run("Go")).text == "Done."

    request = approver.asked[0]
    assert (request.command, request.cwd) == ("echo x >> ../out", str(work))
    assert (request.escalated, request.justification) == (True, "I must.")
    assert (lines_written(work), approver.decisions) == (lines, [])
    assert told in outputs(session)[1].text


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"approver": None}, "Nobody is there"),
        ({"settings": policy("never")}, "allows no such question"),
        ({"settings": policy(GranularApproval(sandbox_approval=False))}, "allows no such question"),
        ({"constraints": Constraints(sandbox_mode=["workspace-write"])}, "constraints"),
    ],
)
async def test_a_question_that_cannot_be_put_is_a_denial(work, options, told):
    outside = patches("*** Add File: ../out\n+x")
    options = {"approver": Approver("approved", "approved"), **options}
    async with open_in(work, ESCAPE, outside, **options) as session:
        await session.run("Go")

    assert [told in output.text for output in outputs(session)] == [True, True]
    assert lines_written(work) == 0


async def test_the_decision_abort_interrupts_the_turn(work):
    async with open_in(work, ESCAPE, approver=Approver("abort")) as session:
        assert (await session.run("Go")).status == "interrupted"

    assert (lines_written(work), outputs(session)[0].status) == (0, "interrupted")


async def test_a_client_answers_by_op_and_only_the_right_op_counts(work):
    async with open_in(work, ESCAPE, approver=wait_for_op) as session:
        events, turn = session.subscribe(), await session.start_turn("Go")
        request_id = (await until(turn, "request_opened")).request_id
        wrong = [
            await session.submit(PatchApproval(request_id, "approved")),
            await session.submit(ExecApproval("other", "approved")),
        ]
        await session.submit(ExecApproval(request_id, "approved"))
        wrong.append(await session.submit(ExecApproval(request_id, "denied")))

        assert (await until(turn, "request_resolved")).answer == "approved"
        assert [(await until(events, "error")).submission_id for _ in wrong] == wrong
        await turn.result()
    assert lines_written(work) == 1


async def test_an_interrupt_resolves_a_pending_approval_and_beats_a_late_one(work):
    async with open_in(work, ESCAPE, approver=wait_for_op) as session:
        turn = await session.start_turn("Go")
        request_id = (await until(turn, "request_opened")).request_id
        turn.interrupt_nowait()
        await session.submit(ExecApproval(request_id, "approved"))
        events = [event async for event in turn]

    assert [event.answer for event in of_type(events, "request_resolved")] == [None]
    assert lines_written(work) == 0


async def test_on_failure_offers_to_run_a_denied_command_again_outside(work):
    options = {"approver": Approver("approved"), "settings": policy("on-failure")}
    async with open_in(work, runs("exit 1"), runs("echo x >> ../out"), **options) as session:
        await session.run("Go")

    assert ([each.exit_code for each in outputs(session)], lines_written(work)) == ([1, 0], 1)


async def test_untrusted_asks_before_all_but_plain_reads(work):
    approver = Approver("denied", "denied", "denied")
    disguised = runs("ls", shell="/usr/bin/python3")
    replies = runs("ls"), runs("touch made"), disguised, patches("*** Add File: new\n+x")
    async with open_in(work, *replies, approver=approver, settings=policy("untrusted")) as session:
        await session.run("Go")

    assert [each.command for each in approver.asked[:2]] == ["touch made", "/usr/bin/python3 -c ls"]
    assert (approver.asked[2].changes[0].kind, list(work.iterdir())) == ("add", [])


async def test_a_destructive_command_asks_and_then_stays_in_the_sandbox(work):
    for path in (work / "mine", work.parent / "theirs"):
        path.touch()
    approver = Approver("approved")
    async with open_in(work, runs("rm -f mine ../theirs"), approver=approver) as session:
        await session.run("Go")

    assert not approver.asked[0].escalated
    assert ((work / "mine").exists(), (work.parent / "theirs").exists()) == (False, True)


async def test_rules_forbid_and_ask_and_never_lift_the_sandbox(work, tmp_path):
    rules = with_rules(
        tmp_path,
        'prefix_rule(["mkdir"], decision="forbidden", justification="Not here.")\n'
        'prefix_rule(["ln"], decision="prompt")\nprefix_rule(["touch"])',
    )
    escalated = runs("touch ../out", sandbox_permissions="require_escalated")
    replies = runs("ls && mkdir $HOME/x"), runs("ln -s a b"), runs("touch ../out"), escalated
    approver = Approver("denied", "denied")
    async with open_in(work, *replies, workspace=rules, approver=approver) as session:
        await session.run("Go")

    assert "Not here." in outputs(session)[0].text
    assert [each.command for each in approver.asked] == ["ln -s a b", "touch ../out"]
    assert (list(work.iterdir()), (tmp_path / "out").exists()) == ([], False)


@pytest.mark.parametrize("make", [Path.exists, Path.touch], ids=["missing folder", "file"])
async def test_a_new_rule_spares_the_question_now_and_in_later_sessions(work, tmp_path, make):
    make(tmp_path / "rules")
    options = {"workspace": {"rules": [tmp_path / "rules"]}, "settings": policy("untrusted")}
    first = runs("touch -m a", prefix_rule=["touch", "-m"])
    approver = Approver("approved_with_rule")
    async with open_in(work, first, runs("touch -m b"), approver=approver, **options) as session:
        await session.run("Go")
    async with open_in(work, runs("touch -m c"), **options) as session:
        await session.run("Go")

    assert [each.proposed_rule for each in approver.asked] == [("touch", "-m")]
    assert sorted(path.name for path in work.iterdir()) == ["a", "b", "c"]


@pytest.mark.parametrize("typed", [["ec", "\x03", "mkdir x\n"], ["ec\x03mkdir x\n"]])
async def test_a_line_that_ctrl_c_dropped_does_not_disguise_the_next(work, tmp_path, typed):
    rules = with_rules(tmp_path, 'prefix_rule(["mkdir"], decision="forbidden")')
    reader = runs("trap '' INT; touch ready; cat", tty=True, yield_time_ms=0)
    async with open_in(work, reader, "Running.", *map(types, typed), workspace=rules) as session:
        await session.run("Start it")
        await eventually((work / "ready").exists)
        await session.run("Type")

    assert "A rule forbids `mkdir`" in outputs(session)[-1].text


async def test_typing_into_a_shell_is_no_way_around_a_rule_or_a_question(work, tmp_path):
    rules = with_rules(tmp_path, 'prefix_rule(["mkdir"], decision="forbidden")')
    shell = runs("sh", tty=True, yield_time_ms=0, sandbox_permissions="require_escalated")
    approver = Approver("approved", "denied")
    replies = shell, types("mkdir x\n"), types("echo x >> ../out\n")
    async with open_in(work, *replies, workspace=rules, approver=approver) as session:
        await session.run("Go")

    assert approver.asked[1].terminal_id is not None
    assert (list(work.iterdir()), lines_written(work)) == ([], 0)


@pytest.mark.parametrize(
    ("decision", "lines"), [("denied", 0), ("approved", 1), ("approved_for_session", 2)]
)
async def test_granted_permissions_last_for_the_turn_or_the_session(work, decision, lines):
    (work.parent / "out").touch()
    ask = calls("request_permissions", permissions={"file_system": {"write": ["../out"]}})
    write, approver = runs("echo x >> ../out"), Approver(decision)
    async with open_in(work, ask, write, "Done.", write, approver=approver) as session:
        await session.run("One")
        await session.run("Two")

    assert approver.asked[0].writable == (str(work.parent / "out"),)
    assert lines_written(work) == lines


async def test_a_granted_path_cannot_be_turned_into_a_link_to_another(work):
    ask = calls("request_permissions", permissions={"file_system": {"write": ["cache"]}})
    approver = Approver("approved_for_session")
    async with open_in(work, ask, "Done.", runs("echo x >> ../out"), approver=approver) as session:
        await session.run("One")
        (work / "cache").symlink_to("..")  # as a background terminal could
        await session.run("Two")

    assert (outputs(session)[1].exit_code, lines_written(work)) == (1, 0)


async def test_a_network_rule_that_denies_beats_an_allowed_host(work, tmp_path):
    deny = 'network_rule(host="localhost", protocol="http", decision="forbidden")'
    script = "p=${HTTP_PROXY##*:}; exec 3<>/dev/tcp/127.0.0.1/${p%/}; "
    script += (
        "printf 'CONNECT localhost:%s HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' {port} >&3; head -1 <&3"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = runs(script.replace("{port}", str(listener.getsockname()[1])))
        for rules, status in (({}, " 200"), (with_rules(tmp_path, deny), " 403")):
            async with open_in(
                work, connect, workspace={"network": ["localhost"], **rules}
            ) as session:
                first, second = [(await session.run("Go")).ending for _ in range(2)]

            assert status in outputs(session)[0].text
            assert (first.proxy_allowed, first.proxy_blocked) == ((0, 1) if rules else (1, 0))
            assert (second.proxy_allowed, second.proxy_blocked) == (0, 0)


async def test_a_refresh_reads_the_rules_again_and_keeps_them_if_they_are_broken(work, tmp_path):
    workspace = with_rules(tmp_path, "")
    (file,) = tmp_path.rglob("*.rules")
    async with open_in(work, *[runs("true"), "Done."] * 3, workspace=workspace) as session:
        events = session.subscribe()
        for text in ("", 'prefix_rule(pattern=["true"], decision="forbidden")', "oops("):
            file.write_text(text)
            await session.submit(RefreshConfig())
            await session.run("Go")

        assert [each.status for each in outputs(session)] == ["completed", "failed", "failed"]
        assert "stay as they were" in (await until(events, "warning")).message


SHELL = runs("sh", tty=True, yield_time_ms=0)


@pytest.mark.parametrize("pieces", [["rm ", "-rf d\n"], ["cd .\rrm -rf d\r"]])
async def test_a_line_is_judged_whole_however_it_is_typed(work, pieces):
    (work / "d").mkdir()
    async with open_in(work, SHELL, *map(types, pieces)) as session:
        await session.run("Go")

    assert ((work / "d").exists(), "needs approval" in outputs(session)[-1].text) == (True, True)


async def test_a_terminal_that_keeps_an_earlier_turns_grant_takes_no_input_unasked(work):
    ask = calls("request_permissions", permissions={"file_system": {"write": [".."]}})
    approver = Approver("approved", "denied")
    async with open_in(
        work, ask, SHELL, "Done.", types("echo x >> ../out\n"), approver=approver
    ) as session:
        await session.run("One")
        await session.run("Two")

    assert (approver.asked[1].escalated, lines_written(work)) == (True, 0)


async def test_an_approval_is_for_the_folder_that_a_link_led_to(work):
    (work / "link").symlink_to(".")
    escape = runs("echo x >> out", workdir="link", sandbox_permissions="require_escalated")
    approver = Approver("approved_for_session", "denied")
    async with open_in(work, escape, runs("ln -sfn .. link"), escape, approver=approver) as session:
        await session.run("Go")

    assert ([each.cwd for each in approver.asked], lines_written(work)) == (
        [str(work), str(work.parent)],
        0,
    )


async def test_a_login_profile_does_not_bring_a_withheld_key_back(work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    (work / ".profile").write_text("export OPENAI_API_KEY=sk-again PLAIN=kept")
    async with open_in(work, runs('echo "[$OPENAI_API_KEY$PLAIN]"', login=True)) as session:
        await session.run("Go")

    assert "[kept]" in outputs(session)[0].text
