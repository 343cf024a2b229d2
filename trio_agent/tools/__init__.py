"""What a model can call."""

from .base import Tool, ToolContext, ToolError, ToolResult
from .function import FunctionTool, tool
from .router import ToolRouter
from .workspace import Workspace

__all__ = [
    "FunctionTool",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolRouter",
    "Workspace",
    "tool",
]
