"""Run a command as a process tree that can always be ended whole. See docs/processes.md."""

from ._helper.kernel import open_memory_file
from ._spawner import Argument, Spawner, encode_command, open_spawner
from ._streams import Stdin
from ._tree import ProcessTree

__all__ = [
    "Argument",
    "ProcessTree",
    "Spawner",
    "Stdin",
    "encode_command",
    "open_memory_file",
    "open_spawner",
]
