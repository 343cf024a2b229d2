"""The tools with which a model directs other agents."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Literal, Protocol

import trio

from ..protocol.agents import AgentInfo
from ..protocol.errors import AgentError
from ..protocol.settings import Settings
from .base import Tool, ToolError
from .function import tool

MAX_WAIT_MS = 3_600_000


class Colleagues(Protocol):
    """The tree, as one of its agents sees it. A refusal is an `AgentError`."""

    @property
    def may_spawn(self) -> bool: ...

    async def spawn(self, name: str, task: str, choices: Settings, *, fork: bool) -> AgentInfo: ...

    async def send(self, target: str, text: str, *, as_task: bool) -> None: ...

    async def wait_for_mail(self) -> bool:
        """Return False at once if no other agent is at work."""

    async def interrupt(self, target: str) -> None: ...

    async def close(self, target: str) -> None: ...

    def everyone(self) -> list[AgentInfo]: ...


def _refusals_told[**P, R](function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
    @wraps(function)
    async def told(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return await function(*args, **kwargs)
        except AgentError as error:
            raise ToolError(error.message) from error

    return told


def agent_tools(colleagues: Colleagues) -> list[Tool]:
    async def spawn_agent(
        task_name: str,
        message: str,
        fork_turns: Literal["none", "all"] = "none",
        model: str | None = None,
        reasoning_effort: str | None = None,
    ) -> object:
        """Start a sub-agent on a task of its own, and go on at once. It has your tools and files.

        It knows only `message`, unless `fork_turns` is "all". Its answer comes to you as mail.
        """
        choices = Settings(model=model or None, reasoning_effort=reasoning_effort or None)
        agent = await colleagues.spawn(task_name, message, choices, fork=fork_turns == "all")
        return {"task_name": agent.path, "thread_id": agent.thread_id}

    async def send_message(target: str, message: str) -> str:
        """Send mail to an agent, by its path or your name for it. This starts no work."""
        await colleagues.send(target, message, as_task=False)
        return "Sent."

    async def followup_task(target: str, message: str) -> str:
        """Give a sub-agent more to do. If it is idle or closed, it starts again."""
        await colleagues.send(target, message, as_task=True)
        return "Sent."

    async def wait_agent(timeout_ms: int = 30_000) -> object:
        """Wait for mail from any agent, or for input from the user. It follows this result."""
        with trio.move_on_after(min(max(timeout_ms, 1), MAX_WAIT_MS) / 1000):
            arrived = await colleagues.wait_for_mail()
            message = "Something has arrived." if arrived else "No other agent is at work."
            return {"message": message, "timed_out": False}
        return {"message": "Nothing has arrived yet.", "timed_out": True}

    async def interrupt_agent(target: str) -> str:
        """Stop what a sub-agent and those below it are doing. They keep what they know."""
        await colleagues.interrupt(target)
        return "Interrupted."

    async def close_agent(target: str) -> str:
        """Stop a sub-agent and those below it, and end their terminals."""
        await colleagues.close(target)
        return "Closed."

    async def list_agents(path_prefix: str = "") -> object:
        """List the sub-agents, each with its status."""
        await trio.lowlevel.checkpoint()
        return [
            {"task_name": each.path, "status": each.status}
            for each in colleagues.everyone()
            if each.path.startswith(path_prefix)
        ]

    for_all = [send_message, followup_task, wait_agent, list_agents]
    for_parents = [spawn_agent, interrupt_agent, close_agent] if colleagues.may_spawn else []
    functions: list[Callable[..., Awaitable[object]]] = [*for_parents, *for_all]  # type: ignore[list-item]
    return [tool(_refusals_told(function)) for function in functions]
