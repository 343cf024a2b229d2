"""Show a session's events, up to the last one."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from nurseries import Subscription, open_sheltered_nursery

from .. import Event, Session


@asynccontextmanager
async def watched(
    opening: AbstractAsyncContextManager[Session], show: Callable[[Event], None]
) -> AsyncIterator[Session]:
    """Cancelling the block aborts the turn, and `show` still gets that turn's ending."""

    async def show_all(events: Subscription[Event]) -> None:
        async for event in events:
            show(event)

    async with open_sheltered_nursery() as nursery, opening as session:
        nursery.start_soon(show_all, session.subscribe())
        yield session
