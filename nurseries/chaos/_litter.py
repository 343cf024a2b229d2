"""Catch the leaks that only the garbage collector sees, and charge them to the right run."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._leaks import Leak, LeakKind

_RUNS_PER_FULL_COLLECTION = 500
_SIGNS: tuple[tuple[type[Warning], str, LeakKind], ...] = (
    (RuntimeWarning, "coroutine ", "coroutine"),
    (ResourceWarning, "Async generator ", "generator"),
    (ResourceWarning, "subprocess ", "process"),
    (ResourceWarning, "unclosed ", "descriptor"),
)


class Litter:
    def __init__(self) -> None:
        self._found: list[Leak] = []
        self._collections = 0
        self._show_other = warnings.showwarning

    def collect(self) -> list[Leak]:
        """What was dropped unfinished since the last call."""
        self._collections += 1
        gc.collect(1 if self._collections % _RUNS_PER_FULL_COLLECTION else 2)
        found, self._found = self._found, []
        return found

    def _show(self, message: Warning | str, category: type[Warning], *rest: Any) -> None:
        for sign, start, kind in _SIGNS:
            if category is sign and str(message).startswith(start):
                self._found.append(Leak(kind, f"{message} (dropped at {rest[0]}:{rest[1]})"))
                return
        self._show_other(message, category, *rest)


@contextmanager
def watch_litter() -> Iterator[Litter]:
    # Freezing keeps older garbage from being blamed on a run, and makes collections cheap.
    freeze = gc.get_freeze_count() == 0
    if freeze:
        gc.freeze()
    try:
        with warnings.catch_warnings():
            litter = Litter()
            for category, start, _ in _SIGNS:
                warnings.filterwarnings("always", start, category)
            warnings.showwarning = litter._show  # type: ignore[assignment]
            yield litter
    finally:
        if freeze:
            gc.unfreeze()
