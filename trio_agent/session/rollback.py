"""The task that takes turns back. It is the session's, since it reads the store."""

from typing import TYPE_CHECKING

import trio

from ..history import SESSION_CONTEXT
from ..protocol.errors import InvalidInput, StoreError
from ..protocol.events import RolledBack, TurnDiff, TurnStarted
from ..protocol.items import ToolCall
from ..protocol.records import Record
from ..protocol.text import shorten
from ..tasks import TaskContext
from ..turn import Transcript
from .services import Services
from .threads import rebuild

if TYPE_CHECKING:
    from ..tools.coding import Workbench

_CAN_CHANGE_FILES = ("exec_command", "write_stdin", "apply_patch")


class RollbackTask:
    """History is rebuilt from the store, which is how it can go back past a compaction."""

    kind = "rollback"
    span_name = "session_task.rollback"

    def __init__(self, services: Services, turns: int, undo_files: bool) -> None:
        self._services = services
        self._turns = turns
        self._bench = services.toolbox.require_bench() if undo_files else None

    async def run(self, context: TaskContext) -> None:
        services, transcript = self._services, context.transcript
        dropped = services.history.last_turns(self._turns)
        with context.token.move_on_at_stop():
            if self._bench is not None:
                await self._bench.changes.settled()
            wanted = services.writer.added
            with trio.move_on_after(services.limits.store_wait):
                await services.writer.flush()
            if problem := services.writer.problem_before(wanted):
                raise StoreError(f"A rollback needs the store, which is failing: {problem}.")
            chars = services.limits.tool_output_chars
            earlier = await rebuild(services.store, services.thread_id, chars, dropped)
            if self._bench is not None:
                await self._undo(self._bench, dropped, context)
            services.history.after_rollback = earlier
            transcript.announce(RolledBack(turn_id=transcript.turn_id, dropped=dropped))
            if SESSION_CONTEXT not in services.history.latest_notices:
                services.toolbox.session_start = services.toolbox.session_start or "clear"

    def abort(self, transcript: Transcript) -> None:
        """History and the files are as they were."""

    async def _undo(self, bench: Workbench, dropped: tuple[str, ...], context: TaskContext) -> None:
        diffs = await self._diffs_of(dropped, str(bench.workspace.path))
        permissions = bench.permissions(context.turn.settings, context.turn.turn_id)
        paths = await bench.changes.undo([each.diff for each in diffs if each.diff], permissions)
        if not all(each.complete for each in diffs):
            context.transcript.warn(
                "Outside a git repository, what commands changed is not undone."
            )
        if paths and any(each.whole_tree for each in diffs):
            context.transcript.warn(
                "Commands ran, so all that changed in those turns is undone, whoever did it: "
                f"{shorten(', '.join(paths), 2000)}. The stored thread's turn_diff records keep it."
            )

    async def _diffs_of(self, dropped: tuple[str, ...], folder: str) -> list[TurnDiff]:
        diffs: dict[str, TurnDiff | None] = {}
        folders: dict[str, str | None] = {}
        current = ""

        def take(record: Record) -> None:
            nonlocal current
            if isinstance(record, TurnStarted):
                current, folders[record.turn_id] = record.turn_id, record.cwd
            elif (
                isinstance(record, ToolCall)
                and record.name in _CAN_CHANGE_FILES
                and current in dropped
            ):
                diffs[current] = None
            elif isinstance(record, TurnDiff) and record.turn_id in dropped:
                diffs[record.turn_id] = record

        await self._services.store.replay(self._services.thread_id, take)
        for turn_id, diff in diffs.items():
            if diff is None:
                raise InvalidInput(f"Turn {turn_id} has no diff, so its changes cannot be undone.")
            if diff.diff and folders[turn_id] != folder:
                raise InvalidInput(f"Turn {turn_id} changed {folders[turn_id]}, not {folder}.")
        return [diff for turn_id in dropped if (diff := diffs.get(turn_id))]
