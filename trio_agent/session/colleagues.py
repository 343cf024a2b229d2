"""What an agent may do to the others of its tree."""

import uuid

import attrs
import trio

from ..history import SUMMARY
from ..protocol.agents import AgentInfo, child_path, full_path, is_below
from ..protocol.errors import InvalidInput, LimitReached
from ..protocol.items import AgentMessage, Compaction, Item, Mail, Notice, UserMessage
from ..protocol.records import AgentJoined, AgentSpawned
from ..protocol.settings import Settings
from .agents import Agent, Delivery, Seat
from .lifecycle import LiveTurn

DEEPEST = 64
"""Whatever `max_depth` says, since mail and stops go down a tree by recursion."""


@attrs.frozen
class Colleagues:
    """Each change is made before the first checkpoint, so a call did all of it or none."""

    _agent: Agent

    @property
    def may_spawn(self) -> bool:
        return self._agent.path.count("/") <= min(self._agent.tree.limits.max_depth, DEEPEST)

    @property
    def _seat(self) -> Seat:
        assert self._agent.seat is not None
        return self._agent.seat

    async def spawn(self, name: str, task: str, choices: Settings, *, fork: bool) -> AgentInfo:
        me, services = self._agent, self._seat.services
        path, choices = child_path(me.path, name), me.choices.updated(choices)
        if path in me.children:
            raise InvalidInput(f"{path} exists already. Use followup_task, or another name.")
        self._seat.host.constraints.check(choices)
        origin = AgentSpawned(
            path=path,
            thread_id=str(uuid.uuid4()),
            model=choices.model,
            reasoning_effort=choices.reasoning_effort,
        )
        child = me.children[path] = Agent(me.tree, me, origin)
        child.first_records = [
            AgentJoined(parent_thread_id=me.thread_id, path=path),
            *(filter(_is_conversation, services.history.for_prompt()) if fork else ()),
        ]
        try:
            delivery = self._post(path, task, as_task=True)
        except BaseException:
            del me.children[path]
            raise
        await _arrival(delivery)
        return child.info

    async def send(self, target: str, text: str, *, as_task: bool) -> None:
        path = full_path(self._agent.path, target)
        if path == self._agent.path or (as_task and path == self._agent.root.path):
            raise InvalidInput(f"You cannot send that to {path}.")
        await _arrival(self._post(path, text, as_task=as_task))

    async def wait_for_mail(self) -> bool:
        me = self._agent
        me.tree.waiters.append(me)
        try:
            await self._seat.services.mailbox.wait_until(lambda: _has_news(me) or _is_alone(me))
        finally:
            me.tree.waiters.remove(me)
        return _has_news(me)

    async def interrupt(self, target: str) -> None:
        await wait_for_endings(self._below(target).interrupt())

    async def close(self, target: str) -> None:
        agent = self._below(target)
        turns = agent.interrupt()
        agent.close()
        await wait_for_endings(turns)

    def everyone(self) -> list[AgentInfo]:
        return [each.info for each in self._agent.root.family() if each.parent]

    def _below(self, target: str) -> Agent:
        agent = self._agent.find(full_path(self._agent.path, target))
        if not is_below(agent.path, self._agent.path):
            raise InvalidInput(f"{agent.path} is not one of your sub-agents.")
        return agent

    def _post(self, path: str, text: str, *, as_task: bool) -> Delivery:
        me, tree = self._agent, self._agent.tree
        if as_task and tree.tasks_given >= tree.limits.max_tasks:
            raise LimitReached(
                f"The agents have given out {tree.tasks_given} tasks since the user began a turn "
                "(SubAgents.max_tasks)."
            )
        text = self._seat.director.usable(text)
        mail = Mail(
            author=me.path, recipient=path, text=text, kind="task" if as_task else "message"
        )
        me.root.post(delivery := Delivery(mail, as_task))
        tree.tasks_given += as_task
        return delivery


async def wait_for_endings(turns: list[LiveTurn]) -> None:
    await trio.lowlevel.checkpoint()
    for turn in turns:
        if not turn.job.ended:
            await turn.job.wait()


async def _arrival(delivery: Delivery) -> None:
    await trio.lowlevel.cancel_shielded_checkpoint()  # mail that has arrived is reported as sent
    if not delivery.done.is_set():
        await delivery.done.wait()
    if delivery.error is not None:
        raise delivery.error


def _has_news(agent: Agent) -> bool:
    if agent.seat is None:
        return False
    turn = agent.seat.director.active
    return len(agent.seat.services.mailbox) > 0 or bool(turn and turn.parts.inbox.pending)


def _is_alone(agent: Agent) -> bool:
    """No mail can come: every other agent is idle, or waits for some too."""
    others = (each for each in agent.root.family() if each is not agent and each.takes_a_place)
    return all(each in agent.tree.waiters and not _has_news(each) for each in others)


def _is_conversation(item: Item) -> bool:
    said = isinstance(item, UserMessage | AgentMessage | Mail | Compaction)
    return said or (isinstance(item, Notice) and item.kind == SUMMARY)
