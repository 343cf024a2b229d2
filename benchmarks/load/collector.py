"""The garbage collector's part in a latency."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def timing_collections() -> Iterator[list[float]]:
    """How long each collection in the block held up this process, in seconds."""
    pauses, began = list[float](), 0.0

    def note(phase: str, _: object) -> None:
        nonlocal began
        if phase == "start":
            began = time.thread_time()
        else:
            pauses.append(time.thread_time() - began)

    gc.callbacks.append(note)
    try:
        yield pauses
    finally:
        gc.callbacks.remove(note)
