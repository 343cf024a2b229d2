"""Taking back the file changes of turns."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from patching import commit, confined, shell, tracking, tree, write

from trio_agent.patches import PatchError, apply_plan, undo_plan
from trio_agent.patches.disk import File
from trio_agent.patches.git_format import git_diff
from trio_agent.patches.plan import Edit
from trio_agent.safety.permissions import Permissions

FILES = {"a": b"1\n2\n", "b": b"3\n", "bin": b"\0\1", "dir/c": b"4\n"}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def files_in(root):
    return {
        name: File(os.fsencode(x), 0o120777)
        if isinstance(x, str)
        else File(x[0], 0o100644 | x[1] << 6)
        for name, x in tree(root, folders=False).items()
    }


def diff_between(old, new):
    changed = {name for name in old | new if old.get(name) != new.get(name)}
    return "".join(git_diff({x: Edit(old.get(x), new.get(x)) for x in changed}, {}, "sha1"))


def turn(root, script):
    """The diff of a command, without the cost of git."""
    old = files_in(root)
    shell(root, script)
    return diff_between(old, files_in(root))


async def undo(root, *diffs):
    plan = await undo_plan(diffs, root, confined(root))
    await apply_plan(plan)
    return plan


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
async def test_every_kind_of_change_over_several_turns_is_undone(root, hash_name):
    shell(root, "ln -s a old-link; ln -s dir l2d; echo x > run; chmod +x run")
    more = {"crlf": b"x\r\ny", "e": b"", "t": b"t", "d2f/deep/x": b"x", "d2l/c": b"c", "f2d": b"f"}
    commit(root, FILES | more, f"--object-format={hash_name}")
    first, diffs = tree(root), []
    for script in (
        r"""printf 5 >> a; mv b 'b moved'; chmod +x dir/c; printf '\377' >> bin; rm e; : > empty
        printf '\r\nz\r\n' >> crlf; ln -s a link; rm t; ln -s a t; rm old-link run
        rm -r d2f f2d d2l l2d; echo y > d2f; mkdir -p f2d/in f2d/no l2d; echo z > f2d/in/z
        ln -s dir d2l; echo other > l2d/c; mkdir -p new/deep; echo n > new/deep/n
        for name in 'q"\' "$(printf 'n\nt\t\351')" é -x; do echo "$name" > ./"$name"; done""",
        "true",
        "echo 6 >> a; mv 'b moved' again; echo b > b; rm bin link; echo 'diff --git a b' >> crlf",
    ):
        async with tracking(root) as tracker:
            shell(root, script)
            diffs.append(await tracker.diff())

    assert (await undo(root, *diffs)).refusals == ()
    assert tree(root) == first


async def test_the_plan_says_what_it_does_and_keeps_private_files_private(root):
    write(root, FILES)
    (root / "a").chmod(0o700)
    diff = turn(root, "chmod -x a; mv a moved; rm b; echo 5 >> dir/c")
    read_only = await undo_plan([diff], root, Permissions("read-only", root))
    plan = await undo(root, diff)

    assert read_only.refusals
    assert plan.summary == "A a\nA b\nM dir/c\nD moved\n"
    assert [change.kind for change in plan.changes] == ["add", "add", "update", "delete"]
    assert (root / "a").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("by_turn", "by_user", "named"),
    [
        ("echo 0 >> a; echo 0 >> b; echo 0 >> bin", "echo u >> a; echo u >> bin", ["a", "bin"]),
        ("mv a z", "echo u >> z", ["z"]),
        ("mv a z", "echo u > a", ["a"]),
        ("chmod +x a", "echo u >> a", ["a"]),
        ("echo 0 >> a", "chmod +x a", ["a"]),
        (": > new", "echo u > new", ["new"]),
        ("echo 0 >> a", "rm a", ["a"]),
        ("rm a", "mkdir a; echo u > a/u", ["a"]),
        ("rm -r dir", "ln -s .. dir", ["dir/c"]),
    ],
)
async def test_each_file_that_the_user_changed_since_is_named(root, by_turn, by_user, named):
    write(root, FILES)
    diff = turn(root, by_turn)
    shell(root, by_user)
    with pytest.raises(PatchError) as caught:
        await undo(root, diff)

    assert re.findall(r"(?m)^  (\S+):", str(caught.value)) == named


