"""One agent of a tree: its session comes and goes, and its thread and its mail stay."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs
import trio

from nurseries import open_lone_nursery

from ..protocol.agents import ROOT, AgentInfo, AgentStatus, SubAgents, is_below
from ..protocol.errors import AgentError, InvalidInput, LimitReached, SessionClosed, explain
from ..protocol.events import (
    AgentEvent,
    AgentStatusChanged,
    Event,
    RequestOpened,
    RequestResolved,
    TurnStarted,
    WarningEvent,
)
from ..protocol.items import Mail, MailKind
from ..protocol.records import AgentSpawned, Record
from ..protocol.settings import Settings
from ..protocol.text import shorten
from .result import TurnResult

if TYPE_CHECKING:
    from .director import Director
    from .host import Host
    from .lifecycle import LiveTurn
    from .services import Services

_NO_CHOICES = Settings()


@attrs.define
class Tree:
    limits: SubAgents
    tasks_given: int = 0
    askers: dict[str, Agent] = attrs.Factory(dict)
    """Who waits for the answer to each open request."""
    waiters: list[Agent] = attrs.Factory(list)


@attrs.define(eq=False)
class Delivery:
    mail: Mail
    trigger_turn: bool
    done: trio.Event = attrs.Factory(trio.Event)
    error: AgentError | None = None

    def settle(self, error: AgentError | None = None) -> None:
        self.error = error
        self.done.set()


@attrs.frozen
class Seat:
    """An agent's open session."""

    host: Host
    services: Services
    director: Director
    nursery: trio.Nursery


