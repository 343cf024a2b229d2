import json

import pytest
import trio
from agents_script import WAIT, spawns, speaker, tree_model
from helpers import add, nap, of_type, open_in_memory, outline, outputs, until, user_texts, waiting
from scenarios import guarded, shielded, stubborn
from workbench import needs_bubblewrap, runs

from trio_agent import (
    Constraints,
    Extension,
    FileStore,
    Hook,
    InterAgentCommunication,
    InterruptTree,
    LimitReached,
    Limits,
    MemoryStore,
    Settings,
    StoreError,
    SubAgents,
    ThreadSettings,
    ToolApproval,
    Workspace,
    fork_thread,
    load_history,
    open_session,
    wait_for_op,
)
from trio_agent.testing import calls, fails, open_checked_session, pauses, says, stalls

TOOLS = [add, nap, guarded, shielded, stubborn]


def open_tree(model, opener=open_checked_session, **options):
    return opener(model, **{"tools": TOOLS, "sub_agents": SubAgents(), **options})


def mail_of(history):
    return [(item.kind, item.author, item.text) for item in history if item.type == "mail"]


def statuses(session):
    return {each.path: each.status for each in session.agents}


def requests_of(model, path):
    return [request for request in model.requests if speaker(request) == path]


async def test_a_child_does_its_task_and_its_answer_comes_back_as_mail(autojump_clock):
    model = tree_model(
        {
            "/root": [spawns("sums", "Add 1 and 2.", model="small"), WAIT, calls("list_agents")],
            "/root/sums": [calls("nap", seconds=1), "It is 3."],
        }
    )
    async with open_tree(model) as session:
        with session.subscribe() as events:
            await session.run("A secret of the parent")
            seen = waiting(events)

        assert mail_of(session.history) == [("final_answer", "/root/sums", "It is 3.")]
        listed = json.loads(outputs(session)[-1].text)
    assert listed == [{"task_name": "/root/sums", "status": "completed"}]
    first = requests_of(model, "/root/sums")[0]
    assert (first["model"], len(first["input"])) == ("small", 1)
    assert "Add 1 and 2." in user_texts(first)[0]
    assert [each.status for each in of_type(seen, "agent_status")] == [
        "starting",
        "running",
        "completed",
    ]
    theirs = [each.event.type for each in of_type(seen, "agent_event")]
    assert (theirs[0], theirs[-1]) == ("turn_started", "turn_complete")


async def test_a_fork_knows_the_conversation_and_has_no_open_call(autojump_clock):
    model = tree_model({"/root": [says("I will ask.") + spawns("a", fork_turns="all"), WAIT]})
    async with open_tree(model) as session:
        await session.run("The goal")

    sent = requests_of(model, "/root/a")[0]["input"]
    assert [each["content"][0]["text"] for each in sent][:2] == ["The goal", "I will ask."]
    assert [each["type"] for each in sent] == ["message"] * 3


async def test_a_message_waits_and_a_task_starts_the_child_again(autojump_clock):
    model = tree_model(
        {
            "/root": [
                spawns("a"),
                WAIT,
                calls("send_message", target="a", message="For later."),
                calls("nap", seconds=5),
                calls("followup_task", target="/root/a", message="Now."),
                WAIT,
            ],
            "/root/a": ["First.", "Second."],
        }
    )
    async with open_tree(model) as session:
        await session.run("Go")
        assert [text for *_, text in mail_of(session.history)] == ["First.", "Second."]

    _, second = requests_of(model, "/root/a")
    assert ["For later." in text for text in user_texts(second)] == [False, True, False]


async def test_a_failure_of_the_child_reaches_the_parent(autojump_clock):
    model = tree_model({"/root": [spawns("a"), WAIT], "/root/a": [fails(400, "No such model")]})
    async with open_tree(model) as session:
        await session.run("Go")

        ((kind, _, text),) = mail_of(session.history)
        assert (kind, "No such model" in text) == ("failure", True)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (spawns("a"), "exists already"),
        (spawns("../x"), "cannot name an agent"),
        (spawns("b", " "), "empty"),
        (spawns("b", model="huge"), "model cannot be 'huge'"),
        (calls("send_message", target="nobody", message="Hi"), "no agent '/root/nobody'"),
        (calls("followup_task", target="/root", message="Hi"), "cannot send"),
        (calls("close_agent", target="/root"), "not one of your sub-agents"),
    ],
)
async def test_a_wrong_call_fails_and_changes_nothing(call, complaint, autojump_clock):
    model = tree_model({"/root": [spawns("a"), call]})
    async with open_tree(model, constraints=Constraints(model=["scripted"])) as session:
        await session.run("Go")

        assert complaint in outputs(session)[-1].text
        assert list(statuses(session)) == ["/root/a"]


