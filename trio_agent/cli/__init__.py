"""The `trio-agent` command."""

from .commands import main

__all__ = ["main"]
