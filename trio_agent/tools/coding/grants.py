"""`request_permissions`: wider bounds for the sandbox, in place of leaving it."""

from collections.abc import Iterable
from os.path import expanduser
from typing import Annotated, TypedDict

from ...protocol.requests import PermissionsRequest
from ...safety.permissions import real_path
from ..base import Tool, ToolContext, ToolError
from ..function import tool
from .workbench import Workbench


class _FileSystem(TypedDict, total=False):
    read: list[str]
    write: list[str]


class _Network(TypedDict):
    enabled: bool


class _Wanted(TypedDict, total=False):
    file_system: _FileSystem
    network: _Network


def request_permissions_tool(bench: Workbench) -> Tool:
    def resolved(paths: Iterable[str]) -> tuple[str, ...]:
        """So that the user sees where a link leads."""
        return tuple(str(real_path(bench.locate(expanduser(path)))) for path in paths)  # noqa: PTH111

    @tool(parallel=False)
    async def request_permissions(
        context: ToolContext,
        permissions: _Wanted,
        reason: Annotated[str | None, "Tells the user why."] = None,
    ) -> str:
        """Ask the user to let later commands and patches use more paths, or the network."""
        files = permissions.get("file_system", {})
        request = PermissionsRequest(
            writable=resolved(files.get("write", ())),
            readable=resolved(files.get("read", ())),
            network=permissions.get("network", {"enabled": False})["enabled"],
            justification=reason or "",
        )
        if not (request.writable or request.readable or request.network):
            raise ToolError("This asks for nothing.")
        bench.check_the_sandbox_can_be_lifted()
        for_session = await context.require_approval(request) == "approved_for_session"
        bench.grant(request, context.turn_id, for_session=for_session)
        return (
            f"Granted for the rest of this {'session' if for_session else 'turn'}. A command can "
            "write only to a path that exists already; apply_patch can create one."
        )

    return request_permissions
