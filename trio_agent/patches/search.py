"""Find a run of lines in a file, or say what came nearest."""

import re
import unicodedata
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate, chain

from nurseries import giving_way

from .syntax import quote_line

_TO_ASCII = {
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys((0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000), " "),
}
_MAX_VOTES_PER_LINE = 20
_NEARBY_LINES = 500

_Spelling = Callable[[str], str]


def _loosest(line: str) -> str:
    if not line.isascii():
        line = unicodedata.normalize("NFC", line).translate(_TO_ASCII)
    return line.strip()


_STRICT_TO_LOOSE: tuple[_Spelling, ...] = (str, str.rstrip, str.strip, _loosest)


class _Haystack:
    """Lines joined into one string, because `str.find` is linear however they repeat."""

    def __init__(self, lines: Sequence[str], spelling: _Spelling) -> None:
        spelled = [spelling(line) for line in giving_way(lines)]
        self._spelling = spelling
        self._known = set(giving_way(spelled))
        self._text = "\n".join(("", *spelled, ""))
        sizes = (len(line) + 1 for line in giving_way(spelled))
        self._offsets = array("q", accumulate(sizes, initial=0))

    def find(self, wanted: Sequence[str], start: int) -> int | None:
        spelled = list(map(self._spelling, wanted))
        if not self._known.issuperset(spelled):
            return None
        offset = self._text.find("\n".join(("", *spelled, "")), self._offsets[start])
        return None if offset < 0 else bisect_left(self._offsets, offset)


class Finder:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._haystacks: dict[_Spelling, _Haystack] = {}

    def find(self, wanted: Sequence[str], start: int, *, at_end: bool = False) -> int | None:
        """The index of the first of the strictest matches from `start` on."""
        if at_end:
            start = max(start, len(self._lines) - len(wanted))
        with suppress(ValueError):  # the usual case needs no haystack
            near = self._lines.index(wanted[0], start, start + _NEARBY_LINES)
            if self._lines[near : near + len(wanted)] == list(wanted):
                return near
        for spelling in _STRICT_TO_LOOSE:
            if spelling not in self._haystacks:
                self._haystacks[spelling] = _Haystack(self._lines, spelling)
            if (index := self._haystacks[spelling].find(wanted, start)) is not None:
                return index
        return None

    def explain_miss(self, wanted: Sequence[str], start: int) -> str:
        if (index := self.find(wanted, start)) is not None:
            return f"It matches at line {index + 1}, which is not the end of the file."
        if (index := self.find(wanted, 0)) is not None:
            return (
                f"It matches at line {index + 1}, but must come after line {start}: "
                "hunks follow their '@@' line and the order of the file, and do not overlap."
            )
        index = self._nearest(wanted, start)
        if index is None:
            return f"Nothing in the file resembles {quote_line(max(wanted, key=len))}."
        nearest = f"The nearest match starts at line {index + 1}, but"
        actual = self._lines[index : index + len(wanted)]
        for number, (has, wants) in enumerate(zip(actual, wanted, strict=False), index + 1):
            if _loosest(has) != _loosest(wants):
                return (
                    f"{nearest} line {number} differs.\n"
                    f"  file:  {quote_line(has)}\n  patch: {quote_line(wants)}"
                )
        return f"{nearest} the file ends before {quote_line(wanted[len(actual)])}."

    def _nearest(self, wanted: Sequence[str], start: int) -> int | None:
        """Each line that occurs votes for where the run would begin."""
        places: dict[str, list[int]] = {_loosest(line): [] for line in wanted if line.strip()}
        for index in giving_way(chain(range(start, len(self._lines)), range(start))):
            if (found := places.get(_loosest(self._lines[index]))) is not None:
                found.append(index)
        votes: dict[int, float] = defaultdict(float)
        for offset, line in enumerate(wanted):
            found = places.get(_loosest(line), [])
            for index in found[:_MAX_VOTES_PER_LINE]:
                votes[max(0, index - offset)] += 1 / len(found)  # a rare line says more
        return max(votes, key=votes.__getitem__) if votes else self._most_words_shared(wanted)

    def _most_words_shared(self, wanted: Sequence[str]) -> int | None:
        longest = max(wanted, key=len)
        split = re.compile(r"\w+").findall
        words = set(split(longest))
        shared = [len(words.intersection(split(line))) for line in giving_way(self._lines)]
        return max(0, shared.index(max(shared)) - wanted.index(longest)) if any(shared) else None
