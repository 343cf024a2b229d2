"""Follows what the latest turn changes in the workspace."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import attrs
import trio

from nurseries import StopToken
from nurseries.processes import Spawner

from ... import patches
from ...protocol.errors import DiffUnavailable, InvalidInput
from ...protocol.events import TurnDiff
from ...safety.permissions import Permissions
from ..workspace import Workspace

HEAD_START_SECONDS = 0.02
"""The baseline waits this long, unless a tool needs it, so that the request goes out first."""


@attrs.define
class _Followed:
    turn_id: str
    tracker: patches.DiffTracker
    wanted: trio.Event = attrs.Factory(trio.Event)
    ready: trio.Event = attrs.Factory(trio.Event)
    touched: bool = False
    ran_commands: bool = False
    reported: bool = False

    async def turn_diff(self) -> TurnDiff:
        diff = await self.tracker.diff(patches_only=not self.ran_commands) if self.touched else ""
        whole_tree = self.ran_commands and self.tracker.follows_commands
        complete = whole_tree or not self.ran_commands
        return TurnDiff(turn_id=self.turn_id, diff=diff, complete=complete, whole_tree=whole_tree)


class Changes:
    def __init__(self, workspace: Workspace, spawner: Spawner, nursery: trio.Nursery) -> None:
        self._workspace = workspace
        self._spawner = spawner
        self._nursery = nursery
        self._turn: _Followed | None = None
        self._late_report = trio.Lock()
        self._warned_of_git = False

    def begin_turn(
        self, turn_id: str, nursery: trio.Nursery, permissions: Permissions, token: StopToken
    ) -> None:
        """The baseline is taken while the model thinks, so that no command waits for it."""
        if self._workspace.turn_diff:
            tracker = patches.DiffTracker(self._workspace.path, self._spawner, permissions)
            self._turn = _Followed(turn_id, tracker)
            nursery.start_soon(self._take_baseline, self._turn, token)

    async def before_a_change(self, *, by_command: bool = True) -> None:
        if (turn := self._turn) is not None:
            if not turn.ready.is_set():
                turn.wanted.set()
                await turn.ready.wait()
            turn.touched, turn.reported = True, False
            turn.ran_commands |= by_command

    def warn_once_if_git_is_missing(self, warn: Callable[[str], None]) -> None:
        if self._turn is not None and self._turn.tracker.lacks_git and not self._warned_of_git:
            self._warned_of_git = True
            warn(
                "Diffs will lack what commands change, because git is not on the PATH outside "
                "the writable folders. Install the package git."
            )

    def note(self, plan: patches.Plan) -> None:
        if self._turn is not None:
            self._turn.tracker.note(plan)

    async def diff(self) -> str:
        """Raises `DiffUnavailable`."""
        await trio.lowlevel.checkpoint()
        return (await self._turn.turn_diff()).diff if self._turn else ""

    async def report(self, announce: Callable[[TurnDiff], None]) -> None:
        """Raises `DiffUnavailable`."""
        if (turn := self._turn) is not None and not turn.reported:
            try:
                announce(await turn.turn_diff())
            except DiffUnavailable:
                turn.reported = True
                raise
            turn.reported = True

    def report_late(self, record: Callable[[TurnDiff], None]) -> None:
        """For a turn that had no time: at once, before the user's own edits can mix in."""

        async def report(turn: _Followed) -> None:
            async with self._late_report:
                with suppress(DiffUnavailable):
                    record(await turn.turn_diff())

        if (turn := self._turn) is not None and not turn.reported:
            turn.reported = True
            self._nursery.start_soon(report, turn, name="late diff")

    async def settled(self) -> None:
        await trio.lowlevel.checkpoint()  # so that a late report has begun
        async with self._late_report:
            pass

    async def undo(self, diffs: Sequence[str], permissions: Permissions) -> list[str]:
        """Return the paths that were put back."""
        try:
            plan = await patches.undo_plan(diffs, self._workspace.path, permissions)
            if plan.refusals:
                raise patches.PatchError(" ".join(plan.refusals[:10]))
            await patches.apply_plan(plan)
        except patches.PatchError as error:
            raise InvalidInput(f"Nothing was rolled back. {error}") from error
        return [change.path for change in plan.changes]

    async def _take_baseline(self, turn: _Followed, token: StopToken) -> None:
        try:
            with token.move_on_at_stop():
                with trio.move_on_after(HEAD_START_SECONDS):
                    await turn.wanted.wait()
                await self.settled()
                await turn.tracker.start()
        finally:
            turn.ready.set()
