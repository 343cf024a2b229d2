"""A session's MCP servers."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import trio

from nurseries import open_sheltered_nursery
from nurseries.processes import Spawner

from ..protocol.events import Emit
from ..tools import Tool
from .binding import Binding
from .catalog import Catalog
from .errors import McpUnavailable
from .names import mentioned_servers
from .server import McpServer
from .status import McpStatus


class McpHub:
    """Made by `open_mcp`."""

    def __init__(
        self, nursery: trio.Nursery, spawner: Spawner, warn: Callable[[str], None], emit: Emit
    ) -> None:
        self._nursery = nursery
        self._spawner = spawner
        self._warn = warn
        self._emit = emit
        self._bindings: dict[McpServer, Binding] = {}
        self._catalog = Catalog()
        self._closed = False

    @property
    def tools(self) -> tuple[Tool, ...]:
        """What to advertise now. It is the same object for as long as nothing has changed."""
        return self._catalog.advertised

    @property
    def has_servers(self) -> bool:
        return bool(self._bindings)

    @property
    def statuses(self) -> tuple[McpStatus, ...]:
        return tuple(binding.status for binding in self._bindings.values())

    async def wait_for_all(self) -> None:
        """Wait until each server is up or has failed, which its `startup_timeout` bounds."""
        await trio.lowlevel.checkpoint()
        for binding in list(self._bindings.values()):
            await binding.settled()

    async def wait_for(self, text: str) -> None:
        """Wait for the required servers, and those that `text` names as $name, @name or mcp__name.

        Any of them that is down is started again first.

        Raises:
            McpUnavailable: A required server failed.
        """
        await trio.lowlevel.checkpoint()
        named = mentioned_servers(text) if self._bindings else set()
        seen: set[Binding] = set()
        # Again after a wait, in case a refresh has brought other servers.
        while wanted := [
            binding
            for server, binding in self._bindings.items()
            if (server.required or server.name.lower() in named) and binding not in seen
        ]:
            seen.update(wanted)
            for binding in wanted:
                binding.revive()
            for binding in sorted(wanted, key=lambda binding: not binding.server.required):
                connection = await binding.settled()
                still_configured = binding in self._bindings.values()
                if binding.server.required and still_configured and not connection.is_up:
                    raise McpUnavailable(connection.failure_with_log)

    def refresh(self, servers: Iterable[McpServer] | None = None) -> None:
        """Reconnect every server, or move to `servers`, in the background.

        Of `servers`, one that is unchanged and not down keeps its connection. A call in flight
        finishes on the connection that it started on. Once the hub is closed, this does nothing.

        Raises:
            ValueError: Two servers have one name. Nothing has changed.
        """
        if self._closed:
            return
        old = self._bindings
        wanted = list(old) if servers is None else _checked(servers)
        for server, binding in old.items():
            if server not in wanted:
                binding.close()
            elif servers is None or binding.is_down:
                binding.reconnect()
        self._bindings = {server: old.get(server) or self._bind(server) for server in wanted}
        if self._bindings != old:
            self._update_catalog()

    def _bind(self, server: McpServer) -> Binding:
        return Binding(
            server, self._nursery, self._spawner, self._warn, self._update_catalog, self._emit
        )

    def _update_catalog(self) -> None:
        self._catalog.update(list(self._bindings.values()))

    def _close(self) -> None:
        self.refresh(())
        self._closed = True
        self._nursery.cancel_scope.cancel()


def _checked(servers: Iterable[McpServer]) -> list[McpServer]:
    by_name: dict[str, McpServer] = {}
    for server in servers:
        if not isinstance(server, McpServer):
            raise TypeError(f"An MCP server is an McpServer, not a {type(server).__name__}.")
        if server.name in by_name:
            raise ValueError(f"Two MCP servers are named {server.name}.")
        by_name[server.name] = server
    return [by_name[name] for name in sorted(by_name)]


@asynccontextmanager
async def open_mcp(
    servers: Iterable[McpServer],
    spawner: Spawner,
    warn: Callable[[str], None],
    emit: Emit = lambda event: None,
) -> AsyncIterator[McpHub]:
    """Start `servers` in the background, and end them with the block.

    Only the block sees an outer cancellation, so the servers last for as long as it winds down.
    Leaving gives each server 100 ms to end by itself.
    """
    async with open_sheltered_nursery() as nursery:
        hub = McpHub(nursery, spawner, warn, emit)
        try:
            hub.refresh(servers)
            yield hub
        finally:
            hub._close()
