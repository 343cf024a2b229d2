"""What a model can call."""

from .asking import ClientTool, request_user_input
from .base import CallInterrupted, Tool, ToolContext, ToolError, ToolResult
from .function import FunctionTool, tool
from .planning import update_plan
from .router import ToolRouter
from .workspace import Workspace

__all__ = [
    "CallInterrupted",
    "ClientTool",
    "FunctionTool",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolRouter",
    "Workspace",
    "request_user_input",
    "tool",
    "update_plan",
]
