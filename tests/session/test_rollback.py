"""Taking turns back, and copying threads."""

import shutil

import pytest
import trio
from helpers import open_in_memory, outline, until, user_texts
from hypothesis import given, settings
from hypothesis import strategies as st
from workbench import commit_all, open_in, patches, runs

from trio_agent import (
    FileStore,
    InvalidInput,
    MemoryStore,
    StoreError,
    TurnActive,
    fork_thread,
    load_history,
)
from trio_agent.testing import FaultyStore, ScriptedModel, open_checked_session, stalls

FULL = "danger-full-access"


async def test_a_rollback_goes_back_past_a_compaction_and_keeps_the_tokens_spent(tmp_path):
    model, store = ScriptedModel("One.", "Two.", "Summary.", "Again."), FileStore(tmp_path)
    async with open_checked_session(model, store=store) as session:
        await session.run("First")
        await session.run("Second")
        await session.compact()
        await session.rollback()

        assert outline(session.history) == ["user: First", "agent: One."]
        assert session.usage.input_tokens == 30
        await session.run("Instead")

    assert user_texts(model.requests[3]) == ["First", "Instead"]
    assert "Second" in store.path(session.id).read_text()


async def test_a_rollback_that_cannot_be_done_changes_nothing(autojump_clock):
    store = FaultyStore()
    async with open_in_memory(ScriptedModel("One.", stalls()), store=store) as session:
        await session.run("First")
        with pytest.raises(InvalidInput, match="the thread has 1"):
            await session.rollback(2)
        turn = await session.start_turn("Second")
        with pytest.raises(TurnActive):
            await session.rollback()
        await turn.interrupt()
        before = session.history
        store.fail()
        with pytest.raises(StoreError):
            await session.rollback()
        store.heal()

        assert session.history == before


async def test_a_fork_goes_its_own_way():
    store = MemoryStore()
    async with open_in_memory(ScriptedModel(then="Yes."), store=store) as session:
        await session.run("First")
        second = (await session.run("Second")).ending.turn_id
        early = await fork_thread(store, session.id, before_turn=second)
    async with open_in_memory(ScriptedModel("No."), store=store, resume=early) as fork:
        await fork.run("Other")

    assert outline(fork.history) == ["user: First", "agent: Yes.", "user: Other", "agent: No."]
    assert await load_history(store, session.id) == session.history


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["run", "run", "compact", "rollback", "resume", "fork"]), max_size=14)
)
def test_any_mix_resumes_to_the_same_history_and_a_rollback_restores_an_earlier_one(steps):
    async def play():
        store, thread_id, history, earlier = MemoryStore(), None, (), []
        while steps:
            async with open_in_memory(
                ScriptedModel(then="Text."), store=store, resume=thread_id
            ) as session:
                assert session.history == history
                while steps and (step := steps.pop()) not in ("resume", "fork"):
                    if step == "run":
                        earlier.append(session.history)
                        await session.run(f"Input {len(steps)}")
                    elif step == "compact":
                        await session.compact()
                    elif earlier:
                        await session.rollback()
                        assert session.history == earlier.pop()
            history = session.history
            thread_id = await fork_thread(store, session.id) if step == "fork" else session.id

    trio.run(play)


async def test_a_rollback_undoes_the_files_of_finished_and_interrupted_turns(tmp_path):
    (tmp_path / "kept").write_text("one\n")
    commit_all(tmp_path)
    store, edit = MemoryStore(), patches("*** Update File: kept\n-one\n+two")
    async with open_in(
        tmp_path, edit, "Done.", runs("echo x > made"), stalls(), mode=FULL, store=store
    ) as session:
        await session.run("Edit")
        turn = await session.start_turn("Make")
        await until(turn, "item_completed", 2)
        await turn.interrupt()
    async with open_in(tmp_path, mode=FULL, store=store, resume=session.id) as session:
        turns = sum(item.type == "user_message" for item in session.history)
        await session.rollback(turns, undo_files=True)

        assert session.history == ()
    assert ((tmp_path / "kept").read_text(), (tmp_path / "made").exists()) == ("one\n", False)


@pytest.mark.parametrize(("follows", "cause"), [(True, r"new\.txt"), (False, "has no diff")])
async def test_an_undo_is_refused_where_the_user_has_edited_or_the_changes_are_unknown(
    tmp_path, follows, cause
):
    edit = patches("*** Add File: new.txt\n+one\n*** Add File: other.txt\n+two")
    async with open_in(tmp_path, edit, workspace={"turn_diff": follows}) as session:
        await session.run("Edit")
        (tmp_path / "new.txt").write_text("mine\n")
        before = session.history
        with pytest.raises(InvalidInput, match=cause):
            await session.rollback(undo_files=True)

        assert (session.history, (tmp_path / "other.txt").exists()) == (before, True)


async def test_a_stop_at_any_step_of_a_rollback_does_all_of_it_or_none(chaos):
    async with open_checked_session(ScriptedModel(then="Text.")) as session:
        await session.run("First")
        before = session.history
        with trio.CancelScope() as scope, chaos.fault("cancel", scope.cancel):
            await session.rollback()

        assert session.history in ((), before)


async def test_an_undo_spares_what_the_user_did_during_a_turn_that_only_patched(tmp_path):
    def edit_meanwhile(request):
        (tmp_path / "mine").write_text("x")
        return "Done."

    commit_all(tmp_path)
    async with open_in(tmp_path, patches("*** Add File: new\n+x"), edit_meanwhile) as session:
        await session.run("Edit")
        await session.rollback(undo_files=True)

    assert ((tmp_path / "new").exists(), (tmp_path / "mine").exists()) == (False, True)


async def test_an_undo_is_refused_in_another_folder(tmp_path):
    store, here, there = MemoryStore(), tmp_path / "here", tmp_path / "there"
    here.mkdir()
    async with open_in(here, patches("*** Add File: new\n+x"), store=store) as session:
        await session.run("Edit")
    shutil.copytree(here, there)
    async with open_in(there, store=store, resume=session.id) as session:
        with pytest.raises(InvalidInput, match="here, not"):
            await session.rollback(2, undo_files=True)
