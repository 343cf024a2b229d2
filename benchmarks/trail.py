"""What a turn's work leaves in a folder, so that no library is taken at its word."""

import json
import os
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path

TICK_SECONDS = 0.005
COMMAND_SECONDS = 5
COMMAND_OUTPUT = "output so far"

Message = tuple[str, str]
"""A role and its text."""


class Trail:
    """Times are from `time.monotonic`, which all processes share."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self._ticks = self.folder / "ticks"
        self._pids = self.folder / "pids"
        self._messages = self.folder / "messages"
        self._ends = self.folder / "ends"
        self._requests = self.folder / "requests"

    def tick(self, moment: float | None = None) -> None:
        """Note that the work was going on at that moment, by default now."""
        _note(self._ticks, moment or time.monotonic())

    def note_end(self) -> None:
        """Note that the work has stopped now."""
        _note(self._ends, time.monotonic())

    def ends(self) -> list[float]:
        return list(map(float, _words(self._ends)))

    def note_request(self, size: int) -> None:
        _note(self._requests, size)

    def last_request_size(self) -> int:
        return int(_words(self._requests)[-1])

    def last_tick(self) -> float:
        return max(map(float, _words(self._ticks)), default=0)

    def has_begun(self) -> bool:
        return bool(_words(self._ticks) or _words(self._pids))

    def command(self) -> str:
        """A shell command with a child, which notes the ids of both."""
        folder = shlex.quote(str(self.folder))
        child = f"sleep {COMMAND_SECONDS} & echo $$ $! > {self._pids.name}"
        return f"cd {folder}; echo {COMMAND_OUTPUT}; {child}; wait"

    def live_processes(self) -> list[int]:
        # The working folder tells ours from a zombie, and from a stranger with a reused id.
        return [pid for pid in map(int, _words(self._pids)) if _working_folder(pid) == self.folder]

    def kill_processes(self) -> None:
        for pid in self.live_processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def note_messages(self, messages: list[Message]) -> None:
        self._messages.write_text(json.dumps(messages))

    def server_saw(self, role: str, text: str) -> bool:
        messages = json.loads(self._messages.read_text()) if self._messages.exists() else []
        return any(speaker == role and text in said for speaker, said in messages)


def _note(path: Path, number: float) -> None:
    with path.open("a") as notes:
        notes.write(f"{number}\n")


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def _working_folder(pid: int) -> Path | None:
    try:
        return Path(f"/proc/{pid}/cwd").readlink()
    except OSError:
        return None
