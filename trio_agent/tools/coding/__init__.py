"""The tools that a workspace adds. Imported only by a session that has one."""

from .toolset import coding_tools
from .workbench import Workbench, open_workbench

__all__ = ["Workbench", "coding_tools", "open_workbench"]
