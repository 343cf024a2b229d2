"""The processes of a server on stdio."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from nurseries.processes import ProcessTree, Spawner

from .server import McpServer


class Launcher:
    def __init__(self, server: McpServer, spawner: Spawner) -> None:
        self._server = server
        self._spawner = spawner
        self._started: ProcessTree | None = None
        self._unclaimed = AsyncExitStack()

    @asynccontextmanager
    async def head_start(self) -> AsyncIterator[None]:
        """Start it for the block's first `launch`. It can get ready while the SDK is loaded."""
        async with self._unclaimed:
            if not self._server.url:
                self._started = await self._unclaimed.enter_async_context(self._spawn())
            yield

    @asynccontextmanager
    async def launch(self) -> AsyncIterator[ProcessTree]:
        tree, self._started = self._started, None
        async with self._unclaimed.pop_all() as cleanup:
            yield tree or await cleanup.enter_async_context(self._spawn())

    def _spawn(self) -> AbstractAsyncContextManager[ProcessTree]:
        server = self._server
        return self._spawner.spawn(
            [server.command or "", *server.args],
            cwd=server.cwd,
            env=server.environment(),
            stdin="pipe",
            separate_stderr=True,
        )
