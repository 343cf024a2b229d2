"""Where threads are kept."""

from .base import Store, ThreadLog, read_all
from .catalog import ThreadCatalog, ThreadEditor, ThreadFinder, ThreadInfo
from .file import FileStore, home_folder
from .memory import MemoryStore
from .postgres import PostgresStore
from .writer import StoreWriter

__all__ = [
    "FileStore",
    "MemoryStore",
    "PostgresStore",
    "Store",
    "StoreWriter",
    "ThreadCatalog",
    "ThreadEditor",
    "ThreadFinder",
    "ThreadInfo",
    "ThreadLog",
    "home_folder",
    "read_all",
]
