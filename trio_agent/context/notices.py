"""The standing notices. History only grows, so each takes the place of the last of its kind."""

from ..protocol.items import Notice

_SUBJECTS = {
    "permissions": "permissions",
    "skills": "list of skills",
    "agents_md": "AGENTS.md instructions",
    "environment": "environment",
}
CONTEXT_KINDS = tuple(_SUBJECTS)


def standing(kind: str, body: str) -> Notice:
    return _tagged(kind, f"This replaces any earlier notice of the {_SUBJECTS[kind]}.\n{body}")


def withdrawn(kind: str) -> Notice:
    """The notice for a kind that is in history, but no longer in the snapshot."""
    return _tagged(kind, f"Disregard the earlier {_SUBJECTS[kind]}: there is nothing now.")


def _tagged(kind: str, text: str) -> Notice:
    return Notice(kind=kind, text=f"<{kind}>\n{text}\n</{kind}>")
