"""Run a small real model on this machine, with no account. See docs/local-model.md."""

from .errors import LocalModelError
from .locations import DEFAULT_MODEL
from .server import LocalServer, open_local_server

__all__ = ["DEFAULT_MODEL", "LocalModelError", "LocalServer", "open_local_server"]
