"""The turn's diff, judged by the real `git apply`."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from patching import commit, confined, git, patch, shell, tracking, tree, write

from nurseries.processes import open_spawner
from trio_agent.patches import DiffTracker, DiffUnavailable

FILES = {"a": b"1\n2\n", "b": b"3\n", "dir/c": b"4\n", ".gitignore": b"*.log\n"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


async def diff_of(root, *steps):
    """Run commands and patches as a turn, and check that its diff replays them."""
    old = Path(tempfile.mkdtemp(dir=root.parent), "old")
    shutil.copytree(root, old, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    async with tracking(root) as tracker:
        for step in steps:
            tracker.note(await patch(root, step)) if step.startswith("***") else shell(root, step)
        diff = await tracker.diff()
    if diff:
        git(old, "init", "--template=", *["--object-format=sha256"] * ("0" * 64 in diff))
        git(old, "apply", stdin=diff.encode())
    assert tree(old, folders=False) == tree(root, folders=False)
    return diff


def names(diff):
    return re.findall(r"(?m)^diff --git \S+ b/(\S+)", diff)


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
async def test_every_kind_of_change_by_a_command_is_replayed(root, hash_name):
    more = {"bin": b"\0\1", "crlf": b"x\r\ny", "e": b"", "t": b"t", "d2f/x": b"x", "f2d": b"f"}
    commit(root, FILES | more, f"--object-format={hash_name}")
    diff = await diff_of(
        root,
        r"""printf 5 >> a; mv b 'b moved'; chmod +x dir/c; printf '\377' >> bin; rm e; : > empty
        printf '\r\nz\r\n' >> crlf; printf 'caf\351\n' > latin; ln -s a link; rm t; ln -s a t
        rm -r d2f f2d; echo y > d2f; mkdir f2d; echo z > f2d/z; head -c 999 /dev/urandom > noise
        for name in 'q"\' ':(top)*' "$(printf 'n\nt\t\351')" é -x; do echo "$name" > ./"$name"; done
        """,
    )
    assert 'rename from b\nrename to "b moved"' in diff


async def test_what_was_dirty_before_the_turn_is_left_out(root):
    commit(root, FILES)
    shell(root, "echo old >> a; echo old >> b; rm dir/c; echo u > u; echo s > s; git add s")
    diff = await diff_of(root, "echo new >> a; touch b .gitignore; git add -A")
    assert names(diff) == ["a"]
    assert diff.endswith(" 100644\n--- a/a\n+++ b/a\n@@ -1,3 +1,4 @@\n 1\n 2\n old\n+new\n")


async def test_patches_and_commands_add_up(root):
    commit(root, FILES | {"old.log": b"1\n"})
    diff = await diff_of(
        root,
        "echo t > temp; echo k > kept; echo 0 >> a; echo new >> b; git checkout b",
        "*** Delete File: temp\n*** Update File: kept\n+more\n*** Update File: old.log\n+2\n"
        "*** Add File: :new.log\n+3\n*** Update File: a\n*** Move to: z\n-1",
    )
    assert names(diff) == [":new.log", "kept", "old.log", "z"]
    assert "rename from a\n" in diff


async def test_a_file_that_stops_being_ignored_is_not_new(root):
    commit(root, FILES | {"dir/old.log": b"1\n"})
    assert names(await diff_of(root, "rm .gitignore; echo n > n")) == [".gitignore", "n"]


async def test_ignored_files_of_commands_are_left_out(root):
    commit(root, FILES)
    write(root, {"../ignore": b"*.mine\n", ".git/info/exclude": b"*.local\n"})
    git(root, "config", "core.excludesFile", "~/ignore")
    async with tracking(root) as tracker:
        shell(root, "touch x.log x.mine x.local x")
        assert names(await tracker.diff()) == ["x"]


async def test_a_subfolder_is_its_own_root(root):
    commit(root, FILES)
    async with tracking(root / "dir") as tracker:
        shell(root, "echo 5 >> dir/c; echo n > dir/n")
        tracker.note(await patch(root, "*** Delete File: a"))
        diff = await tracker.diff()
    git(root, "apply", "--reverse", "--directory=dir", stdin=diff.encode())
    assert names(diff) == ["c", "n"]
    assert git(root, "status", "--short") == b" D a\n"


@pytest.mark.parametrize(
    "setup",
    [
        "rm -rf .git; git init",
        "git update-index --split-index",
        "git update-index --assume-unchanged b",
        "git sparse-checkout set --sparse-index other",
        "mv ../root ../ma:in; cd ../ma:in; git worktree add ../root",
        "echo '* text eol=crlf' > .gitattributes; rm a b; git checkout .; touch -t 200001010000 a b"
        "; git update-index --refresh",
        "seq 300 | xargs touch; git add .; touch -t 200001010000 *",
    ],
)
async def test_each_layout_of_a_repository_works(root, setup):
    commit(root, FILES)
    shell(root, setup)
    diff = await diff_of(root, "head -1 b >> a", "*** Update File: b\n+6")
    assert names(diff) == ["a", "b"]


async def test_a_filtered_file_can_be_followed_through_patches_only(root):
    commit(root, {".gitattributes": b"* filter=double\n"})
    git(root, "config", "filter.double.clean", "sed p")
    shell(root, "seq 3 | tee a > b; touch -t 200001010000 a b; git add a b")
    assert names(await diff_of(root, "*** Update File: a\n+4")) == ["a"]
    with pytest.raises(DiffUnavailable, match=r"b has changed.* filtered by git"):
        await diff_of(root, "echo 4 >> b")


async def test_a_nested_repository_shows_its_patches_and_a_new_one_all_its_files(root):
    commit(root, FILES)
    commit(root / "before", {"f": b"1\n", "g": b"2\n"})
    steps = "git init made; echo x > made/x; git init dir", "*** Update File: before/f\n+2"
    assert names(await diff_of(root, *steps)) == ["before/f", "made/x"]


@pytest.mark.parametrize("git_is_missing", [False, True])
async def test_without_git_the_diff_has_the_patches(root, monkeypatch, git_is_missing):
    write(root, FILES)
    if git_is_missing:
        commit(root, {})
        monkeypatch.setenv("PATH", str(root))
    async with tracking(root) as tracker:
        monkeypatch.undo()
        commit(root, {"by a command": b""})
        for body in ("Update File: a\n-1", "Delete File: b", "Add File: b\n+3", "Add File: .git/x"):
            tracker.note(await patch(root, f"*** {body}"))
        assert names(await tracker.diff()) == ["a"]


async def test_no_program_of_the_workspace_runs_and_git_data_is_untouched(root, monkeypatch, home):
    commit(root, FILES | {str(number): b"" for number in range(300)})
    commit(root / "sub", {"f": b""})
    git(root, "add", "sub")
    spy = f"#!/bin/sh\necho >> {root.parent}/ran\n".encode()
    for name in ("bin/git", ".git/hooks/post-index-change"):
        write(root, {name: spy, ".gitattributes": b"* filter=x diff=x\n"})
        (root / name).chmod(0o755)
    for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "diff.external"):
        for config in (".git/config", "sub/.git/config", "../.gitconfig"):
            git(root.parent, "config", "--file", root / config, key, root / "bin/git")
    shell(root, "touch -t 200001010000 * sub/f")
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", f"{root}/bin/git")
    before = tree(root / ".git")

    async with tracking(root) as tracker:
        shell(root, "echo 5 >> a; cp -r sub made")
        assert names(await tracker.diff()) == ["a", "made/f"]

    assert not (root.parent / "ran").exists()
    assert tree(root / ".git") == before
    assert tree(home) == {}


async def test_hidden_files_stay_out(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    commit(root, FILES | {".netrc": b"secret\n", ".aws/c": b"secret\n"})
    async with tracking(root) as tracker:
        shell(root, "echo more >> .netrc; echo secret > .aws/new; rm -r dir; ln -s .aws dir; rm a")
        assert names(await tracker.diff()) == ["a"]


async def test_a_file_that_is_too_big_matters_only_once_it_changes(root):
    commit(root, FILES)
    shell(root, "truncate -s 1G big")
    async with tracking(root) as tracker:
        assert await tracker.diff() == ""
        shell(root, "echo >> big")
        with pytest.raises(DiffUnavailable, match=r"big has changed.* over the limit"):
            await tracker.diff()


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("tracker.TIME_LIMIT", "took over 0 seconds"),
        ("tracker.MAX_DIFF_CHARACTERS", "diff is over"),
        ("git.MAX_OUTPUT_BYTES", "answer is over"),
        ("snapshot.MAX_SNAPSHOT_FILES", "Over 0 files"),
        ("snapshot.MAX_SNAPSHOT_BYTES", "changed files are over"),
        ("repository.MAX_INDEX_BYTES", "index is over"),
    ],
)
async def test_a_limit_makes_the_diff_unavailable(root, monkeypatch, limit, message):
    commit(root, FILES)
    monkeypatch.setattr(f"trio_agent.patches.{limit}", 0)
    with pytest.raises(DiffUnavailable, match=message):
        await diff_of(root, "echo 5 >> a")


async def test_untracked_files_past_the_limit_matter_only_if_they_change(root, monkeypatch):
    commit(root, FILES)
    write(root, {f"data/{number}": b"0123456789" for number in range(12)})
    monkeypatch.setattr("trio_agent.patches.snapshot.MAX_SNAPSHOT_BYTES", 100)
    async with tracking(root) as tracker:
        write(root, {"0": b"first\n", "z": b"last\n"})
        assert re.findall(r"(?m)^\+\w+", await tracker.diff()) == ["+first", "+last"]

        write(root, {"data/9": b"changed"})
        with pytest.raises(DiffUnavailable, match="data/9 has changed"):
            await tracker.diff()


async def test_a_broken_index_is_reported_by_diff(root):
    commit(root, FILES)
    write(root, {".git/index": b"broken"})
    async with tracking(root) as tracker:
        with pytest.raises(DiffUnavailable, match=r"Git failed: .*index"):
            await tracker.diff()


@pytest.fixture
def repository(root):
    commit(root, FILES)
    return root


@pytest.mark.chaos_fuzz(clock="real", runs=20, faults=1)
async def test_a_cancelled_tracker_leaves_nothing_and_still_works(chaos, repository, home):
    write(repository, {"new.log": b""})
    async with open_spawner() as spawner:
        tracker = DiffTracker(repository, spawner, confined(repository))
        with trio.CancelScope() as scope, chaos.fault("cancel", scope.cancel):
            await tracker.start()
            await tracker.diff()
        assert tree(home) == {}
        tracker.note(await patch(repository, "*** Update File: new.log\n+x"))
        assert names(await tracker.diff()) == ["new.log"]


LINES = st.lists(
    st.tuples(st.sampled_from(" -+"), st.text("ab é\t\\@*", max_size=3), st.booleans()),
    max_size=40,
)


@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(LINES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]), st.booleans())
def test_random_edits_give_the_expected_bytes_and_a_diff_that_applies(
    tmp_path, edits, end, bom, ends_with_newline
):
    """Numbered lines are unique, so a hunk can start at one. The others repeat."""
    lines = [(" ", "top")]
    hunks = "@@\n top"
    for number, (sign, text, numbered) in enumerate(edits):
        lines.append((sign, f"{text}{number}" if numbered else f"{text}."))
        hunks += "\n@@" * (numbered and sign != "+") + "\n" + "".join(lines[-1])
    before, after = (
        (bom + end.join(["", *(x for s, x in lines if s != skip)]) + end * ends_with_newline)
        for skip in "+-"
    )
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    write(root, {"f": before.encode()})

    trio.run(diff_of, root, f"*** Update File: f\n{hunks}")

    assert (root / "f").read_bytes() == after.encode()
