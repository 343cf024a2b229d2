"""Reading threads, their turns and their items."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from ... import ThreadInfo
from ..rpc import Json, RpcError, optional
from ..threads import listed
from ..wire.pages import PAGE, bounds, descending, page
from ..wire.threads import thread_of
from .base import Call, Table

TABLE = Table()

THREADS_A_PAGE = 25


async def describe(call: Call) -> Json:
    if (thread := call.threads.loaded.get(call.thread_id)) is not None:
        return thread.as_json()
    info = await call.threads.info_of(call.thread_id)
    return _shown(call, info, (await call.threads.setup_for()).provider)


def _shown(call: Call, info: ThreadInfo, provider: str) -> Json:
    threads = call.threads
    if info.id in threads.loaded:
        return threads.loaded[info.id].as_json() | {"updatedAt": int(info.updated_at)}
    return thread_of(info, str(threads.cwd), provider)


async def _turns(call: Call, view: str = "full", *, whole: bool = False) -> list[Json]:
    with call.threads.watching(call.thread_id) as live:
        stored = await call.threads.read(call.thread_id, view, whole=whole)
        return stored.as_json(live)


@TABLE.method("thread/read", "threadId", "includeTurns", in_order=False)
async def read(call: Call) -> Json:
    turns = await _turns(call, whole=True) if optional(call.params, "includeTurns", bool) else []
    return {"thread": await describe(call) | {"turns": turns}}


@TABLE.method("thread/turns/list", "threadId", "itemsView", "sortDirection", *PAGE, in_order=False)
async def list_turns(call: Call) -> Json:
    view = optional(call.params, "itemsView", Literal["notLoaded", "summary", "full"])
    view = view or "summary"
    return await _next_page(call, ("turns", view), partial(_turns, call, view), "desc")


@TABLE.method("thread/items/list", "threadId", "turnId", "sortDirection", *PAGE, in_order=False)
async def list_items(call: Call) -> Json:
    only = optional(call.params, "turnId")

    async def entries() -> list[Json]:
        turns = [turn for turn in await _turns(call) if only in (None, turn["id"])]
        return [{"turnId": turn["id"], "item": item} for turn in turns for item in turn["items"]]

    return await _next_page(call, ("items", only), entries, "asc")


async def _next_page(
    call: Call,
    which: tuple[str, str | None],
    read_entries: Callable[[], Awaitable[list[Json]]],
    default_order: str,
) -> Json:
    """The first page reads the thread, and those after it are cut from the same list."""
    key = (call.thread_id, *which)
    entries = call.threads.being_paged.pop(key, None)
    if entries is None or not call.params.get("cursor"):
        entries = await read_entries()
    reply = _page_of(entries, call, default_order)
    if reply["nextCursor"] is not None:
        call.threads.keep_for_paging(key, entries)
    return reply


def _page_of(entries: list[Json], call: Call, default_order: str) -> Json:
    """Going back, a cursor counts from the oldest too, so that a new turn does not shift it."""
    if not descending(call.params, default_order):
        return page(entries, call.params)
    start, end = bounds(call.params)
    stop = start if call.params.get("cursor") else len(entries)
    first = max(0, stop - (end - start))
    return {"data": entries[first:stop][::-1], "nextCursor": str(first) if first else None}


@TABLE.method(
    "thread/list",
    *("archived", "cwd", "searchTerm", "sortDirection", "sortKey", "sourceKinds", *PAGE),
    *("modelProviders", "useStateDbOnly", "includedThreadIds", "excludedThreadIds"),
)
async def list_threads(call: Call) -> Json:
    params = call.params
    folders = optional(params, "cwd", str | list[str])
    folders = [folders] if isinstance(folders, str) else folders
    term = (optional(params, "searchTerm") or "").casefold()
    included = optional(params, "includedThreadIds", list[str])
    excluded = optional(params, "excludedThreadIds", list[str]) or ()
    key = optional(params, "sortKey", Literal["created_at", "updated_at", "recency_at"])
    provider = (await call.threads.setup_for()).provider
    if (optional(params, "modelProviders", list[str]) or [provider]) != [provider]:
        raise RpcError("A list does not know each thread's provider, so it cannot choose by it.")
    if "appServer" not in (optional(params, "sourceKinds", list[str]) or ["appServer"]):
        return page([], params)

    def wanted(info: ThreadInfo) -> bool:
        return (
            bool(info.preview)  # as in Codex, a thread counts from its first message
            and (not folders or info.cwd in folders)
            and term in f"{info.name or ''}\n{info.preview}".casefold()
            and (included is None or info.id in included)
            and info.id not in excluded
        )

    newest_first, by_creation = descending(params, "desc"), key == "created_at"
    in_store_order = newest_first and not by_creation
    enough = bounds(params, THREADS_A_PAGE)[1] + 1 if in_store_order else math.inf
    archived = bool(optional(params, "archived", bool))
    infos = await listed(call.threads.store, archived, wanted, enough)
    infos.sort(key=lambda x: x.created_at if by_creation else x.updated_at, reverse=newest_first)
    reply = page(infos, params, THREADS_A_PAGE)
    return reply | {"data": [_shown(call, info, provider) for info in reply["data"]]}


@TABLE.method("thread/loaded/list", *PAGE)
def list_loaded(call: Call) -> Json:
    return page(list(call.threads.loaded), call.params)
