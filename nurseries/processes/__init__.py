"""Run a command as a process tree that can always be ended whole. See docs/processes.md."""

from ._spawner import Spawner, open_spawner
from ._tree import ProcessTree

__all__ = ["ProcessTree", "Spawner", "open_spawner"]
