"""A thread goes to another provider or server only if a request says so."""

from collections.abc import Iterator
from contextlib import contextmanager

from ... import InvalidInput
from ..rpc import Json, RpcError, optional
from ..thread import Outfit
from .base import Call


def _named(call: Call) -> object:
    config = optional(call.params, "config", Json) or {}
    return optional(call.params, "modelProvider") or config.get("model_provider")


def names_no_other_provider(call: Call, last: str | None) -> bool:
    """What follows an @ in `last` is its server's address."""
    return _named(call) in (None, last, last and last.partition("@")[0])


@contextmanager
def staying_with(call: Call, last: str | None) -> Iterator[None]:
    """Explains it, if the config can no longer give the thread its provider."""
    try:
        yield
    except InvalidInput as error:
        if _named(call) or not last or repr(last) not in str(error):
            raise
        raise RpcError(
            f"The thread last used the provider {last!r}. To move it, give a modelProvider. {error}"
        ) from error


def warn_if_moved(call: Call, last: str | None, outfit: Outfit) -> None:
    """A plain "openai", or no name at all, cannot hold a thread to its server."""
    if last != (now := outfit.settings.provider) and not _named(call):
        before = f"last used the provider {last!r}" if last else "has no stored provider"
        message = f"The thread {before}, and now uses {now!r}."
        call.client.notify("warning", {"threadId": call.thread_id, "message": message})
