"""A thread goes to another provider or server only if a request says so."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...models.staying import ProviderGone, cannot_stay, has_moved, provider_name
from ..rpc import Json, RpcError, optional
from ..thread import Outfit
from .base import Call


def _named(call: Call) -> object:
    config = optional(call.params, "config", Json) or {}
    return optional(call.params, "modelProvider") or config.get("model_provider")


def names_no_other_provider(call: Call, last: str | None) -> bool:
    return _named(call) in (None, last, last and provider_name(last))


@contextmanager
def staying_with(call: Call, last: str | None) -> Iterator[None]:
    """Explains it, if the config can no longer give the thread its provider."""
    try:
        yield
    except ProviderGone as error:
        if _named(call) or not last:
            raise
        raise RpcError(cannot_stay(last, "To move it, give a modelProvider.", error)) from error


def warn_if_moved(call: Call, last: str | None, outfit: Outfit) -> None:
    if last != (now := outfit.settings.provider) and not _named(call):
        message = has_moved(last, now)
        call.client.notify("warning", {"threadId": call.thread_id, "message": message})
