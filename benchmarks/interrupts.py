"""How long a stop takes in each phase of a turn, and what it leaves behind."""

import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import anyio
import attrs

from .child import BenchmarkFailed
from .cues import RETRY_SECONDS, Cue
from .subjects import Conversation, Heard
from .trail import TICK_SECONDS, Trail
from .worker import Bench, Worker

DELAY_SECONDS = (0.01, 0.02)
"""The range of the wait from a phase's beginning to the interrupt."""
TOLERANCE_SECONDS = 0.02
"""How long after the turn's end the work may still be seen, for news has to cross processes."""
QUIET_SECONDS = 3 * TICK_SECONDS
STRAGGLER_SECONDS = 5


@attrs.frozen
class Phase:
    name: str
    title: str
    cue: Cue
    slow: bool = False
    """Its trials take long, so there are fewer."""
    watch: float = QUIET_SECONDS
    """How long work that goes on may take to show itself."""


PHASES = (
    Phase("first-byte", "Waiting for the first byte", Cue("stall")),
    Phase("streaming", "Streaming text", Cue("stream", deltas=400)),
    Phase("backoff", "Retry backoff", Cue("refuse"), watch=RETRY_SECONDS + TICK_SECONDS),
    Phase("async-tool", "Async tool", Cue("call", tool="ordinary")),
    Phase(
        "ignoring-tool", "Tool that ignores the request", Cue("call", tool="ignoring"), slow=True
    ),
    Phase("shielded-tool", "Tool that shields itself", Cue("call", tool="shielded"), slow=True),
    Phase("thread-tool", "Sync tool in a thread", Cue("call", tool="blocking"), slow=True),
    Phase("command", "Shell command with a child", Cue("call", tool="exec_command"), slow=True),
)


@attrs.frozen(kw_only=True)
class Trial:
    library: str
    phase: str
    latency: float
    stopped: bool
    warned: bool | None
    """`None` if the work stopped, so that there was nothing to warn of."""
    history_valid: bool
    input_kept: bool
    text_kept: bool | None
    """`None` if no text had been streamed."""
    history_problem: str | None = None


@attrs.frozen
class _Stop:
    asked: float | None
    ended: float
    heard: Heard


async def run_trial(worker: Worker, phase: Phase, delay: float, scratch: Path) -> Trial:
    folder = tempfile.mkdtemp(dir=scratch)
    cue, trail = attrs.evolve(phase.cue, trail=folder), Trail(folder)
    try:
        stop: _Stop = await worker.ask(partial(_stop_then_go_on, cue, delay))
        if stop.asked is None:
            raise BenchmarkFailed(f"{worker.name} ended its turn unasked in {phase.name}.")
        deadline = stop.ended + TOLERANCE_SECONDS
        await _sleep_until(deadline)
        survivors = trail.live_processes()
        # The next turn or the conversation's end might stop what the interrupt did not.
        await anyio.sleep(phase.watch)
        history_problem = await worker.ask(None)
    finally:
        trail.kill_processes()
    await _wait_for_quiet(trail)
    text = stop.heard.text
    stopped = not survivors and trail.last_tick() <= deadline
    return Trial(
        library=worker.name,
        phase=phase.name,
        latency=stop.ended - stop.asked,
        stopped=stopped,
        warned=None if stopped else bool(stop.heard.warnings),
        history_valid=history_problem is None,
        history_problem=history_problem,
        input_kept=trail.server_saw("user", cue.prompt),
        text_kept=trail.server_saw("assistant", text) if text else None,
    )


async def _wait_for_quiet(trail: Trail) -> None:
    """So that no straggler runs during another trial."""
    with anyio.fail_after(STRAGGLER_SECONDS):
        while True:
            last_tick = trail.last_tick()
            await _sleep_until(last_tick + QUIET_SECONDS)
            if trail.last_tick() == last_tick:
                return


async def _sleep_until(moment: float) -> None:
    await anyio.sleep(max(0, moment - time.monotonic()))


async def _stop_then_go_on(cue: Cue, delay: float, bench: Bench) -> str | None:
    """Report an interrupt, pause, and return what is wrong with the next turn."""
    async with bench.subject.open_conversation(cue.tool, None) as conversation:
        bench.link.send(await _interrupt(conversation, cue, delay))
        await bench.link.receive()
        recall, heard = Cue("recall", trail=cue.trail), Heard()
        try:
            await conversation.run_turn(recall.prompt, heard)
        except Exception as error:  # each library has its own error for a refused request
            return repr(error)
        return None if heard.deltas == recall.answer else f"The answer was {heard.text!r}."


async def _interrupt(conversation: Conversation[object], cue: Cue, delay: float) -> _Stop:
    trail, heard, asked = Trail(cue.trail), Heard(), None

    def has_begun() -> bool:
        return bool(heard.deltas) if cue.action == "stream" else trail.has_begun()

    async def ask_in_phase() -> None:
        nonlocal asked
        while not has_begun():  # noqa: ASYNC110 - most phases begin in another process
            await anyio.sleep(0.001)
        await anyio.sleep(delay)
        asked = time.monotonic()
        conversation.interrupt()

    listener = _WarningListener(heard)
    logging.root.addHandler(listener)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask_in_phase)
        await conversation.run_turn(cue.prompt, heard)
        ended = time.monotonic()
        tasks.cancel_scope.cancel()
    logging.root.removeHandler(listener)
    return _Stop(asked, ended, heard)


class _WarningListener(logging.Handler):
    def __init__(self, heard: Heard) -> None:
        super().__init__(logging.WARNING)
        self._heard = heard

    def emit(self, record: logging.LogRecord) -> None:
        self._heard.warnings.append(record.getMessage())
