"""How long a stop takes in each phase of a turn, and what it leaves behind."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

import anyio
import attrs

from .child import BenchmarkFailed
from .cues import Cue
from .run import Effort, Run
from .samples import Checks, Sample
from .subjects import Conversation, Heard
from .trail import COMMAND_OUTPUT, TICK_SECONDS, Trail
from .worker import Bench, Worker

DELAY_SECONDS = (0.01, 0.02)
"""The range of the wait from a phase's beginning to the interrupt."""
TOLERANCE_SECONDS = 0.02
"""How long after the turn's end the work may still be seen, for news has to cross processes."""
QUIET_SECONDS = 3 * TICK_SECONDS
STRAGGLER_SECONDS = 5


STREAM = Cue("stream", deltas=400)
COMMAND = Cue("call", tool="exec_command")


def until_stopped(figure: str) -> str:
    return f"{figure}, until the work has stopped"


@attrs.frozen
class Phase:
    figure: str
    cue: Cue
    effort: Effort = "few"
    watch: float = QUIET_SECONDS
    """How long work that goes on may take to show itself."""
    head_start: float = 0
    """Added to the wait before the interrupt."""
    times_the_work: bool = False
    """The work notes its own end, which gives a second figure."""
    prepare: Callable[[Trail], None] | None = None
    """Called in the library's process before each trial."""

    async def take(self, run: Run, roles: Sequence[str]) -> list[Sample]:
        return await run.alternate(
            self.effort, await run.workers(*roles), partial(self._trial, run)
        )

    async def _trial(self, run: Run, worker: Worker) -> list[Sample]:
        folder = str(run.new_folder())
        cue, trail = attrs.evolve(self.cue, trail=folder), Trail(folder)
        delay = self.head_start + run.chance.uniform(*DELAY_SECONDS)
        job = partial(_stop_then_go_on, cue, delay, self.prepare)
        try:
            stop: _Stop = await worker.ask(job)
            if stop.asked is None:
                raise BenchmarkFailed(f"{worker.name} ended its turn unasked: {self.figure}.")
            deadline = stop.ended + TOLERANCE_SECONDS
            await sleep_until(deadline)
            survivors = trail.live_processes()
            # The next turn or the conversation's end might stop what the interrupt did not.
            await anyio.sleep(self.watch)
            problem = await worker.ask(None)
        finally:
            trail.kill_processes()
        await _wait_for_quiet(trail)
        work_ended = await _end_of_work(trail) if self.times_the_work else 0
        stopped = not survivors and max(trail.last_tick(), work_ended) <= deadline
        checks = _checks(cue, trail, stop.heard, stopped, problem)
        ends = {self.figure: stop.ended}
        if self.times_the_work:
            ends[until_stopped(self.figure)] = max(stop.ended, work_ended)
        return [
            Sample(figure, worker.name, end - stop.asked, checks=checks, problem=problem)
            for figure, end in ends.items()
        ]


@attrs.frozen
class _Stop:
    asked: float | None
    ended: float
    heard: Heard


def _checks(cue: Cue, trail: Trail, heard: Heard, stopped: bool, problem: str | None) -> Checks:
    speaker, text = (
        ("tool", COMMAND_OUTPUT) if cue.tool == COMMAND.tool else ("assistant", heard.text)
    )
    return {
        "Stopped": stopped,
        "Warned": None if stopped else any(map(_tells_of_work, heard.warnings)),
        "History valid": problem is None,
        "Input kept": trail.server_saw("user", cue.prompt),
        "Output kept": trail.server_saw(speaker, text) if text else None,
        "Items completed": all(heard.items_completed.values()) if heard.items_completed else None,
    }


def _tells_of_work(warning: str) -> bool:
    return any(word in warning.lower() for word in ("running", "cancel", "stop"))


async def count_stopped(trail: Trail, ended: float) -> int:
    """How many pieces of work noted their end in time."""
    await sleep_until(ended + 2 * TOLERANCE_SECONDS)
    return sum(end <= ended + TOLERANCE_SECONDS for end in trail.ends())


async def _end_of_work(trail: Trail) -> float:
    """Or the moment of giving up on it."""
    with anyio.move_on_after(STRAGGLER_SECONDS):
        while not trail.ends():  # noqa: ASYNC110 - it ends in another process
            await anyio.sleep(TICK_SECONDS)
    return max(trail.ends(), default=time.monotonic())


async def _wait_for_quiet(trail: Trail) -> None:
    """So that no straggler runs during another trial."""
    with anyio.fail_after(STRAGGLER_SECONDS):
        while True:
            last_tick = trail.last_tick()
            await sleep_until(last_tick + QUIET_SECONDS)
            if trail.last_tick() == last_tick:
                return


async def sleep_until(moment: float) -> None:
    await anyio.sleep(max(0, moment - time.monotonic()))


async def _stop_then_go_on(
    cue: Cue, delay: float, prepare: Callable[[Trail], None] | None, bench: Bench
) -> str | None:
    """Report an interrupt, pause, and return what is wrong with the next turn."""
    if prepare is not None:
        prepare(Trail(cue.trail))
    async with bench.open_conversation(cue.tool, cue.earlier_items) as conversation:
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
