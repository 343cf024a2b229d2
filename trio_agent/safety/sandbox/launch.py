"""One request to run a command, as each platform's sandbox receives it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from nurseries.processes import Stdin

from ..permissions import Permissions


@attrs.frozen
class Launch:
    argv: Sequence[str]
    permissions: Permissions
    cwd: Path
    env: Mapping[str, str] = attrs.field(repr=False)
    stdin: Stdin
    separate_stderr: bool

    @property
    def allowed_hosts(self) -> tuple[str, ...] | None:
        """None if the command gets no proxy."""
        network = self.permissions.network
        return None if isinstance(network, bool) else network
