"""The kinds of work that a turn can be."""

from .base import SessionTask, TaskContext
from .compact import CompactTask
from .regular import RegularTask
from .review import ReviewTask

__all__ = ["CompactTask", "RegularTask", "ReviewTask", "SessionTask", "TaskContext"]
