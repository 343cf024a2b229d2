"""Each feature's work at a given size, with what it needs first and the proof that it was done."""

import shutil
from pathlib import Path
from typing import Literal

import attrs
import trio

from trio_agent import AgentMessage, FileStore, Record, TurnComplete, TurnStarted, UserMessage

from ..child import BenchmarkFailed
from ..cues import PATCH_LINES, Cue
from ..repository import make_repository
from ..subjects import MODEL
from ..subjects.trio_agent import store_thread

Wire = Literal["sse", "websocket", "chat"]
PAGE = 50
ITEMS_IN_A_TURN = 20
HOOK = "echo >> hooked"


def history_of(items: int) -> list[Record]:
    said = [(UserMessage, Cue().prompt), (AgentMessage, "word " * 30)] * (items // 2)
    records: list[Record] = []
    for start in range(0, len(said), ITEMS_IN_A_TURN):
        turn = enumerate(said[start : start + ITEMS_IN_A_TURN], start)
        records += [
            TurnStarted(turn_id=f"turn_{start}", model=MODEL),
            *(kind(id=f"item_{number}", text=text) for number, (kind, text) in turn),
            TurnComplete(turn_id=f"turn_{start}"),
        ]
    return records


@attrs.frozen
class Place:
    folder: Path

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def store(self) -> FileStore:
        return FileStore(self.folder / "home" / "threads")


@attrs.frozen
class Outcome:
    text: str = ""
    diff: str = ""
    listed: int = 0
    compacted: bool = False


@attrs.frozen
class Work:
    """By default one turn, in a thread that has had the same turn before."""

    cue: Cue = attrs.field(factory=Cue)
    operation: Literal["turn", "resume", "compact", "list"] = "turn"
    wire: Wire = "sse"
    mcp: bool = False
    hooks: int = 0
    changed_files: int = 0
    """The cue's command changes these, in a repository, and the turn's diff must have them."""
    threads: int = 0

    async def set_up(self, place: Place) -> None:
        place.work.mkdir()
        if self.changed_files:
            await trio.to_thread.run_sync(make_repository, place.work, self.changed_files)
        if self.threads:
            store = place.store
            original = store.path(await store_thread(store, history_of(10)))
            for number in range(self.threads - 1):
                shutil.copy(original, store.path(f"copy-{number}"))

    async def prepare(self, place: Place) -> str | None:
        """For one round. Return the stored thread that it starts from, if any."""
        shutil.rmtree(place.work / "new", ignore_errors=True)
        (place.work / "hooked").unlink(missing_ok=True)
        items = self.cue.earlier_items
        return await store_thread(place.store, history_of(items)) if items else None

    def check(self, place: Place, outcome: Outcome) -> None:
        found: dict[str, tuple[object, object]] = {}
        if self.operation == "list":
            found["threads listed"] = outcome.listed, PAGE
        elif self.operation == "compact":
            found["compacted"] = outcome.compacted, True
        else:
            found["answer"] = outcome.text.strip(), "".join(self.cue.answer).strip()
        if self.cue.tool == "apply_patch":
            lines = sum(path.read_text().count("\n") for path in place.work.glob("new/*"))
            found["lines added"] = lines, int(self.cue.argument) * PATCH_LINES
        if self.hooks:
            runs = sum(path.stat().st_size for path in place.work.glob("hooked"))
            found["hooks run"] = runs, self.hooks
        if self.changed_files:
            found["files in the diff"] = outcome.diff.count("diff --git"), self.changed_files
        for name, (actual, expected) in found.items():
            if actual != expected:
                raise BenchmarkFailed(f"Wrong {name}: {actual!r:.200}, not {expected!r:.200}.")


def commands(count: int, command: str = "") -> Cue:
    return Cue(steps=count, tool="exec_command", argument=command)


def patch(files: int) -> Work:
    return Work(Cue(steps=1, tool="apply_patch", argument=str(files)))


def resume(items: int) -> Work:
    return Work(Cue(earlier_items=items), "resume")
