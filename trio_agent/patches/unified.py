"""The hunks of a unified diff. Unlike `difflib`, it takes linear time on any input."""

from collections import Counter
from collections.abc import Iterator
from io import BytesIO

from nurseries.courtesy import STRIDE, give_way, giving_way

_CONTEXT = 3

_Gap = tuple[int, int, int, int]
"""The start and stop of some old lines, and of the new lines that replace them."""


def unified_hunks(before: bytes, after: bytes) -> bytes:
    old, new = _lines(before), _lines(after)
    groups: list[list[_Gap]] = []
    for gap in _gaps(old, new):
        if not groups or gap[0] - groups[-1][-1][1] > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(gap)
    return b"".join(_hunk(old, new, group) for group in giving_way(groups))


def _lines(data: bytes) -> list[bytes]:
    lines = BytesIO(data).readlines()
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += b"\n\\ No newline at end of file\n"
    return lines


def _gaps(old: list[bytes], new: list[bytes]) -> Iterator[_Gap]:
    occurrences = Counter(giving_way(old))
    i = j = 0
    while True:
        while i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
            if not i % STRIDE:
                give_way()
        if i == len(old) and j == len(new):
            return
        old_stop, new_stop = _rejoin(old, new, i, j, occurrences)
        while old_stop > i and new_stop > j and old[old_stop - 1] == new[new_stop - 1]:
            old_stop, new_stop = old_stop - 1, new_stop - 1
        give_way()
        yield i, old_stop, j, new_stop
        i, j = old_stop, new_stop


def _rejoin(
    old: list[bytes], new: list[bytes], i: int, j: int, occurrences: Counter[bytes]
) -> tuple[int, int]:
    """The nearest line that both sides have. One that repeats, like a brace, proves nothing."""
    if i == len(old) or j == len(new):
        return len(old), len(new)
    seen_old: dict[bytes, int] = {}
    seen_new: dict[bytes, int] = {}
    for _ in giving_way(range(max(len(old) - i, len(new) - j))):
        if i < len(old):
            if occurrences[line := old[i]] == 1:
                if line in seen_new:
                    return i, seen_new[line]
                seen_old[line] = i
            i += 1
        if j < len(new):
            if (line := new[j]) in seen_old:
                return seen_old[line], j
            seen_new.setdefault(line, j)
            j += 1
    return i, j


def _hunk(old: list[bytes], new: list[bytes], gaps: list[_Gap]) -> bytes:
    first, last = gaps[0], gaps[-1]
    lead, trail = min(_CONTEXT, first[0]), min(_CONTEXT, len(old) - last[1])
    ranges = _range(first[0] - lead, last[1] + trail), _range(first[2] - lead, last[3] + trail)
    runs = [b"@@ -%b +%b @@\n" % ranges]
    done = first[0] - lead
    for old_start, old_stop, new_start, new_stop in giving_way(gaps):
        runs += [
            _signed(b" ", old[done:old_start]),
            _signed(b"-", old[old_start:old_stop]),
            _signed(b"+", new[new_start:new_stop]),
        ]
        done = old_stop
    return b"".join((*runs, _signed(b" ", old[done : done + trail])))


def _signed(sign: bytes, lines: list[bytes]) -> bytes:
    return sign.join((b"", *lines))


def _range(start: int, stop: int) -> bytes:
    count = stop - start
    return b"%d" % stop if count == 1 else b"%d,%d" % (start + bool(count), count)
