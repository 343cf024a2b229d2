"""What a model can call."""

from .base import CallInterrupted, Tool, ToolContext, ToolError, ToolResult
from .function import FunctionTool, tool
from .router import ToolRouter
from .workspace import Workspace

__all__ = [
    "CallInterrupted",
    "FunctionTool",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolRouter",
    "Workspace",
    "tool",
]
