"""Stored threads, read and copied."""

import uuid
from collections.abc import Callable, Iterable
from contextlib import aclosing

from ..history import History, Replay
from ..protocol.errors import InvalidInput
from ..protocol.events import TurnStarted
from ..protocol.items import Item
from ..protocol.records import AgentJoined, AgentSpawned, Record
from ..protocol.settings import Limits
from ..store import Store, ThreadLog
from ..store.base import read_all


async def rebuild(
    store: Store, thread_id: str, output_chars: int, dropped: Iterable[str] = ()
) -> History:
    while True:
        replay = Replay(output_chars=output_chars, dropped=dropped)
        await store.replay(thread_id, replay.take)
        if not replay.stale:
            return replay.history
        dropped = replay.dropped


async def resume_thread(
    store: Store, thread_id: str, output_chars: int, also: Callable[[Record], None] | None
) -> tuple[ThreadLog, History]:
    replay = Replay(output_chars=output_chars)

    def take(record: Record) -> None:
        replay.take(record)
        if also is not None:
            also(record)

    log = await store.resume(thread_id, take)
    if not replay.stale:
        return log, replay.history
    try:
        return log, await rebuild(store, thread_id, output_chars, replay.dropped)
    except BaseException:
        await log.aclose()  # noqa: ASYNC102 - it frees the thread even if cancelled
        raise


async def load_history(store: Store, thread_id: str) -> tuple[Item, ...]:
    """A stored thread's items, as `Session.history` gives them. The thread may be open."""
    return (await rebuild(store, thread_id, Limits().tool_output_chars)).items


async def fork_thread(
    store: Store, thread_id: str, *, before_turn: str | None = None, into: Store | None = None
) -> str:
    """Copy a thread, or the thread as it was before a turn began. Return the copy's id.

    The copy is in the same store, unless `into` names another.
    """
    records: list[Record] = await read_all(store, thread_id)
    if before_turn is not None:
        starts = {
            each.turn_id: n for n, each in enumerate(records) if isinstance(each, TurnStarted)
        }
        if before_turn not in starts:
            raise InvalidInput(f"Thread {thread_id} has no turn {before_turn}.")
        del records[starts[before_turn] :]
    # Two threads cannot share a sub-agent, and the copy is nobody's sub-agent.
    records = [each for each in records if type(each) not in (AgentSpawned, AgentJoined)]
    target = store if into is None else into
    async with aclosing(await target.create(copy_id := str(uuid.uuid4()))) as log:
        await log.append(records)
        await log.sync()
    return copy_id
