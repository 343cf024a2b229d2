"""Patches, the turn's diff, plans and images, through a session."""

import shutil
import sys

import pytest
from helpers import of_type, outputs, until
from workbench import Approver, commit_all, git, needs_bubblewrap, open_in, patch_of, patches, runs

from nurseries.chaos import no_leaks
from trio_agent import BadRequest, FileStore, Image, PlanStep, ToolResult, tool
from trio_agent.testing import ScriptedModel, calls, fails, stalls

ADD = "*** Add File: new.txt\n+Hello"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.mark.parametrize(
    "reply",
    [
        patches(ADD),
        calls("apply_patch", input=patch_of(ADD)),
        runs(f"apply_patch <<'EOF'\n{patch_of(ADD)}\nEOF"),
    ],
    ids=["freeform", "function", "command"],
)
async def test_a_patch_applies_in_each_of_its_forms(work, reply):
    async with open_in(work, reply) as session:
        events = [event async for event in await session.start_turn("Go")]

    [change] = of_type(events, "files_changed")[0].changes
    assert (change.path, change.kind) == (str(work / "new.txt"), "add")
    assert (work / "new.txt").read_text() == "Hello\n"
    assert outputs(session)[0].text.endswith("A new.txt\n")
    assert "+Hello" in of_type(events, "turn_diff")[0].diff


async def test_a_patch_sent_as_a_command_waits_for_earlier_calls_and_later_ones_for_it(work):
    edit = patch_of("*** Update File: f\n-one\n+two")
    reply = runs("echo one > f") + runs(f"apply_patch <<'EOF'\n{edit}\nEOF") + runs("cat f")
    async with open_in(work, reply, mode="danger-full-access") as session:
        await session.run("Go")

    assert outputs(session)[2].text.endswith("two\n")


async def test_a_run_of_empty_lines_is_not_searched_for_a_patch_from_each(work):
    async with open_in(work, runs("\n" * 500_000 + "true")) as session:
        await session.run("Go")

    assert "is over 120,000 bytes" in outputs(session)[0].text


@pytest.mark.parametrize(("name", "kind"), [("gpt-5.5", "custom"), ("qwen", "function")])
async def test_only_a_model_that_takes_freeform_tools_is_offered_one(work, name, kind):
    model = ScriptedModel("Hi.", name=name)
    async with open_in(work, model=model) as session:
        await session.run("Go")

    assert {each["name"]: each["type"] for each in model.requests[0]["tools"]}[
        "apply_patch"
    ] == kind


async def test_a_patch_that_does_not_fit_changes_nothing_and_says_why(work):
    (work / "old.txt").write_text("one\n")
    async with open_in(work, patches(f"{ADD}\n*** Update File: old.txt\n-two\n+three")) as session:
        await session.run("Go")

    assert "does not match old.txt" in outputs(session)[0].text
    assert [path.name for path in work.iterdir()] == ["old.txt"]


@pytest.mark.parametrize(
    ("mode", "path"),
    [("read-only", "a"), ("workspace-write", "link/a"), ("workspace-write", ".git/a")],
)
@pytest.mark.parametrize("decision", ["approved", "denied"])
async def test_a_patch_beyond_the_sandbox_needs_approval(work, mode, path, decision):
    (work / "link").symlink_to("..")
    approver = Approver(decision)
    async with open_in(
        work, patches(f"*** Add File: {path}\n+x"), mode=mode, approver=approver
    ) as session:
        await session.run("Go")

    assert approver.asked[0].changes[0].path == str((work / path).resolve())
    assert (work / path).exists() == (decision == "approved")


