"""What a patch means, and what the model is told when it does not fit."""

import re

import pytest
from patching import confined, patch, planned, tree, wrapped, write

from trio_agent.patches import DESCRIPTION, PatchError, apply_plan, patch_in_command, plan_patch
from trio_agent.protocol.changes import FileChange

EDITS = {
    "crlf": (b"a\r\nb\r\n", "-a\n+x\n+y", b"x\r\ny\r\nb\r\n"),
    "mixed": (b"a\r\nb\nc\r\n", "+0\n a\n-b\n+x\n c\n+y", b"0\r\na\r\nx\nc\r\ny\r\n"),
    "cr": (b"a\rb\r", "-a\n+x", b"x\rb\r"),
    "bom": (b"\xef\xbb\xbfa\nb\n", "-a\n+x", b"\xef\xbb\xbfx\nb\n"),
    "latin-1": (b"caf\xe9\nb\n\xff\n", " café\n-b\n+thé", b"caf\xe9\nth\xe9\n\xff\n"),
    "stray byte": (b"\xc3\xa9\n\xff\n", "-é\n+€", b"\xe2\x82\xac\n\xff\n"),
    "no last newline": (b"a\r\nb", " b\n+c", b"a\r\nb\r\nc"),
    "form feed": (b"a\x0cb\nc\n", " a\x0cb\n-c", b"a\x0cb\n"),
    "empty file": (b"", "+a", b"a\n"),
    "append": (b"a\nb\n", "+c\n@@\n-a", b"b\nc\n"),
    "insert at anchor": (b"a\nb\n", "@@ a\n+x", b"a\nx\nb\n"),
    "anchors": (b"f\nx\nB\nx\nf\nx\n", "@@ B\n@@ f\n-x", b"f\nx\nB\nx\nf\n"),
    "anchor repeated as context": (b"f\nx\n", "@@ f\n f\n-x", b"f\n"),
    "anchor used twice": (b"f\nx\ny\nz\n", "@@ f\n-x\n@@ f\n-z", b"f\ny\n"),
    "line numbers": (b"a\n", "@@ -1,1 +1,1 @@ b\n-a\n+x", b"x\n"),
    "end of file": (b"x\ny\nx\n", "-x\n*** End of File", b"x\ny\n"),
    "exact beats earlier": (b" x\nx\n", "-x", b" x\n"),
    "loose context is kept": (b"\ta \nb\n", " a\n-b", b"\ta \n"),
    "typography": ("\u201ca\u201d\xa0\u2013\nb\n".encode(), '-"a" -', b"b\n"),
    "decomposed accent": ("e\u0301\nb\n".encode(), " é\n-b", "e\u0301\n".encode()),
    "bare empty line": (b"a\n\nb\n", " a\n\n-b\n\n", b"a\n\n"),
    "last newline as a line": (b"a\n", "-a\n+b\n ", b"b\n"),
    "marker as context": (b"*** Add File: b\nc\n", " *** Add File: b\n-c", b"*** Add File: b\n"),
    "far down": (b"x\n" * 900 + b"y\n", " x\n-y", b"x\n" * 900),
}


@pytest.mark.parametrize(("before", "hunks", "after"), EDITS.values(), ids=EDITS)
async def test_an_update_changes_only_what_it_names(tmp_path, before, hunks, after):
    write(tmp_path, {"f": before})
    await patch(tmp_path, f"*** Update File: f\n@@\n{hunks}")
    assert (tmp_path / "f").read_bytes() == after


async def test_the_example_in_the_description_applies_and_is_reported(tmp_path):
    head = b"def total(prices):\n    subtotal = sum(prices)\n"
    write(tmp_path, {"src/shop.py": head + b"    return subtotal\n", "old.txt": b"old"})
    example = re.search(r"(?s)\*\*\* Begin.*End Patch", DESCRIPTION)[0]

    plan = await plan_patch(example, tmp_path, confined(tmp_path))
    await apply_plan(plan)

    assert plan.summary == "A notes/todo.txt\nM src/store.py\nD old.txt\n"
    assert plan.refusals == ()
    assert set(tree(tmp_path, folders=False)) == {"notes/todo.txt", "src/store.py"}
    assert plan.changes[1].move_to == f"{tmp_path}/src/store.py"
    assert plan.changes[2] == FileChange(
        f"{tmp_path}/old.txt", "delete", "@@ -1 +0,0 @@\n-old\n\\ No newline at end of file\n"
    )


