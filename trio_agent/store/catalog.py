"""Finding, naming, archiving and deleting threads. A session needs none of this from its store."""

from typing import Protocol, runtime_checkable

import attrs

from ..protocol.errors import InvalidInput, StoreError
from ..protocol.text import well_formed

PREVIEW_CHARACTERS = 200
MAX_NAME_CHARACTERS = 200
SUBAGENT_MARK = "agent_joined"
"""The type of the record that a sub-agent's thread starts with."""


def preview_of(text: str) -> str:
    return " ".join(text.lstrip()[:PREVIEW_CHARACTERS].split())


@attrs.frozen
class ThreadInfo:
    id: str
    created_at: float
    """Seconds since the epoch, as is `updated_at`."""
    updated_at: float
    preview: str = attrs.field(converter=preview_of)
    """The start of the first user message, on one line."""
    cwd: str | None
    """The working folder of the first turn."""
    name: str | None = None
    """What `rename` last gave it."""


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


@runtime_checkable
class ThreadEditor(Protocol):
    """Apart from `ThreadCatalog`, so that a store can offer either."""

    async def rename(self, thread_id: str, name: str | None) -> None:
        """Name a thread, even an open or archived one. None or a blank takes its name away.

        This is not activity. Raises `ThreadNotFound`, or `InvalidInput` for too long a name.
        """

    async def delete(self, thread_id: str) -> None:
        """Remove a thread for good, archived or not. Raises `ThreadNotFound` or `ThreadBusy`."""


@runtime_checkable
class ThreadFinder(Protocol):
    """Spares a search through `ThreadCatalog.list`."""

    async def thread_info(self, thread_id: str) -> ThreadInfo:
        """Describe any thread, even an archived one or a sub-agent's. Raises `ThreadNotFound`."""


def clean_name(name: str | None) -> str | None:
    """A name as it is kept: on one line, and None if blank."""
    line = " ".join(well_formed(name or "").replace("\0", " ").split())
    if len(line) > MAX_NAME_CHARACTERS:
        raise InvalidInput(
            f"A thread's name can have {MAX_NAME_CHARACTERS} characters, and this has {len(line)}."
        )
    return line or None


def page(limit: int, offset: int) -> slice:
    if limit < 0 or offset < 0:
        raise ValueError(f"limit and offset cannot be negative, but are {limit} and {offset}.")
    return slice(offset, offset + limit)


def archived_error(thread_id: str) -> StoreError:
    return StoreError(
        f"Thread {thread_id} is archived. To go on with it, first call "
        f"`await store.unarchive({thread_id!r})`."
    )
