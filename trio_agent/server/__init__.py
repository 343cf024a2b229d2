"""Codex's app-server protocol, over the public library. See docs/app-server.md."""

from .app import AppServer, open_app_server
from .setup import Choices, Prepare, ThreadSetup
from .stdio import Pipes

__all__ = ["AppServer", "Choices", "Pipes", "Prepare", "ThreadSetup", "open_app_server"]