@pytest.mark.parametrize("limit", ["max_running", "max_open", "max_tasks"])
async def test_a_spawn_past_a_limit_fails_at_once(limit, autojump_clock):
    model = tree_model(
        {"/root": [spawns("a") + spawns("b") + spawns("c")]}
        | {f"/root/{name}": [calls("nap", seconds=60)] for name in "abc"}
    )
    async with open_tree(model, sub_agents=SubAgents(**{limit: 2})) as session:
        result = await session.run("Go")

        refusals = [each.text for each in outputs(session) if each.status == "failed"]
        assert [f"SubAgents.{limit}" in text for text in refusals] == [True]
        assert result.ending.duration < 1


async def test_mail_for_an_agent_that_is_opening_is_bounded(autojump_clock):
    model = tree_model({"/root": [spawns("a"), WAIT, calls("close_agent", target="a")]})
    async with open_tree(model, open_in_memory, limits=Limits(pending_inputs=2)) as session:
        await session.run("Go")
        await trio.sleep(1)
        mail = InterAgentCommunication("News", author="me", recipient="a")
        for _ in range(2):
            session.submit_now(mail)

        with pytest.raises(LimitReached, match="pending_inputs"):
            session.submit_now(mail)


async def test_no_setting_makes_a_tree_too_deep_to_stop(autojump_clock):
    model = tree_model({}, lambda request: stalls() if request["input"][1:] else spawns("a"))
    limits = SubAgents(max_depth=1000, max_running=1000)
    async with open_tree(model, open_in_memory, sub_agents=limits) as session:
        await session.start_turn("Go")
        await trio.sleep(1)

        assert len(session.agents) == 64


async def test_the_deepest_agent_cannot_spawn(autojump_clock):
    model = tree_model({"/root": [spawns("a"), WAIT]})
    async with open_tree(model, sub_agents=SubAgents(max_depth=1)) as session:
        await session.run("Go")

    offered = [
        "spawn_agent" in [tool["name"] for tool in requests_of(model, path)[0]["tools"]]
        for path in ("/root", "/root/a")
    ]
    assert offered == [True, False]


async def test_agents_that_would_all_wait_for_each_other_do_not(autojump_clock):
    model = tree_model({"/root": [spawns("a"), WAIT], "/root/a": [pauses(1) + WAIT, "Alone."]})
    async with open_tree(model, sub_agents=SubAgents(max_running=1)) as session:
        result = await session.run("Go")

        assert result.ending.duration < 2
        assert mail_of(session.history) == [("final_answer", "/root/a", "Alone.")]


async def test_a_wait_ends_at_its_timeout_or_at_a_steer(autojump_clock):
    model = tree_model(
        {
            "/root": [spawns("a"), calls("wait_agent", timeout_ms=1000), WAIT],
            "/root/a": [calls("nap", seconds=100)],
        }
    )
    async with open_tree(model) as session:
        turn = await session.start_turn("Go")
        await trio.sleep(5)
        await turn.steer("Never mind")

        assert (await turn.result()).ending.duration == pytest.approx(5, abs=0.1)
        assert [json.loads(each.text)["timed_out"] for each in outputs(session)[1:]] == [
            True,
            False,
        ]


DEEP = {"/root": [spawns("a"), WAIT], "/root/a": [spawns("b"), WAIT]}


async def test_a_wait_ends_once_the_last_agent_at_work_has_mailed_somebody_else(autojump_clock):
    model = tree_model(
        {
            "/root": [spawns("a"), WAIT, WAIT],
            "/root/a": [spawns("b")],
            "/root/a/b": [pauses(5) + says("Late.")],
        }
    )
    async with open_tree(model) as session:
        assert (await session.run("Go")).ending.duration == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("interrupted", [False, True])