async def test_an_edit_between_two_turns_is_not_lost(root):
    write(root, {"long": b"".join(b"%d\n" % number for number in range(50))})
    first = turn(root, "echo one >> long")
    shell(root, "sed -i 1d long")
    edited = tree(root)
    second = turn(root, "echo two >> long")
    with pytest.raises(PatchError, match="long: changed since"):
        await undo(root, first, second)

    await undo(root, second)
    assert tree(root) == edited


@pytest.mark.parametrize(
    "meanwhile", ["echo u >> b", "echo u > a/u", "echo u >> a/x", "echo u > dir"]
)
async def test_a_change_after_planning_leaves_everything_as_it_is(root, meanwhile):
    write(root, FILES)
    diff = turn(root, "rm -r a dir; mkdir a; echo x > a/x; echo f > dir; echo 0 >> b")
    plan = await undo_plan([diff], root, confined(root))
    shell(root, meanwhile)
    before = tree(root)
    with pytest.raises(PatchError):
        await apply_plan(plan)

    assert tree(root) == before


@pytest.mark.parametrize("name", ["../x", "dir/../../x", "{outside}/x", "out/x", ".git/x", "x\0"])
async def test_a_forged_name_does_not_lead_outside(root, name):
    (root / "out").symlink_to(root.parent)
    diff = diff_between({name.format(outside=root.parent): File(b"x")}, {})
    before = tree(root.parent)
    with pytest.raises(PatchError):
        await undo(root, diff)

    assert tree(root.parent) == before


async def test_a_forged_link_does_not_lead_outside(root):
    with pytest.raises(PatchError, match="out is no longer a folder"):
        await undo(root, diff_between({"out": File(b"..", 0o120777), "out/x": File(b"x")}, {}))


@pytest.mark.parametrize(
    "change",
    [("-3", "-4"), ("index ", "index"), ("diff", "Hi\ndiff"), ("literal 2\n", "literal 2\nA")],
)
async def test_a_damaged_diff_is_refused(root, change):
    write(root, FILES)
    with pytest.raises(PatchError, match="damaged"):
        await undo(root, turn(root, "rm b bin").replace(*change))


LINES = [
    b"1\n",
    b"2\n",
    b"\n",
    b"3\r\n",
    b"\r",
    b"x",
    b"\\ No newline\n",
    b"@@ -1 +1 @@\n",
    b"\xff",
]
CONTENTS = st.lists(st.sampled_from(LINES), max_size=12).map(b"".join)
ENTRIES = st.one_of(
    st.builds(File, CONTENTS, st.sampled_from([0o100644, 0o100755])),
    st.builds(File, st.sampled_from([b"a", b"..", b"d"]), st.just(0o120777)),
)
NAMES = st.sampled_from(["a", "a/b", "d/e/f", "d/e", "d", 'é "\\\n'])
TURNS = st.lists(st.dictionaries(NAMES, st.none() | ENTRIES, max_size=4), min_size=2, max_size=5)


def edit(root, edits):
    for name, file in edits.items():
        path = root / name
        for place in [root / x for x in reversed(Path(name).parents)] + [path]:
            if place.is_symlink() or place.is_file():
                place.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if file and file.is_link:
            path.symlink_to(os.fsdecode(file.data))
        elif file:
            path.write_bytes(file.data)
            path.chmod(file.mode)
    return files_in(root)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(TURNS)
def test_undoing_any_turns_gives_the_first_tree(tmp_path, turns):
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    trees = [edit(root, edits) for edits in turns]
    trio.run(undo, root, *map(diff_between, trees, trees[1:], strict=False))

    assert files_in(root) == trees[0]
