"""The diff of one turn."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import trio

from nurseries import thread_checkpoint
from nurseries.processes import Spawner

from ..protocol.errors import DiffUnavailable
from ..safety.permissions import Permissions, real_path
from .baseline import Baseline, take_baseline
from .disk import File
from .git_format import differs, git_diff
from .plan import Edit, Plan
from .repository import GitMissing
from .snapshot import State, Unread, take_snapshot

TIME_LIMIT = 10.0
MAX_DIFF_CHARACTERS = 8 * 2**20


class DiffTracker:
    """Follows the files below `root`. It holds only memory between calls."""

    def __init__(self, root: Path, spawner: Spawner, permissions: Permissions) -> None:
        self._root = root if root == permissions.root else real_path(root)
        self._spawner = spawner
        self._permissions = permissions
        self._baseline: Baseline | None = None
        self._failure: str | None = None
        self._plans: list[Plan] = []
        self.lacks_git = False
        """Set by `start` in a repository whose commands it cannot follow for that reason."""

    @property
    def follows_commands(self) -> bool:
        return self._baseline is not None

    async def start(self) -> None:
        """Take the baseline. If this is cancelled, the diff covers only the noted patches.

        A failure is kept for `diff` to raise.
        """
        try:
            with _within_limits():
                self._baseline = await take_baseline(self._root, self._spawner, self._permissions)
        except GitMissing:
            self.lacks_git = True
        except DiffUnavailable as error:
            self._failure = str(error)

    def note(self, plan: Plan) -> None:
        """Record a plan that was applied."""
        self._plans.append(plan)

    async def diff(self, *, patches_only: bool = False) -> str:
        """All that has changed since the baseline, or "".

        Raises:
            DiffUnavailable: Git failed, or a limit was reached.
        """
        await trio.lowlevel.checkpoint()
        if self._failure:
            raise DiffUnavailable(self._failure)
        with _within_limits():
            patched, moves = await trio.to_thread.run_sync(_history, self._root, [*self._plans])
            if (baseline := self._baseline) and not patches_only:
                states = await baseline.compare(patched)
            else:
                now = await take_snapshot(self._root, patched, self._permissions)
                states = {name: (patched[name], now[name]) for name in now}
            hash_name = baseline.repository.hash_name if baseline else "sha1"
            return await trio.to_thread.run_sync(
                _render, states, moves, hash_name, abandon_on_cancel=True
            )

    def close(self) -> None:
        """Let go of the baseline and the plans."""
        self._baseline = None
        self._plans.clear()


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        with trio.fail_after(TIME_LIMIT):
            yield
    except trio.TooSlowError:
        raise DiffUnavailable(f"Looking for changes took over {TIME_LIMIT:g} seconds.") from None
    except OSError as error:
        raise DiffUnavailable(f"Looking for changes failed: {error}") from error


def _history(root: Path, plans: list[Plan]) -> tuple[dict[str, File | None], dict[str, str]]:
    """What each patched file held at first, and the first name of each one that was moved."""
    patched: dict[str, File | None] = {}
    moves: dict[str, str] = {}
    prefix = f"{root}/".replace("//", "/")
    for plan in plans:
        for path, edit in plan.edits.items():
            name = str(path).removeprefix(prefix)
            if name[0] != "/" and "/.git/" not in f"/{name}/":  # `git apply` refuses those
                patched.setdefault(name, edit.before)
        for change in plan.changes:
            if change.move_to:
                source = change.path.removeprefix(prefix)
                moves[change.move_to.removeprefix(prefix)] = moves.pop(source, source)
    return patched, moves


def _render(
    states: Mapping[str, tuple[State, State]], moves: Mapping[str, str], hash_name: str
) -> str:
    edits = {name: _edit(name, *pair) for name, pair in states.items() if pair[0] != pair[1]}
    sections, size = [], 0
    for section in git_diff({x: edits[x] for x in edits if differs(edits[x])}, moves, hash_name):
        thread_checkpoint()
        sections.append(section)
        if (size := size + len(section)) > MAX_DIFF_CHARACTERS:
            raise DiffUnavailable(f"The diff is over {MAX_DIFF_CHARACTERS:,} characters.")
    return "".join(sections)


def _edit(name: str, then: State, now: State) -> Edit:
    if isinstance(then, Unread) or isinstance(now, Unread):
        why = next(state.why for state in (then, now) if isinstance(state, Unread))
        raise DiffUnavailable(f"{name} has changed, but cannot be compared: {why}.")
    return Edit(then, now)
