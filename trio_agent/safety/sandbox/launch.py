"""One request to run a command, as each platform's sandbox receives it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from nurseries.processes import Stdin

from ..permissions import Permissions


@attrs.define
class Traffic:
    """How many connections the proxy has made, and how many it has refused."""

    allowed: int = 0
    blocked: int = 0


@attrs.frozen
class Launch:
    argv: Sequence[str]
    permissions: Permissions
    cwd: Path
    env: Mapping[str, str] = attrs.field(repr=False)
    stdin: Stdin
    separate_stderr: bool
    traffic: Traffic = attrs.Factory(Traffic)

    @property
    def allowed_hosts(self) -> tuple[str, ...] | None:
        """None if the command gets no proxy."""
        network = self.permissions.network
        return None if isinstance(network, bool) else network
