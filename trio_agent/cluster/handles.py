"""The user's handles on a remote session and its turns. Each method is that of a local one."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Unpack, cast

import trio

from nurseries import Subscription

from .. import (
    ActiveTurn,
    Event,
    Image,
    Item,
    McpStatus,
    Op,
    RateLimit,
    SessionTask,
    Settings,
    Tool,
    TraceContext,
    TurnResult,
    Usage,
    UserInput,
    UserMessage,
)
from ..protocol.agents import ROOT, AgentInfo
from ..protocol.images import ImageSource
from ..protocol.items import Mail, new_id
from ..protocol.ops import TurnOptions
from ..protocol.review import ReviewTarget
from .calls import Calls
from .ledger import Input
from .messages import Stop
from .proxy import Proxy
from .turns import TurnMirror


class RemoteTurn:
    """A `Turn` that runs on a worker."""

    def __init__(self, calls: Calls, mirror: TurnMirror) -> None:
        self.id = mirror.id
        self._calls = calls
        self._mirror = mirror
        self._loop = trio.lowlevel.current_trio_token()

    def __repr__(self) -> str:
        return f"<RemoteTurn {self.id}>"

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._mirror.events

    async def steer(self, text: str, *, images: Iterable[ImageSource] = ()) -> None:
        op = await _load(text, {"images": images, "expected_turn_id": self.id})
        await self._calls.call("steer", text, options={"images": op.images}, input=_input(op))

    async def interrupt(self) -> None:
        self.interrupt_nowait()
        await self._mirror.ended.wait()

    def interrupt_nowait(self) -> None:
        if self._mirror.result is None:
            self._calls.tell(Stop(self.id))

    def stop_after_step(self) -> None:
        self._calls.tell(Stop(self.id, after_step=True))

    def interrupt_from_thread(self) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(self.interrupt_nowait)

    async def result(self) -> TurnResult:
        await self._mirror.ended.wait()
        assert self._mirror.result is not None
        return self._mirror.result


class RemoteSession:
    """A `Session` on a worker. Its attributes are as of the latest event or reply."""

    def __init__(self, proxy: Proxy, thread_id: str) -> None:
        self.id = thread_id
        self._proxy = proxy
        self._calls = proxy.calls
        self._mirror = proxy.mirror
        self._loop = trio.lowlevel.current_trio_token()

    def __repr__(self) -> str:
        return f"<RemoteSession {self.id}>"

    @property
    def worker_pid(self) -> int | None:
        """The worker's process id on its machine. None while the session moves, or is closed."""
        return self._proxy.worker_pid

    @property
    def history(self) -> tuple[Item, ...]:
        return tuple(self._mirror.history)

    @property
    def settings(self) -> Settings:
        return cast(Settings, self._mirror.state["settings"])

    @property
    def usage(self) -> Usage:
        return cast(Usage, self._mirror.state["usage"])

    @property
    def rate_limits(self) -> tuple[RateLimit, ...]:
        return tuple(self._mirror.state["rate_limits"])

    @property
    def active_turn(self) -> ActiveTurn | None:
        return cast(ActiveTurn | None, self._mirror.state["active_turn"])

    @property
    def mcp_servers(self) -> tuple[McpStatus, ...]:
        return tuple(self._mirror.state["mcp_servers"])

    @property
    def terminals(self) -> dict[int, str]:
        return dict(self._mirror.state["terminals"])

    @property
    def mailbox(self) -> tuple[Mail, ...]:
        return tuple(self._mirror.state["mailbox"])

    @property
    def agents(self) -> tuple[AgentInfo, ...]:
        return tuple(self._mirror.state["agents"])

    async def run(self, text: str, **options: Unpack[TurnOptions]) -> TurnResult:
        mirror = await self._start(text, options)
        mirror.events.close()
        turn = RemoteTurn(self._calls, mirror)
        try:
            return await turn.result()
        finally:
            if mirror.result is None:
                turn.interrupt_nowait()
                await self._calls.wait_though_cancelled(mirror.ended)  # noqa: ASYNC102 - shielded

    async def start_turn(self, text: str, **options: Unpack[TurnOptions]) -> RemoteTurn:
        return RemoteTurn(self._calls, await self._start(text, options))

    async def start_task(self, task: SessionTask) -> RemoteTurn:
        return await self._start_other("start_task", task, task.kind)

    async def start_shell(self, command: str) -> RemoteTurn:
        return await self._start_other("start_shell", command, "user_shell")

    async def start_review(self, target: ReviewTarget, *, model: str | None = None) -> RemoteTurn:
        return await self._start_other("start_review", target, "review", model=model)

    async def compact(self) -> TurnResult:
        return cast(TurnResult, await self._calls.call("compact"))

    async def rollback(self, turns: int = 1, *, undo_files: bool = False) -> None:
        await self._calls.call("rollback", turns, options={"undo_files": undo_files})

    async def diff(self) -> str:
        return str(await self._calls.call("diff"))

    async def interrupt_tree(self, agent: str = ROOT) -> None:
        pending = self._calls.begin("interrupt_tree", agent)  # even if cancelled
        await pending.done.wait()
        if pending.error is not None:
            raise pending.error

    async def submit(
        self, op: Op, *, client_message_id: str | None = None, trace: TraceContext | None = None
    ) -> str:
        options = {"client_message_id": client_message_id, "trace": trace}
        input = _input(op, client_message_id) if isinstance(op, UserInput) else None
        return str(await self._calls.call("submit", op, options=options, input=input))

    def subscribe(self) -> Subscription[Event]:
        return self._mirror.bus.subscribe()

    def set_tools(self, tools: Iterable[Tool]) -> None:
        """If the worker refuses them, that comes as a warning."""
        self._calls.begin("set_tools", tuple(tools))

    def interrupt_from_thread(self) -> None:
        if (turn := self.active_turn) is not None:
            with suppress(trio.RunFinishedError):
                self._loop.run_sync_soon(self._calls.tell, Stop(turn.id, has_no_handle=True))

    async def _start(self, text: str, options: Mapping[str, Any]) -> TurnMirror:
        op = await _load(text, options)
        loaded = {**options, "images": op.images}
        return cast(
            TurnMirror,
            await self._calls.call(
                "start_turn", text, options=loaded, input=_input(op), opens="regular"
            ),
        )

    async def _start_other(
        self, method: str, argument: object, kind: str, **options: object
    ) -> RemoteTurn:
        mirror = await self._calls.call(method, argument, options=options, opens=kind)
        return RemoteTurn(self._calls, mirror)


async def _load(text: str, options: Mapping[str, Any]) -> UserInput:
    """Image files are the driver's, so they are read here."""
    make = partial(UserInput, text, **options)
    if options.get("images"):
        return await trio.to_thread.run_sync(make, abandon_on_cancel=True)
    return make()


def _input(op: UserInput, client_id: str | None = None) -> Input:
    images = tuple(image for image in op.images if isinstance(image, Image))
    message = UserMessage(id=new_id("sub"), text=op.text, client_id=client_id, images=images)
    return Input(message, steers=op.expected_turn_id)