async def test_each_operation_sees_the_earlier_ones(tmp_path):
    write(tmp_path, {"a": b"1\n", "b": b"2\n"})
    await patch(
        tmp_path,
        "*** Delete File: a\n*** Update File: b\n*** Move to: a\n*** Update File: ./a\n-2\n+3\n"
        "*** Add File: b\n+4",
    )
    assert tree(tmp_path) == {"a": (b"3\n", False), "b": (b"4\n", False)}


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\ufeff\n<<'EOF'\n{text}EOF\n",
        lambda text: re.sub(r"(?m)^(\*\*\*.*)", r"  \1 ", text),
    ],
)
async def test_a_patch_may_be_padded_wrapped_or_in_crlf(tmp_path, respell):
    text = respell(wrapped("*** Add File: a b\n+x"))
    await apply_plan(await plan_patch(text, tmp_path, confined(tmp_path)))
    assert tree(tmp_path) == {"a b": (b"x\n", False)}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "names no file"),
        ("*** Add File: n\nno plus", "Line 3 of the patch is 'no plus'"),
        ("*** Add File: ", "Expected a path"),
        ("*** Add File: a\0b", "Expected a path"),
        ("*** Update File: f", "has no hunk"),
        ("*** Update File: f\n@@\n a\nb", "Line 5 .* Expected a line of a hunk"),
        ("*** Update File: f\n-one\n@@\n two\n-thre", r"(?s)Hunk 2 of 2 .* f\..*3 differs.*three"),
        ("*** Update File: f\n-two\n@@\n-one", "matches at line 1, but must come after line 2"),
        ("*** Update File: f\n-two\n*** End of File", "line 2, which is not the end"),
        ("*** Update File: f\n three\n-four", "the file ends before 'four'"),
        ("*** Update File: f\n-two = 2", "nearest match starts at line 2"),
        ("*** Update File: f\n@@ zero\n-one", "'@@' line 'zero' was not found. Nothing"),
        ("*** Update File: missing\n-a", "no file at"),
        ("*** Delete File: missing", "no file at"),
        ("*** Add File: f\n+a", "already exists"),
        ("*** Update File: f\n*** Move to: latin", "already exists"),
        ("*** Add File: f/below\n+a", "a part of it is a file"),
        ("*** Add File: n\n*** Add File: n/below", "both a file and a folder"),
        ("*** Add File: " + "d/" * 2000 + "f", "folders deep"),
        ("*** Add File: " + "d/" * 2050 + "f", "4,096 characters at most"),
        ("*** Add File: " + "n" * 300, "too long"),
        ("*** Delete File: /", "is a folder"),
        ("*** Update File: latin\n+€", "Latin-1, which has no '€'"),
        ("*** Update File: wide\n+a", "UTF-16"),
        ("*** Add File: n\n+" + "x" * 2**22, "Split it up"),
    ],
    ids=lambda value: value[:40],
)
async def test_a_bad_patch_is_refused_with_the_reason(tmp_path, body, message):
    write(tmp_path, {"f": b"one\ntwo\nthree\n", "latin": b"\xe9\n", "wide": "a".encode("utf-16")})
    with pytest.raises(PatchError, match=message):
        await planned(tmp_path, body)


@pytest.mark.parametrize("text", ["", "--- a/f", "*** Begin Patch\n*** Add File: f\n+cut off"])
async def test_a_patch_needs_both_of_its_markers(tmp_path, text):
    with pytest.raises(PatchError, match=r"A patch (starts|ends) with"):
        await plan_patch(text, tmp_path, confined(tmp_path))


async def test_a_long_miss_in_a_huge_repetitive_file_is_explained(tmp_path):
    write(tmp_path, {"f": b"y\n" + b"x\n" * 100_000})
    with pytest.raises(PatchError, match="line 5002 differs"):
        await planned(tmp_path, "*** Update File: f\n y\n" + " x\n" * 5000 + "-y")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("apply_patch <<'EOF'\n$a `b`\nEOF\n", (".", "$a `b`\n")),
        ('cd "a b" && apply_patch<<P\nx\nP', ("a b", "x\n")),
        ("apply_patch <<-EOF\n\tx\n\tEOF", (".", "x\n")),
        ("apply_patch 'it'\\''s\nhere'", (".", "it's\nhere")),
        (r'apply_patch "\$a \"b\" \n"', (".", r'$a "b" \n')),
        ("apply_patch <<EOF\nx\nEOF\nls", None),
        ("apply_patch <<EOF\nx\nEOF\ncat <<EOF\ny\nEOF", None),
        ("apply_patch <<EOF && ls\nx\nEOF", None),
        ("cd $HOME && apply_patch 'x'", None),
        ("cd a; apply_patch 'x'", None),
        ('apply_patch "$(cat p)"', None),
        ("apply_patch 'x' 'y'", None),
        ("echo apply_patch 'x'", None),
        ("apply_patch < p", None),
    ],
)
def test_a_command_is_a_patch_only_if_it_does_nothing_else(command, expected):
    assert patch_in_command(command) == expected
