"""A patch is written whole or not at all, and only where it was checked."""

import errno
import itertools
import os
import tempfile
from pathlib import Path

import pytest
import trio
from patching import patch, planned, tree, write

from nurseries.chaos import no_leaks
from trio_agent.patches import PatchError, apply_plan

FILES = {"gone": b"1\n", "sub/edited": b"2\n", "moved": b"3\n"}
EVERYTHING = (
    "*** Delete File: gone\n*** Update File: sub/edited\n-2\n+two\n"
    "*** Update File: moved\n*** Move to: new/deep/moved\n*** Add File: added\n+4"
)
APPLIED = dict.fromkeys(["sub", "new", "new/deep"]) | {
    "sub/edited": (b"two\n", False),
    "new/deep/moved": (b"3\n", False),
    "added": (b"4\n", False),
}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "root", FILES)
    write(tmp_path / "outside", {"edited": b"2\n"})
    return tmp_path / "root"


def at_call(monkeypatch, number, action, names=("mkdir", "fchmod", "link", "rename")):
    """Run `action` before one of the system calls. The list that is returned says if it ran."""
    calls, ran = itertools.count(), []

    def spy(real):
        def call(*args, **kwargs):
            if not ran and next(calls) == number:
                ran.append(True)
                action()
            return real(*args, **kwargs)

        return call

    for name in names:
        monkeypatch.setattr(os, name, spy(getattr(os, name)))
    return ran


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


async def outcome_of(plan):
    with trio.CancelScope() as scope:
        try:
            await apply_plan(plan)
        except PatchError as error:
            return str(error)
    return "cancelled" if scope.cancelled_caught else "applied"


@pytest.mark.chaos_sweep(clock="real")
async def test_a_cancellation_at_any_step_leaves_all_or_nothing(chaos, tmp_path):
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    write(root, FILES)
    before = tree(root)
    with trio.CancelScope() as scope:
        chaos.fault("cancel", scope.cancel)
        await patch(root, EVERYTHING)
    assert tree(root) == (before if scope.cancelled_caught else APPLIED)


async def test_a_cancellation_at_any_write_leaves_all_or_nothing(tmp_path):
    outcomes, token = set(), trio.lowlevel.current_trio_token()
    for number in itertools.count():
        write(root := tmp_path / str(number), FILES)
        before, plan = tree(root), await planned(root, EVERYTHING)
        with pytest.MonkeyPatch.context() as patcher, trio.CancelScope() as scope:
            ran = at_call(
                patcher, number, lambda: trio.from_thread.run_sync(scope.cancel, trio_token=token)
            )
            await apply_plan(plan)
        if not ran:
            break
        assert tree(root) == (before if scope.cancelled_caught else APPLIED)
        outcomes.add(scope.cancelled_caught)
    assert outcomes == {True, False}


