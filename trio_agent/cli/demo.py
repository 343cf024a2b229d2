"""`trio-agent demo`: real interrupts, against a scripted model on the loopback interface."""

import os
import tempfile
import time

import attrs
import trio

from .. import (
    AgentMessage,
    FileStore,
    Responses,
    Session,
    ToolContext,
    ToolOutput,
    ToolOutputDelta,
    Workspace,
    load_history,
    open_session,
    tool,
)
from ..testing import Reply, ScriptedModel, calls, says, serve
from .console import STDOUT, Console
from .text_view import TextView

STORY = "Once there was a turn that meant to go on and on about nothing at all. "
PROCESS_TREE = """\
sh -c 'trap "" TERM; echo "$$ ignores SIGTERM"; exec sleep 600' &
(setsid sh -c 'echo "$$ left the session and its parent"; exec sleep 600' &)
echo "$$ is the shell"; wait"""


@tool(graceful=True)
async def copy_files(context: ToolContext) -> str:
    """Checks the token between files, so it never leaves one half copied."""
    copied = 0
    while not context.token.requested:
        context.progress(f"copying file {copied + 1}")
        await trio.sleep(0.03)
        copied += 1
    return f"Stopped after {copied} whole files."


@tool(graceful=True)
async def stubborn(context: ToolContext) -> None:
    """Takes the grace period, and never looks at the token."""
    while True:
        context.write("still working\n")
        await trio.sleep(0.06)


@attrs.frozen
class Scene:
    title: str
    reply: Reply
    cue: str
    count: int
    """The interrupt comes after this many events of the type `cue`."""


SCENES = (
    Scene(
        "A stream", says(*(f"{word} " for word in STORY.split() * 99), every=0.04), "text_delta", 12
    ),
    Scene("A graceful tool", calls("copy_files"), "tool_progress", 3),
    Scene("A stubborn tool", calls("stubborn"), "tool_output_delta", 2),
    Scene("A process tree", calls("exec_command", cmd=PROCESS_TREE), "tool_output_delta", 3),
)


async def show_interrupts(console: Console) -> int:
    script = ScriptedModel(*(scene.reply for scene in SCENES), "Still here.")
    with tempfile.TemporaryDirectory() as folder:
        store, workspace = FileStore(folder), Workspace(folder, sandbox_mode="danger-full-access")
        async with serve(script) as server:
            model = Responses("scripted", base_url=server.base_url, api_key="")
            async with open_session(
                model, tools=[copy_files, stubborn], store=store, workspace=workspace
            ) as session:
                for scene in SCENES:
                    await _play(scene, session, store, console)
                answer = (await session.run("Are you there?")).text
    console.line(f"A strict server accepts the thread, and the next turn says: {answer}", STDOUT)
    return 0


async def _play(scene: Scene, session: Session, store: FileStore, console: Console) -> None:
    def say(text: str) -> None:
        console.line(text, STDOUT)

    say(f"== {scene.title} ==")
    view = TextView(console, answers=STDOUT, progress=STDOUT)
    turn = await session.start_turn(scene.title)
    cues, output = 0, ""
    async for event in turn:
        view.show(event)
        if isinstance(event, ToolOutputDelta):
            output += event.text
            cues = output.count("\n")
        else:
            cues += event.type == scene.cue
        if cues >= scene.count:
            break
    asked = time.perf_counter()
    await turn.interrupt()
    latency = time.perf_counter() - asked
    pids = [int(word) for word in output.split() if word.isdigit()]
    alive = sum(map(_is_alive, pids))

    async for event in turn:
        view.show(event)
    stored = await load_history(store, session.id)
    kept = [item.text for item in stored if isinstance(item, AgentMessage | ToolOutput)]
    say(f"Stopped in:  {latency * 1000:.1f} ms")
    say(f"On disk:     {kept[-1]!r}")
    if pids:
        say(f"Still alive: {alive} of {len(pids)} processes")
    say("")


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