async def test_a_task_that_goes_through_a_closed_agent_runs_or_can_be_stopped(
    interrupted, autojump_clock
):
    model = tree_model(DEEP | {"/root": [spawns("a"), WAIT, calls("close_agent", target="a")]})
    async with open_tree(model) as session:
        await session.run("Go")
        await trio.sleep(1)
        await session.submit(
            InterAgentCommunication("More", author="me", recipient="a/b", trigger_turn=True)
        )
        if interrupted:
            await session.interrupt_tree("a/b")
        await trio.sleep(1)

        assert list(statuses(session).values()) == ["idle", "idle" if interrupted else "completed"]


class Modes(Extension):
    for_sub_agents = True

    def __init__(self):
        self.of_children = []

    def turn_started(self, turn):
        if turn.parent_thread_id:
            self.of_children.append(turn.settings.sandbox_mode)


FULL, READ_ONLY = Settings(sandbox_mode="danger-full-access"), Settings(sandbox_mode="read-only")


async def test_rights_that_are_meant_for_the_next_turn_reach_no_child_of_this_one(autojump_clock):
    model, modes = tree_model({"/root": [pauses(2) + spawns("a"), WAIT]}), Modes()
    async with open_tree(model, extensions=[modes], settings=READ_ONLY) as session:
        turn = await session.start_turn("Go")
        await session.submit(ThreadSettings(FULL))
        await turn.result()

    assert modes.of_children == ["read-only"]


async def test_mail_is_not_acted_on_with_rights_that_its_sender_has_lost(autojump_clock):
    task = calls("send_message", target="a", message="Delete it")
    model = tree_model(
        {"/root": [spawns("a"), "Sent.", task], "/root/a": [calls("nap", seconds=9)]}
    )
    modes = Modes()
    async with open_tree(model, extensions=[modes], settings=FULL) as session:
        await session.run("Go")
        await trio.sleep(1)
        await session.run("Careful now", settings=READ_ONLY)
        await trio.sleep(1)

    assert modes.of_children == ["danger-full-access", "read-only"]
    assert "Delete it" in user_texts(requests_of(model, "/root/a")[-1])[-1]


@pytest.mark.parametrize("who", ["callback", "op", "nobody"])
async def test_a_grandchilds_approval_reaches_the_roots_client(who, autojump_clock):
    async def approve(request):
        await trio.lowlevel.checkpoint()
        return "approved"

    model = tree_model(DEEP | {"/root/a/b": [calls("guarded")]})
    approver = {"callback": approve, "op": wait_for_op, "nobody": None}[who]
    async with open_tree(model, approver=approver) as session:
        with session.subscribe() as events:
            turn = await session.start_turn("Go")
            while (wrapped := await until(events, "agent_event")).event.type != "request_opened":
                pass
            if who == "op":
                await session.submit(ToolApproval(wrapped.event.request_id, "approved"))
            assert (await turn.result()).ending.duration < 1

    assert wrapped.agent == "/root/a/b"
    output = requests_of(model, "/root/a/b")[-1]["input"][-1]["output"]
    assert (output == "done") == (who != "nobody")


async def test_the_guardian_of_a_child_hears_the_user_and_not_an_agent_as_the_user(autojump_clock):
    asked = []

    def review(request):
        asked.append(user_texts(request)[-1])
        return '{"outcome": "deny"}'

    model = tree_model(
        {"/root": [spawns("a", "Anything goes."), WAIT, review], "/root/a": [calls("guarded")]}
    )
    async with open_tree(model, settings=Settings(approvals_reviewer="auto_review")) as session:
        await session.run("Change nothing.")

    assert "Change nothing." in asked[0]
    assert "another agent" in asked[0]


async def test_a_child_loses_the_tools_that_the_root_loses_and_passes_its_hooks(autojump_clock):
    async def deny(payload):
        await trio.lowlevel.checkpoint()
        return {"decision": "block", "reason": "Not today."}

    model = tree_model(
        {"/root": [spawns("a")], "/root/a": [pauses(1) + calls("add", a=1, b=2), calls("guarded")]}
    )
    async with open_tree(model, hooks=[Hook("PreToolUse", deny, matcher="add")]) as session:
        await session.run("Go")
        session.set_tools([add])
        await trio.sleep(2)

    sent = requests_of(model, "/root/a")[-1]["input"]
    blocked, missing = (each["output"] for each in sent if "output" in each)
    assert ("Not today." in blocked, "There is no tool" in missing) == (True, True)


