"""The hunks of a unified diff. `difflib` is quadratic at worst; this is a patience diff."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from itertools import chain

_CONTEXT = 3
_MAX_DEPTH = 8

_Gap = tuple[int, int, int, int]
"""The start and stop of some old lines, and of the new lines that replace them."""


def unified_hunks(before: bytes, after: bytes) -> bytes:
    old, new = BytesIO(before).readlines(), BytesIO(after).readlines()
    groups: list[list[_Gap]] = []
    for gap in _gaps(old, new, (0, len(old), 0, len(new)), _MAX_DEPTH):
        if not groups or gap[0] - groups[-1][-1][1] > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(gap)
    lines = chain.from_iterable(_hunk(old, new, group) for group in groups)
    unended = b"\n\\ No newline at end of file\n"
    return b"".join([line if line.endswith(b"\n") else line + unended for line in lines])


def _gaps(old: list[bytes], new: list[bytes], within: _Gap, depth: int) -> Iterator[_Gap]:
    old_start, old_stop, new_start, new_stop = within
    while old_start < old_stop and new_start < new_stop and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_stop and new_start < new_stop and old[old_stop - 1] == new[new_stop - 1]:
        old_stop, new_stop = old_stop - 1, new_stop - 1
    pins = _pins(old[old_start:old_stop], new[new_start:new_stop]) if depth else []
    if not pins:
        if old_start < old_stop or new_start < new_stop:
            yield old_start, old_stop, new_start, new_stop
        return
    pins = [(old_start + i, new_start + j) for i, j in pins]
    for old_pin, new_pin in (*pins, (old_stop, new_stop)):
        if old_start < old_pin or new_start < new_pin:
            yield from _gaps(old, new, (old_start, old_pin, new_start, new_pin), depth - 1)
        old_start, new_start = old_pin + 1, new_pin + 1


def _pins(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest rising run of the places of lines that each side has once."""
    if set(old).isdisjoint(new):
        return []
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old.get(line)}
    pairs = [(i, places[line]) for i, line in enumerate(old) if line in places]
    tops: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(tops, j)
        tops[length : length + 1] = (j,)
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tops) - len(run) - 1:
            run.append(pair)
    return run[::-1]


def _hunk(old: list[bytes], new: list[bytes], gaps: list[_Gap]) -> list[bytes]:
    first, last = gaps[0], gaps[-1]
    lead, trail = min(_CONTEXT, first[0]), min(_CONTEXT, len(old) - last[1])
    ranges = _range(first[0] - lead, last[1] + trail), _range(first[2] - lead, last[3] + trail)
    lines = [b"@@ -%b +%b @@\n" % ranges]
    done = first[0] - lead
    for old_start, old_stop, new_start, new_stop in gaps:
        lines += [b" " + line for line in old[done:old_start]]
        lines += [b"-" + line for line in old[old_start:old_stop]]
        lines += [b"+" + line for line in new[new_start:new_stop]]
        done = old_stop
    return lines + [b" " + line for line in old[done : done + trail]]


def _range(start: int, stop: int) -> bytes:
    count = stop - start
    return b"%d" % stop if count == 1 else b"%d,%d" % (start + bool(count), count)
