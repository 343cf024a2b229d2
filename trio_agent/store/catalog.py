"""Finding and archiving threads. A session needs none of this from its store."""

from typing import Protocol, runtime_checkable

import attrs

from ..protocol.errors import StoreError

PREVIEW_CHARACTERS = 200


def _one_short_line(text: str) -> str:
    return " ".join(text.lstrip()[:PREVIEW_CHARACTERS].split())


@attrs.frozen
class ThreadInfo:
    id: str
    created_at: float
    """Seconds since the epoch, as is `updated_at`."""
    updated_at: float
    preview: str = attrs.field(converter=_one_short_line)
    """The start of the first user message, on one line."""
    cwd: str | None
    """The working folder of the first turn."""


@runtime_checkable
class ThreadCatalog(Protocol):
    async def archive(self, thread_id: str) -> None:
        """Put a thread away, if it is not already. It can then be read, but not resumed.

        Raises `ThreadNotFound` or `ThreadBusy`.
        """

    async def unarchive(self, thread_id: str) -> None:
        """Bring a thread back, if it is archived. Raises `ThreadNotFound`."""

    async def list(
        self, *, limit: int = 50, offset: int = 0, archived: bool = False
    ) -> list[ThreadInfo]:
        """The threads in use, or the archived ones, with the newest activity first."""


def page(limit: int, offset: int) -> slice:
    if limit < 0 or offset < 0:
        raise ValueError(f"limit and offset cannot be negative, but are {limit} and {offset}.")
    return slice(offset, offset + limit)


def archived_error(thread_id: str) -> StoreError:
    return StoreError(
        f"Thread {thread_id} is archived. To go on with it, first call "
        f"`await store.unarchive({thread_id!r})`."
    )
