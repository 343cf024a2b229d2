"""Lists, a page at a time. A cursor is the place of the next entry."""

from collections.abc import Sequence
from typing import Any, Literal

from ..rpc import Json, RpcError, optional

PAGE = ("cursor", "limit")
MAX_PAGE = 1000


def bounds(params: Json, default_limit: int = MAX_PAGE) -> tuple[int, int]:
    cursor, limit = optional(params, "cursor") or "0", optional(params, "limit", int)
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise RpcError(f"{cursor!r} is not a cursor that this server gave.")
    return int(cursor), int(cursor) + min(max(limit or default_limit, 1), MAX_PAGE)


def page(entries: Sequence[Any], params: Json, default_limit: int = MAX_PAGE) -> Json:
    start, end = bounds(params, default_limit)
    more = end < len(entries)
    return {"data": list(entries[start:end]), "nextCursor": str(end) if more else None}


def descending(params: Json, default: str) -> bool:
    return (optional(params, "sortDirection", Literal["asc", "desc"]) or default) == "desc"
