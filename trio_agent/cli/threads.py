"""Finds the stored thread that a command line means."""

import os
from pathlib import Path

from .. import FileStore, ThreadInfo, ThreadNotFound
from ..store.base import THREAD_ID

PAGE = 200
MAX_SEARCHED = 10_000


async def recent_threads(
    store: FileStore, folder: Path | None, *, limit: int, name: str | None = None
) -> list[ThreadInfo]:
    """Newest first, those that had a turn in `folder`, or with None anywhere."""
    cwd = folder and str(folder.resolve())
    found: list[ThreadInfo] = []
    for offset in range(0, MAX_SEARCHED, PAGE):
        page = await store.list(limit=PAGE, offset=offset)
        found += (x for x in page if x.cwd and cwd in (None, x.cwd) and name in (None, x.name))
        if len(found) >= limit or len(page) < PAGE:
            break
    return found[:limit]


async def find_thread(store: FileStore, wanted: str | None, folder: Path | None) -> str:
    """`wanted` is an id or a name. None stands for the latest thread of `folder`."""
    if wanted is None:
        if latest := await recent_threads(store, folder, limit=1):
            return latest[0].id
        raise no_threads(folder)
    if THREAD_ID.fullmatch(wanted) and _is_stored(store, wanted):
        return wanted
    named = await recent_threads(store, None, limit=1, name=wanted)
    return named[0].id if named else wanted  # the store then says what is wrong with it


def _is_stored(store: FileStore, thread_id: str) -> bool:
    return os.path.exists(store.path(thread_id))  # noqa: PTH110 - never raises


def no_threads(folder: Path | None) -> ThreadNotFound:
    where = f" of {folder.resolve()}. With --all, those of other folders count" if folder else ""
    return ThreadNotFound(f"There is no stored thread{where}.")
