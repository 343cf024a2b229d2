"""A stored thread goes to another provider or server only if its user names that one."""

from ..protocol.errors import InvalidInput

OPENAI_AT = "openai@"
"""With an address after it, the built-in provider on a server that is not OpenAI's."""


class ProviderGone(InvalidInput):
    """The provider that was asked for is not set up, or now leads to another server."""


def provider_name(recorded: str) -> str:
    """Without the address that a turn records with it."""
    return "openai" if recorded.startswith(OPENAI_AT) else recorded


def provider_to_ask_for(last: str, *, address_named: bool) -> str:
    """A stored address is only compared. Going back to it would send it whatever key is set now.

    To name an address is to move there, so then there is nothing to compare.
    """
    return provider_name(last) if address_named else last


def cannot_stay(last: str, way_out: str, cause: Exception) -> str:
    return f"The thread {_before(last)}. {way_out} {cause}"


def has_moved(last: str | None, now: str | None) -> str:
    """A plain "openai", or no name at all, cannot hold a thread to its server."""
    return f"The thread {_before(last)}, and now uses {now!r}."


def _before(last: str | None) -> str:
    return f"last used the provider {last!r}" if last else "has no stored provider"
