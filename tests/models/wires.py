"""Servers that are written by hand, and a proxy."""

from contextlib import asynccontextmanager, suppress

import trio


@asynccontextmanager
async def listening(handler, *, host="127.0.0.1", ssl_context=None):
    """Gives the address. The handler need not mind a client that hangs up."""

    async def handle(stream):
        with suppress(trio.BrokenResourceError):
            if ssl_context is not None:
                stream = trio.SSLStream(
                    stream, ssl_context, server_side=True, https_compatible=True
                )
            await handler(stream)

    [listener] = await trio.open_tcp_listeners(0, host=host)
    with listener.socket:
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, handle, [listener])
            name = f"[{host}]" if ":" in host else host
            yield f"{name}:{listener.socket.getsockname()[1]}"
            nursery.cancel_scope.cancel()


class Tunnels:
    """A handler for `listening` that takes CONNECT, to loopback only."""

    def __init__(self):
        self.requests = []
        self.open = 0

    async def __call__(self, client):
        async def pipe(source, sink):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        self.open += 1
        try:
            if not (request := bytes(await client.receive_some())):
                return
            self.requests.append(request)
            port = int(request.split()[1].rpartition(b":")[2])
            async with await trio.open_tcp_stream("127.0.0.1", port) as target:
                await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(pipe, client, target)
                    nursery.start_soon(pipe, target, client)
        finally:
            self.open -= 1
