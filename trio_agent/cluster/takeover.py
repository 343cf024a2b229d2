"""A worker takes over the thread of one that died."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

import trio

from .. import (
    Store,
    StoreError,
    ThreadBusy,
    ThreadLog,
    ThreadNotFound,
    ThreadUnreadable,
    WarningEvent,
)
from ..hooks import hooks_from
from .ledger import Ledger
from .mending import Mended, Tail, mend

RETRY_SECONDS = 0.05
EVICT_AFTER_SECONDS = 1
"""A dead process frees its threads well within this. One that has not is frozen or cut off."""
_MOVED = WarningEvent(message="The worker died during this turn. The thread has moved to another.")


async def take_over(
    store: Store, options: Mapping[str, Any], ledger: Ledger, patience: float
) -> Mended:
    """Leave the thread whole and closed, for `open_session` to resume."""
    began = trio.current_time()
    while True:
        waited = trio.current_time() - began  # before the attempt, so that the last one may evict
        tail, may_evict = Tail(ledger.last_stored_turn), waited > EVICT_AFTER_SECONDS
        try:
            async with aclosing(await _claim(store, options["resume"], tail, may_evict)) as log:
                model, withhold = options["settings"].model, _vets_input(options)
                mended = mend(ledger, tail, model=model, withhold=withhold, warning=_MOVED)
                if mended.records:
                    await log.append(mended.records)
                    await log.sync()
            return mended
        except ThreadNotFound, ThreadUnreadable:
            raise
        except StoreError, OSError:
            if waited > patience:
                raise
        await trio.sleep(RETRY_SECONDS)


async def _claim(store: Store, thread_id: str, tail: Tail, may_evict: bool) -> ThreadLog:
    try:
        return await store.resume(thread_id, tail.take)
    except ThreadBusy:
        if not (may_evict and (evict := getattr(store, "evict", None))):
            raise
    await evict(thread_id)
    return await store.resume(thread_id, tail.take)


def _vets_input(options: Mapping[str, Any]) -> bool:
    """Whether a hook must pass each input, which none has done for a rescued one."""
    hooks = list(options.get("hooks", ()))
    for plugin in options["context"].plugins if options.get("context") else ():
        for source, table in plugin.hook_tables:
            hooks += hooks_from(table, str(source), warn=lambda _: None)
    return any(hook.event == "UserPromptSubmit" for hook in hooks)
