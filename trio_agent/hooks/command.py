"""Run a hook's command as a process tree."""

import codecs
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from nurseries.processes import ProcessTree, Spawner

from ..protocol.text import HeadAndTail
from .reply import OUTPUT_LIMIT, Reply


async def run_command(
    spawner: Spawner, argv: Sequence[str], stdin: bytes, cwd: Path, env: Mapping[str, str]
) -> Reply:
    """Ends when the leader does: a child left in the background may hold the pipes for ever."""
    stdout, stderr = _Capture(), _Capture()
    async with (
        spawner.spawn(argv, cwd=cwd, env=env, stdin="pipe", separate_stderr=True) as tree,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(_feed, tree, stdin)
        nursery.start_soon(stdout.follow, tree.receive_output)
        nursery.start_soon(stderr.follow, tree.receive_stderr)
        status = await tree.wait()
        nursery.cancel_scope.cancel()
    return Reply(stdout.finish(tree.drain_output()), stderr.finish(tree.drain_stderr()), status)


async def _feed(tree: ProcessTree, data: bytes) -> None:
    with suppress(trio.BrokenResourceError):  # A hook need not read its input.
        await tree.send_input(data)
    tree.close_input()


class _Capture:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._kept = HeadAndTail(OUTPUT_LIMIT)

    async def follow(self, receive: Callable[[], Awaitable[bytes]]) -> None:
        while chunk := await receive():
            self._kept.add(self._decoder.decode(chunk))

    def finish(self, rest: bytes) -> HeadAndTail:
        self._kept.add(self._decoder.decode(rest, final=True))
        return self._kept
