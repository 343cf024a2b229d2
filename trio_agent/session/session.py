"""The user's handle on a thread."""

from collections.abc import Iterable
from typing import NamedTuple, Unpack

import trio

from nurseries import Subscription

from ..mcp import McpStatus
from ..protocol.agents import ROOT, AgentInfo, full_path
from ..protocol.errors import NoActiveTurn
from ..protocol.events import Event
from ..protocol.items import Item, Mail, new_id
from ..protocol.ops import (
    Compact,
    Op,
    Review,
    RunUserShellCommand,
    Submission,
    ThreadRollback,
    TraceContext,
    TurnOptions,
)
from ..protocol.review import ReviewTarget
from ..protocol.settings import Settings
from ..protocol.usage import RateLimit, Usage
from ..tasks import SessionTask
from ..tools import Tool
from .colleagues import Colleagues, wait_for_endings
from .director import Director, TaskOp
from .handle import Turn, make_input
from .lifecycle import LiveTurn
from .reactor import Reactor
from .result import TurnResult
from .services import Services


class ActiveTurn(NamedTuple):
    id: str
    kind: str
    settings: Settings


class Session:
    """One thread, open for turns. `open_session` makes it, and any trio task may use it."""

    def __init__(self, services: Services, director: Director, reactor: Reactor) -> None:
        self.id = services.thread_id
        """The thread's id, for `resume=`."""
        self._services = services
        self._director = director
        self._reactor = reactor

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    @property
    def history(self) -> tuple[Item, ...]:
        return self._services.history.items

    @property
    def settings(self) -> Settings:
        """The settings that the next turn will have."""
        return self._director.settings

    @property
    def usage(self) -> Usage:
        """The tokens of the whole thread, from before a resume too."""
        return self._services.history.usage

    @property
    def rate_limits(self) -> tuple[RateLimit, ...]:
        """As the server last reported them."""
        return self._services.rate_limits

    @property
    def active_turn(self) -> ActiveTurn | None:
        """The turn that is running, unless it is ending."""
        turn = self._director.active
        return (
            None
            if turn is None or turn.settled
            else ActiveTurn(turn.id, turn.task.kind, turn.settings)
        )

    @property
    def mcp_servers(self) -> tuple[McpStatus, ...]:
        hub = self._services.toolbox.hub
        return hub.statuses if hub else ()

    @property
    def terminals(self) -> dict[int, str]:
        """The command of each background terminal that is running, by its id."""
        bench = self._services.toolbox.bench
        return {id: each.command for id, each in bench.background.running.items()} if bench else {}

    @property
    def mailbox(self) -> tuple[Mail, ...]:
        """The mail that no turn has taken up yet."""
        return self._services.mailbox.waiting

    @property
    def agents(self) -> tuple[AgentInfo, ...]:
        """The sub-agents, each before its own."""
        return tuple(Colleagues(self._director.agent).everyone())

    async def interrupt_tree(self, agent: str = ROOT) -> None:
        """Stop the turns of an agent and of all below it, and return after their endings.

        The stop is asked for even if this call is cancelled.
        """
        self._reactor.catch_up()
        await wait_for_endings(self._director.agent.find(full_path(ROOT, agent)).interrupt())

    async def diff(self) -> str:
        """What has changed in the workspace since the latest turn began, if that ran anything.

        It serves an interrupted or failed turn, which has no `TurnDiff` event. Raises
        `DiffUnavailable`.
        """
        self._director.check_open()
        return await self._services.toolbox.require_bench().changes.diff()

    async def run(
        self,
        text: str,
        **options: Unpack[TurnOptions],
    ) -> TurnResult:
        """Run one turn to its end.

        Cancelling this call interrupts the turn, and waits for its ending: one grace period
        at most. Like `start_turn`, it raises if the turn cannot start.
        """
        op = await make_input(text, **options)
        turn = await self._reactor.call(lambda: self._director.start(self._submission(op), op))
        return await self._see_through(turn)

    async def start_turn(
        self,
        text: str,
        **options: Unpack[TurnOptions],
    ) -> Turn:
        """Start a turn. Raises `TurnActive` while one is running, unless that one is ending.

        `settings` change the thread's, from this turn on. If cancelled, no turn has started.
        """
        op = await make_input(text, **options)
        return await self._reactor.call(
            lambda: self._handle_for(self._director.start(self._submission(op), op))
        )

    async def start_task(self, task: SessionTask) -> Turn:
        """Run a task of your own as a turn. It replaces the active one."""
        return await self._reactor.call(
            lambda: self._handle_for(self._director.replace(task, new_id("sub")))
        )

    async def start_shell(self, command: str) -> Turn:
        """Run the user's own command, with no sandbox, as a turn. It replaces the active one."""
        return await self._start(RunUserShellCommand(command))

    async def start_review(self, target: ReviewTarget, *, model: str | None = None) -> Turn:
        """Have a change reviewed, in place of the active turn. `result.output` has the findings."""
        return await self._start(Review(target, model))

    async def compact(self) -> TurnResult:
        """Compact the thread now, in place of the active turn."""
        return await self._run(Compact())

    async def rollback(self, turns: int = 1, *, undo_files: bool = False) -> None:
        """Take back the latest turns. If this raises an error, nothing has changed."""
        result = await self._run(ThreadRollback(turns, undo_files=undo_files))
        if result.status != "completed":
            raise result.error or NoActiveTurn("The rollback was interrupted.")

    async def submit(
        self, op: Op, *, client_message_id: str | None = None, trace: TraceContext | None = None
    ) -> str:
        """Queue an op, and return the submission's id. A refusal comes as an `ErrorEvent`."""
        submission = Submission(op=op, client_message_id=client_message_id, trace=trace)
        await self._reactor.submit(submission)
        return submission.id

    def submit_now(
        self, op: Op, *, client_message_id: str | None = None, trace: TraceContext | None = None
    ) -> str:
        """Apply an op at once, after those that are queued. A refusal is raised."""
        submission = Submission(op=op, client_message_id=client_message_id, trace=trace)
        self._reactor.catch_up()
        self._director.handle(self._reactor.tell_of(submission))
        return submission.id

    def subscribe(self) -> Subscription[Event]:
        """Every event from now until the session closes. Use it in a `with` block."""
        return self._services.bus.subscribe()

    def set_tools(self, tools: Iterable[Tool]) -> None:
        """Replace the tools that `open_session` was given, from the next request on."""
        self._services.toolbox.set_tools(tools)

    def interrupt_from_thread(self) -> None:
        """Stop the turn that is active now, if any, from another thread or a signal handler.

        It does not wait, and never reaches a later turn.
        """
        if (turn := self._director.active) is not None:
            self._reactor.interrupt_from_thread(turn)

    def _submission(self, op: Op) -> Submission:
        return self._reactor.tell_of(Submission(op=op))

    def _handle_for(self, turn: LiveTurn) -> Turn:
        return Turn(turn, self._reactor, self._director)

    async def _start(self, op: TaskOp) -> Turn:
        return await self._reactor.call(
            lambda: self._handle_for(self._director.start_other(self._submission(op).id, op))
        )

    async def _run(self, op: TaskOp) -> TurnResult:
        turn = await self._reactor.call(
            lambda: self._director.start_other(self._submission(op).id, op)
        )
        return await self._see_through(turn)

    async def _see_through(self, turn: LiveTurn) -> TurnResult:
        try:
            return await turn.wait()
        finally:
            if turn.result is None:
                self._reactor.interrupt(turn)
                # So that the caller finds the turn over. The ending has its own deadline.
                with trio.move_on_after(self._services.limits.grace + 1, shield=True):
                    await turn.job.wait()
