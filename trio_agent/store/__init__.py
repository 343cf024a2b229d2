"""Where threads are kept."""

from .base import Store, ThreadLog, read_all
from .file import FileStore, home_folder
from .memory import MemoryStore
from .writer import StoreWriter

__all__ = [
    "FileStore",
    "MemoryStore",
    "Store",
    "StoreWriter",
    "ThreadLog",
    "home_folder",
    "read_all",
]
