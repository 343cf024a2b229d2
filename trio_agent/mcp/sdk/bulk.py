"""Refuses a message of very many values, which the SDK would parse on the event loop."""

import trio

from ...protocol import bulk

_UNCOUNTED = bytes(set(range(256)) - set(b'",[]{}'))


async def bulk_fault(message: bytes) -> str | None:
    """One that is merely long, such as an image, passes without the slow check."""
    if (
        len(message) > bulk.MAX_TOKENS
        and len(message.translate(None, _UNCOUNTED)) > bulk.MAX_TOKENS
    ):
        try:
            await trio.to_thread.run_sync(bulk.check_bulk, message, abandon_on_cancel=True)
        except bulk.TooBulky as error:
            return f"it sent a message that {error}"
    return None
