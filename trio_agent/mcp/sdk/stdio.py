"""The stdio transport, on a process tree. The SDK's own leaves a server's children running."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from nurseries.processes import ProcessTree

from ...protocol.exact_json import load_json
from ...protocol.text import well_formed
from .. import limits
from ..diagnosis import Diagnosis, oversized
from ..launcher import Launcher
from .bulk import bulk_fault

_Incoming = SessionMessage | Exception
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_QUEUED_MESSAGES = 256  # so that a cancellation notice can wait for a server that is not reading
_EXIT_SECONDS = 0.1  # between the end of a server's output and its exit


@asynccontextmanager
async def open_stdio(
    launcher: Launcher, diagnosis: Diagnosis, lost: trio.Event
) -> AsyncIterator[
    tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]
]:
    deliver, incoming = anyio.create_memory_object_stream[_Incoming]()
    outgoing, queued = anyio.create_memory_object_stream[SessionMessage](_QUEUED_MESSAGES)
    with deliver, incoming, outgoing, queued:
        async with launcher.launch() as tree:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_read, tree, deliver, diagnosis, lost)
                    nursery.start_soon(_write, tree, queued)
                    nursery.start_soon(_keep_log, tree, diagnosis)
                    nursery.start_soon(_end_with_leader, tree)
                    yield incoming, outgoing
                    nursery.cancel_scope.cancel()
            finally:
                await _ask_to_end(tree)  # noqa: ASYNC102 - it shields itself


async def _read(
    tree: ProcessTree,
    deliver: MemoryObjectSendStream[_Incoming],
    diagnosis: Diagnosis,
    lost: trio.Event,
) -> None:
    with deliver, suppress(anyio.BrokenResourceError):  # the client has left
        diagnosis.cause = await _deliver_messages(tree, deliver, diagnosis)
        diagnosis.log(tree.drain_stderr())
        lost.set()


async def _deliver_messages(
    tree: ProcessTree, deliver: MemoryObjectSendStream[_Incoming], diagnosis: Diagnosis
) -> str:
    """Return why there are no more."""
    line = bytearray()
    while chunk := await tree.receive_output():
        for piece in chunk.splitlines(keepends=True):
            line += piece
            if len(line) > limits.MESSAGE_BYTES:
                return oversized()
            if piece.endswith(b"\n"):
                if fault := await bulk_fault(bytes(line)):
                    return fault
                if message := _parse(line):
                    await deliver.send(message)
                else:  # many servers print a banner
                    diagnosis.log(bytes(line))
                    await trio.lowlevel.checkpoint()
                line.clear()
    with trio.move_on_after(_EXIT_SECONDS):
        status = await tree.wait()
        return f"it exited with status {status}" if status >= 0 else f"it got signal {-status}"
    return "it closed its output"


def _parse(line: bytearray) -> SessionMessage | None:
    """A reply that was dropped here would leave its call waiting, so this forgives what it can."""
    text = line.decode("utf-8-sig", "replace")  # .NET starts its output with a byte order mark
    try:
        value = load_json(text)
        if _ESCAPED_SURROGATE.search(text):
            value = json.loads(well_formed(json.dumps(value, ensure_ascii=False)))
    except ValueError:
        return None
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValueError:
        match value:
            case {"jsonrpc": _, "id": int(request_id)} if "method" not in value:
                error = ErrorData(code=PARSE_ERROR, message="its reply is not valid JSON-RPC")
                return SessionMessage(JSONRPCError(jsonrpc="2.0", id=request_id, error=error))
        return None


async def _write(tree: ProcessTree, queued: MemoryObjectReceiveStream[SessionMessage]) -> None:
    with queued:
        async for item in queued:
            line = json.dumps(item.message.model_dump(by_alias=True, exclude_unset=True))
            try:
                await tree.send_input(f"{line}\n".encode())
            except trio.BrokenResourceError:  # the reader will tell how it ended
                await trio.sleep(_EXIT_SECONDS)
                tree.kill()


async def _keep_log(tree: ProcessTree, diagnosis: Diagnosis) -> None:
    while output := await tree.receive_stderr():
        diagnosis.log(output)


async def _end_with_leader(tree: ProcessTree) -> None:
    """A child that kept the pipe open would hide that the server is dead."""
    await tree.wait()
    tree.kill()


async def _ask_to_end(tree: ProcessTree) -> None:
    for ask in (tree.close_input, tree.terminate):
        ask()
        # Shielded so that a server can save its state, since closing is a cancellation.
        with trio.move_on_after(limits.CLOSE_SECONDS / 2, shield=True):
            await tree.wait_empty()
