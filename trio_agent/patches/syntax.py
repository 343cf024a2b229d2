"""The patch format: how it is taught to a model, and how it is parsed."""

import re
from collections import deque

import attrs

from nurseries.courtesy import STRIDE, give_way, giving_way

from ..protocol.text import shorten, well_formed
from ..safety.permissions import MAX_PATH_CHARS
from .errors import PatchError

MAX_PATCH_CHARACTERS = 4 * 2**20

GRAMMAR = r"""start: "*** Begin Patch\n" operation+ "*** End Patch" "\n"?

operation: add | delete | update
add: "*** Add File: " REST added*
delete: "*** Delete File: " REST
update: "*** Update File: " REST (move hunks? | hunks)
move: "*** Move to: " REST

hunks: header* body (header+ body)*
header: "@@\n" | "@@ " REST
body: (kept | removed | added)+ "*** End of File\n"?
kept: " " LINE
removed: "-" LINE
added: "+" LINE

REST: /[^\n]+\n/
LINE: /[^\n]*\n/
"""

DESCRIPTION = """\
Create, edit, move and delete text files. A patch applies whole or not at all.

*** Begin Patch
*** Add File: notes/todo.txt
+Each line of a new file starts with a plus.
*** Update File: src/shop.py
*** Move to: src/store.py
@@ def total(prices):
     subtotal = sum(prices)
-    return subtotal
+    return subtotal + tax(subtotal)
*** Delete File: old.txt
*** End Patch

Paths are relative to the working folder. "Move to" is optional. "Add File" and "Move to" never \
replace a file: to rewrite one, delete it and add it in the same patch.
Each hunk starts with "@@", and hunks go in the order of the file. In a hunk, a space leads a line \
that stays, "-" one to remove and "+" one to add. Copy about three unchanged lines on each side of \
a change. If those occur more than once, put a whole earlier line, such as the function's first, \
after the "@@". Follow a hunk with "*** End of File" to match it at the end of the file."""

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_HEADER = re.compile(r"\s*\*\*\* (Add File|Delete File|Update File|Move to):(.*)")
_LINE_NUMBERS = r"-\d+(,\d+)? \+\d+(,\d+)? @@.*"


@attrs.frozen
class Hunk:
    anchors: tuple[str, ...]
    """Lines that come before the hunk, in order."""
    lines: tuple[str, ...]
    """Each is led by a space, a minus or a plus."""
    at_end: bool


@attrs.frozen
class Add:
    path: str
    text: str


@attrs.frozen
class Delete:
    path: str


@attrs.frozen
class Update:
    path: str
    move_to: str | None
    hunks: tuple[Hunk, ...]


Operation = Add | Delete | Update


def quote_line(line: str) -> str:
    return repr(shorten(line, 400))


def parse_patch(text: str) -> list[Operation]:
    if len(text) > MAX_PATCH_CHARACTERS:
        raise PatchError(f"The patch is over {MAX_PATCH_CHARACTERS:,} characters. Split it up.")
    lines = well_formed(text).removeprefix("\ufeff").strip().split("\n")
    if lines[0].endswith("\r"):
        lines = [line.removesuffix("\r") for line in lines]
    if lines[0].startswith("<<") and lines[0].strip("<'\" ") == lines[-1].strip():
        lines = "\n".join(lines[1:-1]).strip().split("\n")
    if lines[0].strip() != _BEGIN:
        raise PatchError(f"A patch starts with the line {_BEGIN!r}, not {quote_line(lines[0])}.")
    if lines[-1].strip() != _END:
        raise PatchError(f"A patch ends with the line {_END!r}, not {quote_line(lines[-1])}.")
    return _Parser(lines).operations()


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._total = len(lines)
        self._rest = deque(lines[1:-1])

    def operations(self) -> list[Operation]:
        operations = []
        while self._peek():
            operations.append(self._operation())
        if not operations:
            raise PatchError("The patch names no file.")
        return operations

    def _operation(self) -> Operation:
        if path := self._header("Add File"):
            return Add(path, "".join(f"{line[1:]}\n" for line in giving_way(self._body("+"))))
        if path := self._header("Delete File"):
            return Delete(path)
        if path := self._header("Update File"):
            move_to = self._header("Move to")
            hunks = []
            while self._peek() and not _HEADER.match(self._rest[0]):
                hunks.append(self._hunk())
            if not (hunks or move_to):
                raise PatchError(f"The update of {path} has no hunk.")
            return Update(path, move_to, tuple(hunks))
        raise self._expected(
            "'*** Add File: ', '*** Update File: ' or '*** Delete File: ' and a path "
            "(each line of an added file starts with '+')"
        )

    def _header(self, label: str) -> str | None:
        found = _HEADER.match(self._peek())
        if not found or found[1] != label:
            return None
        if not found[2].strip() or "\0" in found[2]:
            raise self._expected("a path")
        if len(found[2].strip()) > MAX_PATH_CHARS:
            raise self._expected(f"a path of {MAX_PATH_CHARS:,} characters at most")
        self._rest.popleft()
        return found[2].strip()

    def _hunk(self) -> Hunk:
        anchors = []
        while self._peek().startswith("@@"):
            anchor = self._rest.popleft()[2:].removeprefix(" ").rstrip()
            if anchor and not re.fullmatch(_LINE_NUMBERS, anchor):
                anchors.append(anchor)
        lines = tuple([line.removesuffix("\r") for line in self._body(" -+")])
        if not lines:
            raise self._expected("a line of a hunk, which starts with a space, '-' or '+'")
        if at_end := self._peek().rstrip() == _END_OF_FILE:
            self._rest.popleft()
        return Hunk(tuple(anchors), lines, at_end)

    def _body(self, signs: str) -> list[str]:
        """Take the lines led by one of `signs`. An empty line among them has lost its sign."""
        lines = []
        while self._rest and self._rest[0][:1] in signs:
            lines.append(self._rest.popleft())
            if not len(lines) % STRIDE:
                give_way()
        while lines and not lines[-1]:
            lines.pop()
        return [line or signs[0] for line in lines]

    def _peek(self) -> str:
        """The next line that is not empty, or "" at the end."""
        while self._rest and not self._rest[0]:
            self._rest.popleft()
        return self._rest[0] if self._rest else ""

    def _expected(self, what: str) -> PatchError:
        number, found = self._total - len(self._rest), quote_line(self._peek() or _END)
        return PatchError(f"Line {number} of the patch is {found}. Expected {what}.")
