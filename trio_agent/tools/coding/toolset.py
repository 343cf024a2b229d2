"""Which tools a workspace has."""

from ..base import Tool
from ..planning import update_plan
from .commands import exec_command_tool, write_stdin_tool
from .grants import request_permissions_tool
from .images import view_image_tool
from .patching import PatchTool
from .workbench import Workbench


def coding_tools(bench: Workbench) -> list[Tool]:
    tools: list[Tool] = [
        exec_command_tool(bench),
        write_stdin_tool(bench),
        PatchTool(bench),
        update_plan,
        view_image_tool(bench),
        request_permissions_tool(bench),
    ]
    return [tool for tool in tools if tool.spec.name in bench.workspace.tools]
