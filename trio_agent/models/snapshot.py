"""Telling what is new in a prompt, in a time that does not depend on what is old."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import overload

import trio

from ..protocol.items import Item

ITEMS_PER_SLICE = 100


class Snapshot(Sequence[Item]):
    """What a list holds now, without a copy. The list may only be appended to."""

    def __init__(self, log: Sequence[Item]) -> None:
        self.log = log
        self._length = len(log)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return islice(self.log, self._length)

    @overload
    def __getitem__(self, place: int) -> Item: ...
    @overload
    def __getitem__(self, place: slice) -> tuple[Item, ...]: ...
    def __getitem__(self, place: int | slice) -> Item | tuple[Item, ...]:
        places = range(self._length)
        if isinstance(place, slice):
            return tuple(map(self.log.__getitem__, places[place]))
        return self.log[places[place]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | Snapshot) and tuple(self) == tuple(other)

    def __add__(self, other: Sequence[Item]) -> tuple[Item, ...]:
        return (*self, *other)

    def __repr__(self) -> str:
        return repr(tuple(self))


class Cursor:
    """How far into a series of prompts the items have been dealt with."""

    def __init__(self, items: Sequence[Item] = ()) -> None:
        self._items = items
        self.count = len(items)

    def is_in(self, items: Sequence[Item]) -> bool:
        """Whether `items` begin with those that are dealt with."""
        old, count = self._items, self.count
        if isinstance(old, Snapshot) and isinstance(items, Snapshot) and old.log is items.log:
            return len(items) >= count
        return items[:count] == old[:count]

    async def advance(self, items: Sequence[Item], take: Callable[[Sequence[Item]], None]) -> None:
        """Checkpoints only between slices of a long backlog, such as a resumed thread."""
        self._items = items
        while fresh := items[self.count : self.count + ITEMS_PER_SLICE]:
            take(fresh)
            self.count += len(fresh)
            if len(fresh) == ITEMS_PER_SLICE:
                await trio.lowlevel.checkpoint()
