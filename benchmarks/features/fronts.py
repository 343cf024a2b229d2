"""The ways in: the library, the server and the command, all on their default sandbox."""

import json
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import attrs
import trio

from trio_agent import Chat, McpServer, Model, Responses, Session, Workspace, open_session
from trio_agent.hooks import Hook

from ..subjects import API_KEY, MODEL, Heard
from ..subjects.app_client import AppThread
from ..subjects.app_servers import SANDBOXED, Ours
from .work import HOOK, PAGE, Outcome, Place, Wire, Work

_MCP_ARGUMENTS = ["-IS", str(Path(__file__).with_name("mcp_server.py"))]

Ready = Callable[[str | None], AbstractAsyncContextManager[Callable[[], Awaitable[Outcome]]]]
"""Takes a stored thread, does what is not to be timed, and gives the rest."""
Front = Callable[[Work, Place, str], AbstractAsyncContextManager[Ready]]


async def time_once(work: Work, place: Place, ready: Ready) -> float:
    async with ready(await work.prepare(place)) as act:
        started = time.perf_counter()
        outcome = await act()
        taken = time.perf_counter() - started
    work.check(place, outcome)
    return taken


def model_on(wire: Wire, base_url: str) -> Model:
    if wire == "chat":
        return Chat(MODEL, base_url=base_url, api_key=API_KEY)
    return Responses(MODEL, base_url=base_url, api_key=API_KEY, websocket=wire == "websocket")


@attrs.frozen
class _Threads:
    """What the library and the server do alike, given how each opens a thread and works in it."""

    work: Work
    open: Callable[[str | None], AbstractAsyncContextManager[object]]
    turn: Callable[..., Awaitable[Outcome]]
    compact: Callable[..., Awaitable[Outcome]]
    list: Callable[[], Awaitable[Outcome]]

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[Ready]:
        async with self.open(None) as lasting:

            @asynccontextmanager
            async def ready(stored: str | None) -> AsyncIterator[Callable[[], Awaitable[Outcome]]]:
                match self.work.operation:
                    case "turn":
                        yield lambda: self.turn(lasting)
                    case "list":
                        yield self.list
                    case "resume":
                        yield lambda: self._resume(stored)
                    case "compact":
                        async with self.open(stored) as thread:
                            yield lambda: self.compact(thread)

            yield ready

    async def _resume(self, stored: str | None) -> Outcome:
        async with self.open(stored) as thread:
            return await self.turn(thread)


def library(work: Work, place: Place, base_url: str) -> AbstractAsyncContextManager[Ready]:
    model, store = model_on(work.wire, base_url), place.store
    server = McpServer("bench", command=sys.executable, args=_MCP_ARGUMENTS, required=True)

    def opening(stored: str | None) -> AbstractAsyncContextManager[Session]:
        return open_session(
            model,
            store=store,
            resume=stored,
            workspace=Workspace(place.work),
            mcp_servers=[server] * work.mcp,
            hooks=[Hook("PreToolUse", f"{HOOK} # {number}") for number in range(work.hooks)],
        )

    async def turn(session: Session) -> Outcome:
        running = await session.start_turn(work.cue.prompt)
        diffs = [event.diff async for event in running if event.type == "turn_diff"]
        return Outcome((await running.result()).text, "".join(diffs[-1:]))

    async def compact(session: Session) -> Outcome:
        with session.subscribe() as events:
            result = await session.compact()
            async for event in events:
                if event.type in ("compacted", "turn_complete"):
                    break
        return Outcome(compacted=result.status == "completed" and event.type == "compacted")

    async def listing() -> Outcome:
        return Outcome(listed=len(await store.list(limit=PAGE)))

    return _Threads(work, opening, turn, compact, listing).serve()


def configured(work: Work, place: Place, base_url: str) -> Ours:
    program = Ours(base_url, place.folder)
    program.model = MODEL
    program.provider = {
        "sse": "",
        "websocket": "supports_websockets = true",
        "chat": 'wire_api = "chat"',
    }[work.wire]
    if work.mcp:
        launch = f"command = {json.dumps(sys.executable)}\nargs = {json.dumps(_MCP_ARGUMENTS)}"
        program.settings = f"[mcp_servers.bench]\n{launch}\nrequired = true"
    if work.hooks:
        hooks = [{"type": "command", "command": f"{HOOK} # {n}"} for n in range(work.hooks)]
        (program.home / "hooks.json").write_text(json.dumps({"PreToolUse": [{"hooks": hooks}]}))
    program.configure()
    return program


@asynccontextmanager
async def server(work: Work, place: Place, base_url: str) -> AsyncIterator[Ready]:
    async with configured(work, place, base_url) as program, served_by(program, work) as ready:
        yield ready


def served_by(program: Ours, work: Work) -> AbstractAsyncContextManager[Ready]:
    def opening(stored: str | None) -> AbstractAsyncContextManager[AppThread]:
        return program.open_conversation(SANDBOXED, None, resume=stored)

    async def turn(thread: AppThread) -> Outcome:
        await thread.run_turn(work.cue.prompt, heard := Heard())
        return Outcome(heard.text, thread.diff)

    async def compact(thread: AppThread) -> Outcome:
        await thread.see_through("thread/compact/start", heard := Heard())
        return Outcome(compacted=list(heard.items_completed.values()) == [True])

    async def listing() -> Outcome:
        page = await program.client.request("thread/list", limit=PAGE)
        return Outcome(listed=len(page["data"]))

    return _Threads(work, opening, turn, compact, listing).serve()


@asynccontextmanager
async def command(work: Work, place: Place, base_url: str) -> AsyncIterator[Ready]:
    """From the launch of `trio-agent exec` to its exit."""
    program = configured(work, place, base_url)

    @asynccontextmanager
    async def ready(stored: str | None) -> AsyncIterator[Callable[[], Awaitable[Outcome]]]:
        async def act() -> Outcome:
            resuming = ["resume", stored] if stored else []
            done = await trio.run_process(
                [program.program, "exec", *resuming, work.cue.prompt],
                cwd=place.work,
                env=program.environment,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
            return Outcome((done.stderr if done.returncode else done.stdout).decode())

        yield act

    yield ready
