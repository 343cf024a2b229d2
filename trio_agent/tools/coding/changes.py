"""Follows what the latest turn changes in the workspace."""

import trio

from nurseries import StopToken
from nurseries.processes import Spawner

from ...patches import DiffTracker, Plan
from ...safety.permissions import Permissions
from ..workspace import Workspace


class Changes:
    def __init__(self, workspace: Workspace, spawner: Spawner) -> None:
        self._workspace = workspace
        self._spawner = spawner
        self._tracker: DiffTracker | None = None
        self._ready = trio.Event()
        self._possible = False
        self.unreported = False
        """Whether a command or a patch has run since the last diff."""

    def begin_turn(self, nursery: trio.Nursery, permissions: Permissions, token: StopToken) -> None:
        """The baseline is taken while the model thinks, so that no command waits for it."""
        self._possible = self.unreported = False
        if self._workspace.turn_diff:
            self._tracker = DiffTracker(self._workspace.path, self._spawner, permissions)
            self._ready = trio.Event()
            nursery.start_soon(_take_baseline, self._tracker, self._ready, token)

    async def before_a_change(self) -> None:
        if self._tracker is not None:
            if not self._ready.is_set():
                await self._ready.wait()
            self._possible = self.unreported = True

    def note(self, plan: Plan) -> None:
        if self._tracker is not None:
            self._tracker.note(plan)

    async def diff(self) -> str:
        """Raises `DiffUnavailable`."""
        await trio.lowlevel.checkpoint()
        return await self._tracker.diff() if self._tracker and self._possible else ""


async def _take_baseline(tracker: DiffTracker, ready: trio.Event, token: StopToken) -> None:
    try:
        with token.move_on_at_stop():
            await tracker.start()
    finally:
        ready.set()