@needs_bubblewrap
async def test_a_model_fixes_a_failing_test_and_git_takes_the_diff(work, tmp_path):
    (work / "calc.py").write_bytes(b"def add(a, b):\r\n    return a - b\r\n")
    (work / "test_calc.py").write_text("from calc import add\nassert add(2, 2) == 4\n")
    commit_all(work)
    shutil.copytree(work, tmp_path / "copy")
    check = runs(f"{sys.executable} -B test_calc.py")
    fix = patches("*** Update File: calc.py\n-    return a - b\n+    return a + b")
    async with open_in(work, check, fix, check, runs("echo Fixed > NEWS")) as session:
        diff = (await until(await session.start_turn("Fix the test"), "turn_diff")).diff

    assert [output.exit_code for output in outputs(session)] == [1, None, 0, 0]
    git(tmp_path / "copy", "apply", stdin=diff)
    assert (tmp_path / "copy" / "calc.py").read_bytes() == b"def add(a, b):\r\n    return a + b\r\n"
    assert (tmp_path / "copy" / "NEWS").read_text() == "Fixed\n"


@pytest.mark.parametrize("in_a_repository", [True, False])
async def test_a_missing_git_is_named_once_where_it_is_needed(work, monkeypatch, in_a_repository):
    (work / "f").touch()
    if in_a_repository:
        commit_all(work)
    monkeypatch.setenv("PATH", str(work))
    command = calls("exec_command", cmd="echo more >> f", shell="/bin/sh")
    async with open_in(work, command, command, mode="danger-full-access") as session:
        result = await session.run("Go")

    assert (work / "f").read_text() == "more\nmore\n"
    assert len(result.warnings) == in_a_repository
    assert all("Install the package git." in each for each in result.warnings)


async def test_an_interrupted_turns_diff_can_be_asked_for_until_the_next_turn(work):
    commit_all(work)
    async with open_in(work, runs("echo x > made"), stalls(), mode="danger-full-access") as session:
        turn = await session.start_turn("Go")
        await until(turn, "item_completed", 2)
        await turn.interrupt()

        assert "+++ b/made" in await session.diff()
        await (await session.start_turn("Next")).interrupt()


async def test_a_plan_is_an_event(work):
    plan = calls("update_plan", plan=[{"step": "Look", "status": "in_progress"}])
    async with open_in(work, plan) as session:
        event = await until(await session.start_turn("Go"), "plan_updated")

    assert event.plan == (PlanStep("Look", "in_progress"),)


async def test_an_image_reaches_the_model_and_the_store(work, tmp_path):
    (work / "a.png").write_bytes(PNG)
    model = ScriptedModel(calls("view_image", path="a.png"), "A cat.")
    async with open_in(work, model=model, store=FileStore(tmp_path)) as session:
        await session.run("Look")

    image = model.requests[1]["input"][-1]["output"][1]
    assert image == {"type": "input_image", "image_url": Image.from_bytes(PNG).url}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("page.png", "not a PNG"),
        ("gone", "No such file"),
        (".", "Is a directory"),
        pytest.param("d/" * 2050, "4,096 characters", id="long"),
        ("/dev/zero", "regular"),
        ("key", "credentials"),
    ],
)
async def test_what_is_no_image_or_is_hidden_is_not_shown(work, home, path, cause):
    (work / "page.png").write_text("<html>")
    (home / "secret.png").write_bytes(PNG)
    (work / "key").symlink_to(home / "secret.png")
    with no_leaks(allow=["thread"]):
        async with open_in(work, calls("view_image", path=path)) as session:
            await session.run("Look")

    assert (outputs(session)[0].images, cause in outputs(session)[0].text) == ((), True)


async def test_an_image_that_the_server_refuses_costs_one_turn(work, tmp_path):
    def refuse_images(request):
        return fails(400, "Invalid image") if "input_image" in str(request) else "Fine."

    camera = tool(lambda: ToolResult("Here.", images=[Image.from_bytes(PNG)]), name="camera")
    model, store = ScriptedModel(calls("camera"), then=refuse_images), FileStore(tmp_path)
    async with open_in(work, model=model, tools=[camera], store=store) as session:
        assert isinstance((await session.run("Look")).error, BadRequest)
        assert (await session.run("Never mind")).text == "Fine."
    async with open_in(work, model=model, store=store, resume=session.id) as session:
        assert (await session.run("After a resume")).text == "Fine."

    assert "An image is left out here" in str(model.requests[-1])
