"""One life of one server: its start, its requests and its end."""

import importlib
import math
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

import trio

from nurseries.groups import lone
from nurseries.processes import Spawner

from ..protocol.errors import explain
from ..protocol.requests import ElicitationRequest, Elicited
from ..tools import ToolContext, ToolError
from . import limits
from .diagnosis import Diagnosis
from .errors import McpUnavailable, SessionExpired
from .exchange import Exchange
from .launcher import Launcher
from .listing import Listing
from .schemas import Json
from .server import McpServer

if TYPE_CHECKING:
    from .sdk.peer import Peer

Request = Callable[["Peer"], Awaitable[Json]]

_RELIST_PAUSE_SECONDS = 0.05  # a server may announce a change with every list
_own_exchange: ContextVar[Exchange] = ContextVar("exchange")


async def _load_sdk() -> None:
    try:
        await trio.to_thread.run_sync(
            importlib.import_module, f"{__package__}.sdk.peer", abandon_on_cancel=True
        )
    except ImportError as error:
        raise McpUnavailable(
            f"the MCP SDK cannot be loaded ({error}). Install trio-agent with its `mcp` extra"
        ) from error


class Connection:
    def __init__(
        self,
        server: McpServer,
        spawner: Spawner,
        warn: Callable[[str], None],
        publish: Callable[[Listing], None],
        on_state: Callable[[], None],
    ) -> None:
        self._server = server
        self._launcher = Launcher(server, spawner)
        self._warn = warn
        self._publish = publish
        self._on_state = on_state
        self._diagnosis = Diagnosis(server)
        self._scope = trio.CancelScope()
        self._serving: tuple[Peer, trio.Nursery] | None = None
        self._exchanges: list[Exchange] = []
        self._retired = False
        self._tools_changed = trio.Event()
        self._tools_listed = trio.Event()
        self.settled = trio.Event()
        """Set once the server is up, or never will be."""
        self.failure = self._diagnosis.sentence("was closed")

    @property
    def is_up(self) -> bool:
        return not (self._serving is None or self._retired or self._serving[0].lost.is_set())

    @property
    def is_down(self) -> bool:
        return self.settled.is_set() and not self.is_up

    @property
    def failure_with_log(self) -> str:
        return self._diagnosis.with_log(self.failure)

    def retire(self) -> None:
        """Take no more requests, and close after those in flight."""
        self._retired = True
        self.settled.set()
        if not self._exchanges:
            self._scope.cancel()

    async def run(self) -> None:
        """Raises nothing but `Cancelled`, whatever the server does."""
        try:
            with self._scope:
                self._scope.relative_deadline = self._server.startup_timeout
                async with self._launcher.head_start():
                    await self._serve()
            if not self._retired:
                self._fail(f"no answer in {self._server.startup_timeout:g} s (startup_timeout)")
        except* Exception as errors:
            self._fail(explain(errors))
        finally:
            self.retire()

    async def _serve(self) -> None:
        self._scope.deadline = math.inf  # the load is not the server's time
        await _load_sdk()
        from .sdk.peer import open_peer

        self._scope.deadline = trio.current_time() + self._server.startup_timeout
        async with (
            open_peer(
                self._server, self._launcher, self._diagnosis, self._elicit, self._note_change
            ) as peer,
            trio.open_nursery() as nursery,
        ):
            await self._list_tools(peer)
            self._scope.deadline = math.inf
            self._serving = peer, nursery
            self.settled.set()
            self._on_state()
            nursery.start_soon(peer.listen)
            nursery.start_soon(self._follow_changes, peer)
            await peer.lost.wait()
            self._fail(self._diagnosis.cause)

    def _fail(self, cause: str) -> None:
        if self._retired:
            return
        started = self._serving is not None
        self.failure = self._diagnosis.sentence(
            f"{'was lost' if started else 'did not start'}: {cause}"
        )
        if started or not self._server.required:  # a required one fails the turn instead
            self._warn(self.failure_with_log)
        self.retire()
        self._on_state()

    def _note_change(self) -> None:
        self._tools_changed.set()
        if self._tools_listed.is_set():
            self._tools_listed = trio.Event()

    async def _list_tools(self, peer: Peer) -> None:
        self._tools_changed = trio.Event()
        try:
            listing = await peer.list_tools()
            if not self._retired:
                self._publish(listing)
        finally:
            if not self._tools_changed.is_set():
                self._tools_listed.set()

    async def _follow_changes(self, peer: Peer) -> None:
        while True:
            await self._tools_changed.wait()
            try:
                with trio.fail_after(self._server.startup_timeout):
                    await self._list_tools(peer)
            except (McpUnavailable, trio.TooSlowError) as error:
                if self.is_up:
                    problem = f"did not list its changed tools: {str(error) or 'no answer'}"
                    self._warn(self._diagnosis.sentence(problem))
            await trio.sleep(_RELIST_PAUSE_SECONDS)

    async def request(self, request: Request, context: ToolContext) -> Json:
        """Cancelling returns at once; the server is told from the connection's own task."""
        if self._serving is None or not self.is_up:
            raise ToolError(self.failure)
        peer, nursery = self._serving
        exchange = Exchange(context)
        self._exchanges.append(exchange)
        nursery.start_soon(self._carry, exchange, request, peer, name="MCP request")
        await exchange.wait(self._server.tool_timeout)
        match exchange.outcome:
            case dict() as reply:
                return reply
            case SessionExpired() as error:
                raise error
            case BaseException() as error:
                raise ToolError(self._diagnosis.sentence(f"failed: {explain(error)}")) from error
        problem = f"did not answer in {self._server.tool_timeout:g} s (tool_timeout)"
        raise ToolError(self._diagnosis.sentence(problem))

    async def _carry(self, exchange: Exchange, request: Request, peer: Peer) -> None:
        _own_exchange.set(exchange)
        try:
            with exchange.scope:
                exchange.outcome = await request(peer)
                # A call that adds tools should have them in the model's next request.
                with trio.move_on_after(limits.RELIST_WAIT_SECONDS):
                    await self._tools_listed.wait()
        except* Exception as errors:
            exchange.outcome = lone(errors)
        finally:
            if exchange.outcome is None and not exchange.is_over:
                exchange.outcome = McpUnavailable("the connection was closed")
            exchange.end()
            self._exchanges.remove(exchange)
            if self._retired:
                self.retire()

    async def _elicit(self, request: ElicitationRequest) -> Elicited:
        # Before 2026-07-28, a question on stdio does not say which call it belongs to.
        own = _own_exchange.get(None)
        for exchange in [own] if own else list(self._exchanges):
            if not exchange.is_over and (answer := await exchange.ask(request)):
                return answer
        return Elicited(action="cancel")
