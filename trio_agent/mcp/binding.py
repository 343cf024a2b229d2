"""One configured server, over all of its connections."""

from collections import deque
from collections.abc import Callable

import trio

from nurseries.processes import Spawner

from ..protocol.events import Emit, McpServerChanged
from ..tools import ToolContext, ToolError
from . import limits
from .connection import Connection, Request
from .errors import SessionExpired
from .listing import Listing
from .schemas import Json
from .server import McpServer
from .status import McpStatus

_NAMED_IN_A_WARNING = 10


class Binding:
    def __init__(
        self,
        server: McpServer,
        nursery: trio.Nursery,
        spawner: Spawner,
        warn: Callable[[str], None],
        on_change: Callable[[], None],
        emit: Emit,
    ) -> None:
        self.server = server
        self.listing = Listing()
        """The last one. It outlives a connection, since a call starts the server again."""
        self._nursery = nursery
        self._spawner = spawner
        self._warn = warn
        self._on_change = on_change
        self._emit = emit
        self._restarts: deque[float] = deque(maxlen=limits.RESTARTS)
        self._closed = False
        self._connection = self._connect()

    def _connect(self) -> Connection:
        connection = Connection(self.server, self._spawner, self._warn, self._publish, self._tell)
        self._emit(McpServerChanged(name=self.server.name, state="starting"))
        self._nursery.start_soon(connection.run, name=f"MCP server {self.server.name}")
        return connection

    @property
    def status(self) -> McpStatus:
        connection, down = self._connection, self.is_down
        return McpStatus(
            name=self.server.name,
            state="failed" if down else "ready" if connection.is_up else "starting",
            error=connection.failure if down else None,
            tools={tool.name: tool.spec for tool in self.listing.tools},
        )

    def _tell(self) -> None:
        status = self.status
        self._emit(McpServerChanged(name=status.name, state=status.state, error=status.error))

    def _publish(self, listing: Listing) -> None:
        known = set(self.listing.left_out)
        if left_out := [reason for reason in listing.left_out if reason not in known]:
            reasons = self.server.redact("; ".join(left_out[:_NAMED_IN_A_WARNING]))
            self._warn(
                f"The MCP server {self.server.name} has tools that are left out "
                f"({len(left_out)}): {reasons}."
            )
        if listing != self.listing:
            self.listing = listing
            self._on_change()

    @property
    def is_down(self) -> bool:
        return self._connection.is_down

    def reconnect(self) -> None:
        self._connection.retire()
        self._restarts.clear()
        self._connection = self._connect()

    def close(self) -> None:
        self._closed = True
        self._connection.retire()

    def revive(self) -> None:
        """Start a server that is down, unless it has used up its restarts for now."""
        now = trio.current_time()
        recent = [at for at in self._restarts if now - at < limits.RESTART_WINDOW_SECONDS]
        if self.is_down and not self._closed and len(recent) < limits.RESTARTS:
            self._restarts.append(now)
            self._connection = self._connect()

    async def settled(self) -> Connection:
        """The current connection, once it is up or has failed."""
        while True:
            connection = self._connection
            await connection.settled.wait()
            if connection is self._connection:
                return connection

    async def request(self, request: Request, context: ToolContext) -> Json:
        try:
            return await self._request_once(request, context)
        except SessionExpired:  # it did not run, so it is safe to repeat
            return await self._request_once(request, context)

    async def _request_once(self, request: Request, context: ToolContext) -> Json:
        self.revive()
        if self._closed:
            raise ToolError(f"The MCP server {self.server.name} is no longer configured.")
        if self.is_down:
            raise ToolError(
                f"{self._connection.failure} It was restarted {limits.RESTARTS} times in "
                f"{limits.RESTART_WINDOW_SECONDS} s, and is left alone for now."
            )
        connection = await self.settled()
        return await connection.request(request, context)