class Agent:
    """Stopping is synchronous all the way down, so a tree needs one grace period."""

    def __init__(
        self, tree: Tree, parent: Agent | None = None, origin: AgentSpawned | None = None
    ) -> None:
        self.tree = tree
        self.parent = parent
        self.root: Agent = parent.root if parent else self
        self.path = origin.path if origin else ROOT
        self.thread_id = origin.thread_id if origin else ""
        self.choices = (
            Settings(model=origin.model, reasoning_effort=origin.reasoning_effort)
            if origin
            else _NO_CHOICES
        )
        self.children: dict[str, Agent] = {}
        self.status: AgentStatus = "closed"
        self.seat: Seat | None = None
        self.first_records: list[Record] | None = None
        """What its thread begins with, until that exists."""
        self._origin = origin
        self._backlog: list[Delivery] = []
        self._gone: trio.Event | None = None
        self._opening = trio.CancelScope()
        self._unwanted = False

    @property
    def info(self) -> AgentInfo:
        return AgentInfo(path=self.path, thread_id=self.thread_id, status=self.status)

    @property
    def is_open(self) -> bool:
        return self.seat is not None and not self.seat.director.closing.is_set()

    @property
    def takes_a_place(self) -> bool:
        turn = self.seat and self.seat.director.active
        return turn is not None or any(each.trigger_turn for each in self._backlog)

    @property
    def settings(self) -> Settings:
        """Those of the nearest turn above it, or else the root's, so that it has no more rights."""
        assert self.root.seat is not None
        given, above = self.root.seat.director.settings, self.parent
        turn = None
        while above is not None and turn is None:
            turn, above = above.seat.director.active if above.seat else None, above.parent
        if turn is not None:
            given = attrs.evolve(turn.settings, instructions=given.instructions)
        settings = given.updated(self.choices)
        role = f"You are the sub-agent {self.path}. Your final message goes to your parent agent."
        return attrs.evolve(
            settings, instructions=f"{settings.instructions or ''}\n\n{role}".strip()
        )

    @property
    def _parents_seat(self) -> Seat:
        assert self.parent is not None
        assert self.parent.seat is not None, "A session outlives those of its children."
        return self.parent.seat

    def family(self) -> Iterator[Agent]:
        """It, and every agent below it."""
        yield self
        for child in self.children.values():
            yield from child.family()

    def find(self, path: str) -> Agent:
        for agent in self.root.family():
            if agent.path == path:
                return agent
        raise _unknown(path)

    def wake_a_waiter(self) -> None:
        """After a turn's end, in case no agent is left at work. The deepest has the first go."""
        waiter = max(self.tree.waiters, key=lambda each: each.path.count("/"), default=None)
        if waiter is not None and waiter.seat is not None:
            waiter.seat.services.mailbox.wake()

    def asker_of(self, request_id: str) -> Director | None:
        """The session of another agent that waits for the answer to this request."""
        asker = self.tree.askers.get(request_id, self)
        return asker.seat.director if asker is not self and asker.seat else None

    def sit_down(self, seat: Seat) -> None:
        self.seat, self.thread_id, self._opening.deadline = seat, seat.services.thread_id, math.inf
        if self._origin is not None and self.first_records is not None:
            self._parents_seat.services.record(self._origin)  # now that there is a thread to resume
            self.first_records = None
        for path, origin in seat.services.history.agents.items():
            self.children.setdefault(path, Agent(self.tree, self, origin))
        backlog, self._backlog = self._backlog, []
        for delivery in backlog:
            try:
                self.post(delivery, admitted=True)
            except AgentError as error:
                self._bounce(delivery, error)
        if self.parent is not None and not self.takes_a_place:
            self._set_status("idle")
        if self._unwanted:
            self.close()

    def post(self, delivery: Delivery, *, admitted: bool = False) -> None:
        """Pass mail down towards its recipient, opening the agents on the way."""
        mail, seat = delivery.mail, self.seat
        if seat is None or not self.is_open:
            self._open_for(delivery)
        elif mail.recipient == self.path:
            if delivery.trigger_turn and not admitted:
                self._check_for_a_place()
            seat.director.receive(mail, trigger_turn=delivery.trigger_turn, admitted=admitted)
            delivery.settle()
        else:
            for path, child in self.children.items():
                if mail.recipient == path or is_below(mail.recipient, path):
                    return child.post(delivery, admitted=admitted)
            raise _unknown(mail.recipient)
        return None

    def interrupt(self) -> list[LiveTurn]:
        """Stop it and all below it. Their mail waits for a later turn."""
        turns: list[LiveTurn] = []
        for agent in self.root.family():  # its mail may wait for an agent above it to open
            for delivery in agent._backlog:
                delivery.trigger_turn &= not is_below(f"{delivery.mail.recipient}/", self.path)
        for agent in self.family():
            if agent.seat is not None:
                turns += agent.seat.director.stop_for_now()
        return turns

    def close(self) -> None:
        self._unwanted = True
        for delivery in self._backlog:
            delivery.trigger_turn = False
        if self.seat is not None:
            self.seat.host.close()
        elif self.root.seat is not None:  # its mail is stored first, if the store allows
            wait = self.root.seat.services.limits.store_wait
            self._opening.deadline = min(self._opening.deadline, trio.current_time() + wait)

    async def wait_for_children(self) -> None:
        await trio.lowlevel.checkpoint()
        for child in list(self.children.values()):
            if child._gone is not None:
                await child._gone.wait()

    def turn_ended(self, result: TurnResult) -> None:
        if self.parent is None:
            return
        self._set_status(result.status)
        if result.error is not None:
            self._tell_the_parent("failure", f"It failed: {result.error}")
        elif result.status == "completed":
            self._tell_the_parent("final_answer", result.text or "It ended with no message.")
        elif self.is_open and getattr(result.ending, "reason", None) != "replaced":
            self._tell_the_parent("failure", f"It was interrupted. {result.text}".strip())

    def pass_up(self, event: Event) -> None:
        """Give the root's subscribers an event of this agent's session."""
        if isinstance(event, WarningEvent):  # even a client that knows of no agents must see it
            message = f"Agent {self.path}: {event.message}"
            self._publish(WarningEvent(message=message, code=event.code))
        elif isinstance(event, TurnStarted):
            self._set_status("running")
        elif isinstance(event, RequestOpened):
            self.tree.askers[event.request_id] = self
        elif isinstance(event, RequestResolved):
            del self.tree.askers[event.request_id]
        self._publish(AgentEvent(agent=self.path, thread_id=self.thread_id, event=event))

    def _check_for_a_place(self) -> None:
        limit = self.tree.limits.max_running
        others = (each for each in self.root.family() if each.parent and each.takes_a_place)
        if self.parent and not self.takes_a_place and sum(1 for _ in others) >= limit:
            raise LimitReached(
                f"{limit} sub-agents are running already (SubAgents.max_running). "
                "Wait for one, or do the work yourself."
            )

    def _open_for(self, delivery: Delivery) -> None:
        if self.parent is None or self.parent.seat is None:
            raise SessionClosed("The session is closing.")
        if len(self._backlog) >= (limit := self.parent.seat.services.limits.pending_inputs):
            raise LimitReached(f"{limit} messages wait for {self.path} (Limits.pending_inputs).")
        if delivery.trigger_turn:
            self._check_for_a_place()
        if self._gone is None:
            limit = self.tree.limits.max_open
            if sum(each._gone is not None for each in self.root.family()) >= limit:
                raise LimitReached(
                    f"{limit} sub-agents are open already (SubAgents.max_open). Close one."
                )
            self._gone = trio.Event()
            self.parent.seat.nursery.start_soon(self._live, self._gone, name=f"agent {self.path}")
            self._set_status("starting")
        self._unwanted = False
        self._backlog.append(delivery)

    async def _live(self, gone: trio.Event) -> None:
        async with open_lone_nursery() as nursery:  # which a straggler may hold open
            try:
                while self._backlog:  # mail that comes as it closes opens it again
                    await self._have_a_session(nursery)
            finally:
                self._gone = None
                gone.set()

    async def _have_a_session(self, nursery: trio.Nursery) -> None:
        parent = self._parents_seat
        host = parent.host.for_the_child(self)
        failure: AgentError = SessionClosed("The store did not answer in time.")
        try:
            with trio.CancelScope() as self._opening:
                if self._unwanted:
                    self.close()
                await host.serve(nursery)
        except Exception as error:
            if self.seat is not None:
                raise
            failure = AgentError(f"Agent {self.path} cannot start: {explain(error)}")
        if self.seat is None:
            backlog, self._backlog = self._backlog, []
            for delivery in backlog:
                self._bounce(delivery, failure)
            if self.first_records is not None:
                del parent.director.agent.children[self.path]
        parent.host.unstored = parent.host.unstored or host.unstored
        self.seat = None
        self._set_status("closed")

    def _bounce(self, delivery: Delivery, error: AgentError) -> None:
        delivery.settle(error)
        self._publish(WarningEvent(message=f"Mail to {delivery.mail.recipient} failed. {error}"))

    def _tell_the_parent(self, kind: MailKind, text: str) -> None:
        services, to = self._parents_seat.services, self.path.rpartition("/")[0]
        text = shorten(text, services.limits.input_chars)
        mail = Mail(author=self.path, recipient=to, text=text, kind=kind)
        services.mailbox.put(mail, trigger_turn=False)

    def _set_status(self, status: AgentStatus) -> None:
        if status != self.status:
            self.status = status
            self._publish(
                AgentStatusChanged(agent=self.path, thread_id=self.thread_id, status=status)
            )

    def _publish(self, event: Event) -> None:
        assert self.root.seat is not None
        self.root.seat.services.bus.publish(event)


def _unknown(path: str) -> InvalidInput:
    return InvalidInput(f"There is no agent {shorten(path, 300)!r}.")
