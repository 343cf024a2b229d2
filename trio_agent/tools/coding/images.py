"""`view_image`."""

import os
import stat
from pathlib import Path
from typing import Annotated

import trio

from ...protocol.images import MAX_IMAGE_BYTES, Image
from ...safety.permissions import Permissions
from ..base import Tool, ToolContext, ToolError, ToolResult
from ..function import tool
from .workbench import Workbench


def view_image_tool(bench: Workbench) -> Tool:
    @tool
    async def view_image(
        context: ToolContext, path: Annotated[str, "A PNG, JPEG, GIF or WebP file."]
    ) -> ToolResult:
        """Look at an image on disk."""
        file, permissions = bench.locate(path), bench.permissions(context.settings, context.turn_id)
        try:
            image = await trio.to_thread.run_sync(_load, file, permissions, abandon_on_cancel=True)
        except (OSError, ValueError) as error:
            raise ToolError(f"Cannot show {path}: {getattr(error, 'strerror', error)}.") from error
        return ToolResult(f"This is {path}.", images=(image,))

    return view_image


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _load(path: Path, permissions: Permissions) -> Image:
    if refusal := permissions.why_not_read(path):
        raise ToolError(refusal)
    with open(path, "rb", opener=_open_without_waiting) as file:
        opened, real = os.fstat(file.fileno()), path.resolve()
        # A running command may have swapped a link since the first look.
        if permissions.why_not_read(real) or not os.path.samestat(opened, real.lstat()):
            raise ValueError("it changed while it was being opened")
        if not stat.S_ISREG(opened.st_mode):
            raise ValueError("it is not a regular file")
        return Image.from_bytes(file.read(MAX_IMAGE_BYTES + 1))
