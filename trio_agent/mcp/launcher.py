"""The processes of a server on stdio."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from nurseries.processes import ProcessTree, Spawner

from .server import McpServer


class Launcher:
    def __init__(self, server: McpServer, spawner: Spawner) -> None:
        self._server = server
        self._spawner = spawner
        self._started: ProcessTree | None = None

    @asynccontextmanager
    async def head_start(self) -> AsyncIterator[None]:
        """Start it for the block's first `launch`. It can get ready while the SDK is loaded."""
        if self._server.url:
            yield
        else:
            async with self._spawn() as self._started:
                yield

    @asynccontextmanager
    async def launch(self) -> AsyncIterator[ProcessTree]:
        tree, self._started = self._started, None
        if tree is None:
            async with self._spawn() as tree:
                yield tree
        else:
            try:
                yield tree
            finally:
                tree.kill()

    def _spawn(self) -> AbstractAsyncContextManager[ProcessTree]:
        server = self._server
        return self._spawner.spawn(
            [server.command or "", *server.args],
            cwd=server.cwd,
            env=server.environment(),
            stdin="pipe",
            separate_stderr=True,
        )
