"""What a patch does to a file."""

from typing import Literal

import attrs


@attrs.frozen
class FileChange:
    path: str
    kind: Literal["add", "update", "delete"]
    diff: str
    """The hunks of a unified diff, for display."""
    move_to: str | None = None
