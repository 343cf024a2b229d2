"""The kinds of work that a turn can be."""

from .base import SessionTask, TaskContext
from .regular import RegularTask

__all__ = ["RegularTask", "SessionTask", "TaskContext"]