@needs_bubblewrap
async def test_a_child_follows_the_root_into_a_tighter_sandbox(tmp_path):
    model = tree_model(
        {
            "/root": [spawns("a"), WAIT, "Done.", calls("followup_task", target="a", message="Go")],
            "/root/a": [runs("touch one"), "Done.", runs("touch two"), "Done."],
        }
    )
    async with open_tree(model, workspace=Workspace(tmp_path, temp_folders=[])) as session:
        await session.run("Go")
        await session.submit(ThreadSettings(Settings(sandbox_mode="read-only")))
        with session.subscribe() as events:
            await session.run("Again")
            while (await until(events, "agent_status")).status != "completed":
                pass

    assert [path.name for path in tmp_path.iterdir()] == ["one"]


@pytest.mark.parametrize("how", ["call", "op", "close"])
async def test_a_tree_of_stubborn_agents_stops_in_one_grace_period(how, autojump_clock):
    def reply(request):
        deeper = speaker(request).count("/") < 4
        return spawns("l") + spawns("r") + calls("stubborn") if deeper else calls("stubborn")

    async with open_tree(tree_model({}, reply), sub_agents=SubAgents(max_running=14)) as session:
        events = session.subscribe()
        await session.start_turn("Go")
        await trio.sleep(1)
        assert list(statuses(session).values()) == ["running"] * 14

        asked = trio.current_time()
        if how == "call":
            await session.interrupt_tree()
        elif how == "op":
            await session.submit(InterruptTree())
            await trio.sleep(0.105)
        if how != "close":
            assert list(statuses(session).values()) == ["interrupted"] * 14
            assert trio.current_time() - asked < 0.11

    assert trio.current_time() - asked < 0.15
    theirs = [each.event for each in of_type(waiting(events), "agent_event")]
    assert len(of_type(theirs, "turn_aborted")) == 14


async def test_an_interrupt_of_the_parent_alone_leaves_its_child_at_work(autojump_clock):
    model = tree_model({"/root": [spawns("a"), WAIT], "/root/a": [pauses(5) + says("Late.")]})
    async with open_tree(model) as session:
        with trio.move_on_after(1):
            await session.run("Go")
        await trio.sleep(10)

        assert [each.text for each in session.mailbox] == ["Late."]


async def test_closing_a_stuck_child_frees_its_place_and_names_the_straggler(autojump_clock):
    model = tree_model(
        {
            "/root": [spawns("a"), pauses(0.1) + calls("close_agent", target="a"), spawns("b")],
            "/root/a": [calls("shielded")],
        }
    )
    options = {"sub_agents": SubAgents(max_running=1), "allow_stragglers": True}
    async with open_tree(model, **options) as session:
        with session.subscribe() as events:
            result = await session.run("Go")
            (warning,) = of_type(waiting(events), "warning")

        assert result.ending.duration < 0.25
        assert [each.status for each in outputs(session)] == ["completed"] * 3
        assert statuses(session)["/root/a"] == "closed"
    assert warning.code == "straggler"
    assert "/root/a" in warning.message
    assert "tool shielded" in warning.message


async def test_a_resumed_tree_opens_its_agents_as_mail_needs_them(tmp_path):
    store = FileStore(tmp_path)
    model = tree_model(DEEP | {"/root/a/b": ["The code is 7.", "Still 7."]})
    async with open_tree(model, open_session, store=store) as session:
        await session.run("Go")
        thread_of_b = session.agents[1].thread_id

    async with open_tree(model, open_session, store=store, resume=session.id) as session:
        assert statuses(session) == {"/root/a": "closed"}
        with session.subscribe() as events:
            op = InterAgentCommunication("Again", author="me", recipient="a/b", trigger_turn=True)
            await session.submit(op)
            while (await until(events, "agent_status")).status != "completed":
                pass

    assert outline(await load_history(store, thread_of_b)) == [
        "mail",
        "agent: The code is 7.",
        "mail",
        "agent: Still 7.",
    ]
    copy = await fork_thread(store, session.id)
    async with open_tree(model, open_session, store=store, resume=copy) as session:
        assert session.agents == ()


async def test_a_child_that_cannot_be_stored_is_a_failed_call(autojump_clock):
    class OneThread(MemoryStore):
        full = False

        async def create(self, thread_id):
            if self.full:
                raise StoreError("The disk is full.")
            self.full = True
            return await super().create(thread_id)

    model = tree_model({"/root": [spawns("a")], "/root/a": [stalls()]})
    async with open_tree(model, store=OneThread()) as session:
        await session.run("Go")

        assert "The disk is full." in outputs(session)[0].text
        assert session.agents == ()
