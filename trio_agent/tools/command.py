"""`exec_command`: a shell command that runs to its end, and leaves no process behind."""

import codecs
import shutil
from contextlib import AsyncExitStack
from typing import Annotated

import trio

from nurseries import StopToken, open_lone_nursery
from nurseries.processes import ProcessTree, Spawner

from ..history import interrupted_output
from .base import Tool, ToolContext, ToolError, ToolResult
from .function import tool
from .workspace import Workspace

CHARS_PER_TOKEN = 4
LINGER_SECONDS = 0.05
"""How long children may outlast the shell, as the reader of a `>(...)` does."""
TERM_SECONDS = 0.1
"""From SIGTERM to SIGKILL, when a command times out or leaves children behind."""

_NO_SANDBOX = (
    'The command was not run: the mode "{}" needs a sandbox, which this release does not have. '
    'Commands run only if the user chooses the mode "danger-full-access".'
)


def command_tool(workspace: Workspace, spawner: Spawner) -> Tool:
    default_shell = shutil.which("bash") or "/bin/sh"

    @tool(graceful=True)
    async def exec_command(
        context: ToolContext,
        cmd: Annotated[str, "The command line."],
        workdir: Annotated[str | None, "The folder to run in. Default: the workspace."] = None,
        shell: Annotated[str | None, "The shell to use. Default: bash."] = None,
        login: Annotated[bool, "Read the user's login profile first."] = False,
        max_output_tokens: Annotated[int | None, "Cut the middle out of longer output."] = None,
        yield_time_ms: Annotated[int | None, "Has no effect: the call waits for the end."] = None,
    ) -> ToolResult:
        """Run a shell command, and get its exit code and output."""
        if context.settings.sandbox_mode != "danger-full-access":
            refusal = _NO_SANDBOX.format(context.settings.sandbox_mode)
            context.warn(refusal)
            raise ToolError(refusal)
        if max_output_tokens is not None and max_output_tokens < 1:
            raise ToolError("max_output_tokens must be at least 1.")

        argv = [shell or default_shell, "-lc" if login else "-c", cmd]
        started = trio.current_time()
        try:
            ending = await _run(spawner, workspace, argv, workdir or ".", context)
        except (OSError, ValueError) as error:
            raise ToolError(f"The command could not be started: {error}") from error
        output = context.written(max_output_tokens and max_output_tokens * CHARS_PER_TOKEN)
        if ending is None:
            return ToolResult(interrupted_output(output), "interrupted")
        wall_time = trio.current_time() - started
        text = f"Wall time: {wall_time:.4f} seconds\n{ending.text}\nOutput:\n{output}"
        return ToolResult(text, ending.status, ending.exit_code)

    return exec_command


async def _run(
    spawner: Spawner, workspace: Workspace, argv: list[str], workdir: str, context: ToolContext
) -> ToolResult | None:
    """Write the command's output to `context`. Return how it ended, or None if interrupted."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    tree = None

    async def copy_output(tree: ProcessTree) -> None:
        while chunk := await tree.receive_output():
            context.write(decoder.decode(chunk))

    try:
        async with AsyncExitStack() as stack:
            with context.token.move_on_at_stop():
                folder, environment = workspace.path / workdir, workspace.environment()
                spawning = spawner.spawn(argv, cwd=folder, env=environment)
                tree = await stack.enter_async_context(spawning)
            if tree is None:
                return None
            async with open_lone_nursery() as nursery:
                nursery.start_soon(copy_output, tree, name="tool exec_command")
                ending = await _see_out(tree, workspace.command_timeout, context.token)
                nursery.cancel_scope.cancel()
            return ending
    finally:
        if tree is not None:
            context.write(decoder.decode(tree.drain_output(), final=True))


async def _see_out(tree: ProcessTree, time_limit: float, token: StopToken) -> ToolResult | None:
    """Wait for the command, then ask whatever is left of its tree to end."""
    code = None
    with token.move_on_at_stop(), trio.move_on_after(time_limit):
        code = await tree.wait()
        with trio.move_on_after(LINGER_SECONDS):
            await tree.wait_empty()
            return _exited(code)
    tree.terminate()
    if code is None and token.requested:
        await tree.wait_empty()  # until the grace period's end, which brings SIGKILL
        return None
    # Never past the grace period, whose end would cost the exit code.
    with token.move_on_at_stop(), trio.move_on_after(TERM_SECONDS):
        await tree.wait_empty()
    if code is None:
        return ToolResult(f"Process was stopped at its limit of {time_limit:g} seconds", "failed")
    return _exited(code, "\nIts background processes were stopped")


def _exited(code: int, note: str = "") -> ToolResult:
    shown = code if code >= 0 else 128 - code  # a signal, as shells report it
    text = f"Process exited with code {shown}{note}"
    return ToolResult(text, "failed" if code else "completed", shown)
