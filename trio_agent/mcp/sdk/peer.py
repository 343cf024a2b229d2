"""A connected server. Plain JSON goes in and comes out, and every failure is `McpUnavailable`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any

import mcp_types as types
import trio
from mcp import InputRequiredRoundsExceededError
from mcp.client import Client, ClientRequestContext, NotificationFilter
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from nurseries.groups import lone

from ...protocol.errors import explain
from ...protocol.requests import ElicitationRequest, Elicited
from ...protocol.text import shorten
from .. import limits
from ..diagnosis import Diagnosis
from ..errors import McpUnavailable, SessionExpired
from ..launcher import Launcher
from ..listing import Listing, ListingReader
from ..schemas import Json
from ..server import McpServer
from .http import open_http
from .stdio import open_stdio

Elicit = Callable[[ElicitationRequest], Awaitable[Elicited]]

_CLIENT_INFO = types.Implementation(name="trio-agent", version=version("trio-agent"))
_LONGEST_LISTEN_PAUSE = 60
_TOOLS_PER_SLICE = 20
# For each task, since the SDK also lists tools by itself when a call's headers are out of date.
_own_reader: ContextVar[ListingReader] = ContextVar("reader")


class Peer:
    def __init__(
        self,
        server: McpServer,
        launcher: Launcher,
        diagnosis: Diagnosis,
        elicit: Elicit,
        tools_changed: Callable[[], None],
        *,
        mode: str,
    ) -> None:
        self._server = server
        self._diagnosis = diagnosis
        self._elicit = elicit
        self._tools_changed = tools_changed
        self.lost = trio.Event()
        self._client = Client(
            open_http(server, diagnosis)
            if server.url
            else open_stdio(launcher, diagnosis, self.lost),
            mode=mode,
            client_info=_CLIENT_INFO,
            elicitation_callback=self._on_question,
            middleware=[self._read_tools, NotificationFilter(self._on_notification)],
            cache=None,
            validate_tool_results=False,  # the model can use a result that is off its schema
        )

    async def connect(self, stack: AsyncExitStack) -> None:
        with self._translating_errors():
            await stack.enter_async_context(self._client)

    async def list_tools(self) -> Listing:
        offers = self._client.server_capabilities
        token = _own_reader.set(reader := ListingReader(self._server, self._header_fault))
        try:
            if offers.tools is not None:
                await self._walk_tool_pages()
        finally:
            _own_reader.reset(token)
        return reader.listing(has_resources=offers.resources is not None)

    async def _walk_tool_pages(self) -> None:
        cursor = None
        for _ in range(limits.LIST_PAGES):
            with self._translating_errors():
                cursor = (await self._client.list_tools(cursor=cursor)).next_cursor
            if cursor is None or not (cursor or self._is_modern):  # older servers may end with ""
                return
        raise McpUnavailable(f"its list of tools has over {limits.LIST_PAGES} pages")

    async def _read_tools(self, message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
        """Read tools before the SDK does, which refuses a whole page for one bad schema."""
        reply = await call_next(message)
        if message.method != "tools/list" or not isinstance(reply.get("tools"), list):
            return reply
        reader = _own_reader.get(None) or ListingReader(self._server, self._header_fault)
        usable = []
        for number, definition in enumerate(reply["tools"]):
            if number % _TOOLS_PER_SLICE == 0:
                await trio.lowlevel.checkpoint()
            if listed := reader.add(definition):
                usable.append({"name": listed.name, "inputSchema": listed.spec.parameters})
        return reply | {"tools": usable}

    @property
    def _is_modern(self) -> bool:
        return self._client.protocol_version in MODERN_PROTOCOL_VERSIONS

    def _header_fault(self, schema: Json) -> str | None:
        """Over HTTP, the protocol has a client refuse a tool whose headers it cannot send."""
        return find_invalid_x_mcp_header(schema) if self._server.url and self._is_modern else None

    async def listen(self) -> None:
        """Since 2026-07-28, a server announces changes only to a client that subscribes."""
        tools = self._client.server_capabilities.tools
        pause = 1
        while self._is_modern and tools and tools.list_changed:
            with suppress(Exception):  # calls work without it, and it is tried again
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._tools_changed()  # nothing is replayed
                    async for _ in changes:  # `_on_notification` sees each of them
                        pause = 1
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_LISTEN_PAUSE)

    async def call_tool(self, name: str, arguments: Json, report: Callable[[str], None]) -> Json:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}" if total is None else f"{progress:g} of {total:g}"
            report(shorten(f"{message} ({count})" if message else count, limits.LOG_CHARS))
            await trio.lowlevel.checkpoint()

        return await self._json(
            self._client.call_tool(name, arguments, progress_callback=on_progress)
        )

    async def list_resources(self, cursor: str | None) -> Json:
        page = self._client.list_resources(cursor=cursor or None)
        return await self._json(page, only={"resources", "next_cursor"})

    async def list_templates(self, cursor: str | None) -> Json:
        page = self._client.list_resource_templates(cursor=cursor or None)
        return await self._json(page, only={"resource_templates", "next_cursor"})

    async def read_resource(self, uri: str) -> Json:
        return await self._json(self._client.read_resource(uri))

    async def _json(self, request: Awaitable[BaseModel], only: set[str] | None = None) -> Json:
        with self._translating_errors():
            return (await request).model_dump(by_alias=True, exclude_none=True, include=only)

    def _on_notification(self, message: Any) -> Any:
        # A filter runs in order, so a change is known before the reply that follows it.
        if message.method == "notifications/tools/list_changed":
            self._tools_changed()
        return message

    async def _on_question(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        answer = await self._elicit(
            ElicitationRequest(
                server=self._server.name,
                message=params.message,
                schema=getattr(params, "requested_schema", None),
                url=getattr(params, "url", None),
            )
        )
        content = answer.content if answer.action == "accept" else None
        return types.ElicitResult.model_validate({"action": answer.action, "content": content})

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as raised:
            error: BaseException = raised
            while (inner := lone(error)) is not error:
                error = inner
            is_lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            reason = self._reason(error)
            if is_lost:
                reason = self._diagnosis.cause = self._diagnosis.cause or reason
                self.lost.set()
            kind = SessionExpired if isinstance(error, SessionNotFoundError) else McpUnavailable
            raise kind(reason) from raised

    def _reason(self, error: BaseException) -> str:
        match error:
            case ConnectionClosedError() if error.__cause__:
                return explain(error.__cause__)
            case MCPError():
                status = self._diagnosis.http_error
                return shorten(error.message, limits.LOG_CHARS) + (status and f" ({status})")
            case InputRequiredRoundsExceededError():
                return f"it asked for more input over {error.max_rounds} times in one call"
            case ValidationError():
                first = error.errors()[0]
                return (
                    f"its reply is malformed at {'.'.join(map(str, first['loc']))}: {first['msg']}"
                )
        return explain(error)


@asynccontextmanager
async def open_peer(
    server: McpServer,
    launcher: Launcher,
    diagnosis: Diagnosis,
    elicit: Elicit,
    tools_changed: Callable[[], None],
) -> AsyncIterator[Peer]:
    async with AsyncExitStack() as stack:
        peer = Peer(server, launcher, diagnosis, elicit, tools_changed, mode="auto")
        try:
            await peer.connect(stack)
        except McpUnavailable:
            if server.url or not peer.lost.is_set():
                raise
            # Some older servers exit when asked for their versions before the handshake.
            diagnosis.reset()
            peer = Peer(server, launcher, diagnosis, elicit, tools_changed, mode="legacy")
            await peer.connect(stack)
        yield peer