@pytest.mark.parametrize("hard_links", [True, False])
async def test_a_failure_at_any_write_changes_nothing(tmp_path, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    for number in itertools.count():
        write(root := tmp_path / str(number), FILES)
        before, plan = tree(root), await planned(root, EVERYTHING)
        with pytest.MonkeyPatch.context() as patcher, no_leaks(allow=["thread"]):
            ran = at_call(patcher, number, failing(errno.ENOSPC))
            outcome = await outcome_of(plan)
        if not ran:
            break
        assert outcome.endswith("No space left on device. No file was changed.")
        assert tree(root) == before
    assert number > 8
    assert tree(root) == APPLIED


async def test_a_failed_undo_names_the_file_and_keeps_its_old_content(root, monkeypatch):
    def break_the_disk():
        monkeypatch.setattr(os, "rename", failing(errno.EIO))
        failing(errno.EIO)()

    plan = await planned(root, EVERYTHING)
    at_call(monkeypatch, 1, break_the_disk, ["link"])

    assert f"these files have changed: {root}/sub/edited (its old" in await outcome_of(plan)
    assert {path.read_bytes() for path in (root / "sub").iterdir()} == {b"2\n", b"two\n"}


async def test_a_folder_swapped_for_a_link_at_any_call_leads_no_write_outside(tmp_path):
    write(outside := tmp_path / "outside", {"edited": b"2\n"})
    for number in itertools.count():
        write(root := tmp_path / str(number), FILES)

        def swap(root=root):
            (root / "sub").replace(root / "was")
            (root / "sub").symlink_to(outside)

        plan = await planned(root, EVERYTHING)
        with pytest.MonkeyPatch.context() as patcher:
            ran = at_call(patcher, number, swap, ["open", "link", "rename"])
            await outcome_of(plan)
        if not ran:
            break
        assert tree(outside) == {"edited": (b"2\n", False)}
        assert [path.name for path in (root / "was").iterdir()] == ["edited"]
    assert number > 10


@pytest.mark.parametrize(
    "meddle",
    [
        lambda root: write(root, {"gone": b"9\n"}),
        lambda root: write(root, {"added": b""}),
        lambda root: (root / "moved").unlink(),
        lambda root: (root / "moved").chmod(0o700),
        lambda root: (root / "new").symlink_to("../outside"),
    ],
)
async def test_a_stale_plan_is_refused(root, meddle):
    plan = await planned(root, EVERYTHING)
    meddle(root)
    before = tree(root.parent)
    with pytest.raises(PatchError, match=r"(has changed|been replaced).*No file was changed"):
        await apply_plan(plan)
    assert tree(root.parent) == before


@pytest.mark.parametrize("name", ["gone", "added"])
async def test_a_file_written_during_the_commit_is_not_overwritten(root, monkeypatch, name):
    plan, before = await planned(root, EVERYTHING), tree(root)
    at_call(monkeypatch, 0, lambda: write(root, {name: b"theirs"}), ["link"])

    assert f"{name} has changed" in await outcome_of(plan)
    assert tree(root) == before | {name: (b"theirs", False)}


async def test_a_link_that_was_pointed_elsewhere_is_refused(root):
    (root / "link").symlink_to("sub")
    plan = await planned(root, "*** Update File: link/edited\n-2")
    (root / "link").unlink()
    (root / "link").symlink_to("../outside")

    assert "leads elsewhere" in await outcome_of(plan)


async def test_modes_and_links_are_kept(root):
    (root / "moved").chmod(0o751)
    (root / "sub/edited").chmod(0o400)
    (root / "link").symlink_to("sub/edited")
    (root / "doomed").symlink_to("gone")

    await patch(
        root,
        "*** Update File: link\n+x\n*** Update File: moved\n*** Move to: m\n"
        "*** Delete File: doomed",
    )

    assert tree(root, folders=False) == {
        "gone": (b"1\n", False),
        "link": "sub/edited",
        "m": (b"3\n", True),
        "sub/edited": (b"2\nx\n", False),
    }
    assert [(root / name).stat().st_mode & 0o777 for name in ("m", "link")] == [0o751, 0o400]


@pytest.mark.parametrize(
    "body",
    [
        "*** Add File: ../outside/new",
        "*** Add File: .git/hooks/pre-commit",
        "*** Update File: out/edited\n-2",
        "*** Update File: link\n-2",
        "*** Update File: moved\n*** Move to: out/new",
    ],
)
async def test_a_forbidden_write_is_a_refusal_that_the_caller_may_overrule(root, body):
    (root / "out").symlink_to("../outside")
    (root / "link").symlink_to("../outside/edited")
    plan = await planned(root, body)

    assert [refusal[:12] for refusal in plan.refusals] == ["Cannot write"]
    assert await outcome_of(plan) == "applied"


async def test_a_hidden_file_is_not_read(root, home):
    write(home, {"key": b"the secret\n"})
    (root / "link").symlink_to(home / "key")
    with pytest.raises(PatchError, match=r"^Cannot read .* hidden by the sandbox\.$"):
        await planned(root, "*** Update File: link\n-the guess")


@pytest.mark.parametrize(
    ("name", "message"),
    [("fifo", "FIFO"), ("sub", "folder"), ("loop", "loop of links"), ("huge", "over the limit")],
)
async def test_only_plain_files_of_bounded_size_are_patched(root, name, message):
    os.mkfifo(root / "fifo")
    (root / "loop").symlink_to("loop")
    write(root, {"huge": b""})
    os.truncate(root / "huge", 2**30)
    with pytest.raises(PatchError, match=message):
        await planned(root, f"*** Update File: {name}\n+x")


async def test_a_patch_may_span_more_folders_than_are_kept_open(root):
    await patch(root, "\n".join(f"*** Add File: {i}/f\n+{i}" for i in range(100)))
    assert all((root / f"{i}/f").read_text() == f"{i}\n" for i in range(100))
