"""Mends the pool of a caller's `httpx.AsyncClient` after a request was cancelled in it."""

import httpcore
import httpx


async def release_orphans(client: httpx.AsyncClient, url: httpx.URL) -> None:
    """Free the slots of connections that no request will ever use or close.

    httpcore leaves one when a request is cancelled just as it gets a slot, or just as it has
    connected. It has no public way to remove one, and the pool would fill up with them.
    """
    pool = getattr(client._transport_for_url(url), "_pool", None)
    if not isinstance(pool, httpcore.AsyncConnectionPool):
        return
    owned = {request.connection for request in pool._requests}
    orphans = [each for each in pool.connections if not (each in owned or each.is_idle())]
    for orphan in orphans:
        pool._connections.remove(orphan)
    if orphans:
        await pool._close_connections(orphans + pool._assign_requests_to_connections())
