"""`exec_command` and `write_stdin`."""

import re
import shlex
from typing import Annotated, Literal

import attrs
import trio

from ...history import interrupted_output
from ...patches import patch_in_command
from ...protocol.errors import explain
from ...protocol.text import CHARS_PER_TOKEN
from ...safety.permissions import real_path
from ...safety.sandbox import SandboxUnavailable, looks_denied
from ..base import CallInterrupted, Tool, ToolContext, ToolError, ToolResult
from ..function import tool
from .background import MAX_TERMINALS
from .clearance import clear_command, clear_input, judge
from .patching import apply_patch
from .terminal import Terminal
from .workbench import FULL_ACCESS, Workbench

MAX_COMMAND_BYTES = 120_000  # Linux refuses an argument of 128 KiB
CTRL_C = "\x03"
OutputTokens = Annotated[int | None, "Cut the middle out of longer output."]


@attrs.frozen
class _Wait:
    """Milliseconds."""

    default: float
    least: float
    most: float

    def seconds(self, asked: float | None) -> float:
        return min(max(self.default if asked is None else asked, self.least), self.most) / 1000


_FOR_A_COMMAND = _Wait(10_000, 250, 30_000)
_AFTER_INPUT = _Wait(250, 250, 30_000)
_FOR_A_POLL = _Wait(5000, 250, 300_000)


def exec_command_tool(bench: Workbench) -> Tool:
    # Later calls expect a patch applied, even one that came as a command.
    @tool(graceful=True, parallel=lambda arguments: not patch_in_command(arguments["cmd"]))
    async def exec_command(
        context: ToolContext,
        cmd: Annotated[str, "The command line."],
        workdir: Annotated[str | None, "The folder to run in. Default: the workspace."] = None,
        shell: Annotated[str | None, "The shell to use. Default: bash."] = None,
        login: Annotated[bool, "Read the user's login profile first."] = False,
        tty: Annotated[bool, "Give it a terminal, so that write_stdin can type."] = False,
        yield_time_ms: Annotated[float | None, "The wait for its end. Default: 10000."] = None,
        max_output_tokens: OutputTokens = None,
        sandbox_permissions: Annotated[
            Literal["use_default", "require_escalated"] | None,
            "require_escalated asks the user to run it outside the sandbox.",
        ] = None,
        justification: Annotated[str | None, "Tells the user why, if they are asked."] = None,
        prefix_rule: Annotated[list[str] | None, "Leading words to allow from now on."] = None,
    ) -> ToolResult:
        """Run a shell command. If it outlasts the wait, you get a session ID for write_stdin.

        Whatever it starts ends with it, so run a server in the foreground.
        """
        cwd = real_path(bench.locate(workdir or "."))  # as the user must see it
        limit = _chars(max_output_tokens)
        argv = [shell or bench.shell, "-lc" if login else "-c", cmd]
        # Any program can be named as the shell, so the rules and the user must see it.
        plain = shell in (None, "", "bash", bench.shell) and not login
        shown = cmd if plain else shlex.join(argv)
        if login:  # the profile may set them again
            argv[2] = f"unset {' '.join(bench.workspace.withheld_names()) or '_'}\n{cmd}"
        sandboxed = context.settings.sandbox_mode != FULL_ACCESS

        async def attempt(*, escalated: bool, why: str) -> ToolResult:
            with context.token.move_on_at_stop():
                await clear_command(
                    bench,
                    context,
                    shown,
                    cwd,
                    escalated=escalated,
                    justification=why,
                    suggested_rule=prefix_rule,
                )
                await bench.changes.before_a_change()
                bench.changes.warn_once_if_git_is_missing(context.warn)
            if context.token.requested:
                raise CallInterrupted
            permissions = bench.permissions(context.settings, context.turn_id)
            if escalated:
                permissions = attrs.evolve(permissions, mode=FULL_ACCESS)
            terminal = Terminal(cmd, cwd, permissions, tty=tty, output_chars=context.output_chars)
            return await _run(
                bench, context, terminal, argv, _FOR_A_COMMAND.seconds(yield_time_ms), limit
            )

        if patch := patch_in_command(cmd):
            await judge(bench, "apply_patch")
            return await apply_patch(bench, context, patch[1], bench.locate(cwd / patch[0]))
        if re.search(r"^[ \t]*apply_patch[ \t]*<<", cmd, re.M):
            raise ToolError("Nothing was run. Send the patch alone, with no other command.")
        if len(cmd.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise ToolError(
                f"The command is over {MAX_COMMAND_BYTES:,} bytes. Write files with apply_patch."
            )
        escalated = sandboxed and sandbox_permissions == "require_escalated"
        result = await attempt(escalated=escalated, why=justification or "")
        if escalated or not sandboxed or not looks_denied(result.exit_code or 0, result.text):
            return result
        note = "The sandbox may have caused this."
        if context.settings.approval_policy == "on-failure":
            try:
                return await attempt(escalated=True, why="It failed in the sandbox.")
            except ToolError as error:
                note = f"It was not run again. {error}"
            except CallInterrupted:
                return result
        return attrs.evolve(result, text=f"{result.text}\n{note}")

    return exec_command


def write_stdin_tool(bench: Workbench) -> Tool:
    @tool(parallel=lambda arguments: not arguments.get("chars"))  # what is typed keeps its order
    async def write_stdin(
        context: ToolContext,
        session_id: int,
        chars: Annotated[str | None, "What to type, with its line end. Empty just reads."] = "",
        yield_time_ms: Annotated[float | None, "The wait for the command's end."] = None,
        max_output_tokens: OutputTokens = None,
    ) -> ToolResult:
        """Type into a running command, and get its new output. "\\u0003" is Ctrl-C."""
        terminal, limit = bench.background.get(session_id), _chars(max_output_tokens)
        if chars == CTRL_C:
            terminal.unsent_line = ""
        elif chars:
            if not terminal.tty:
                raise ToolError("This command takes no input. Run it again with tty=true.")
            await clear_input(bench, context, session_id, terminal, chars)
        await bench.changes.before_a_change()
        seconds = (_AFTER_INPUT if chars else _FOR_A_POLL).seconds(yield_time_ms)
        started, all_typed = trio.current_time(), not chars
        async with terminal.reader:
            with bench.background.read_by(terminal, context), trio.move_on_after(seconds):
                all_typed = await _type_in(terminal, chars or "")
                await terminal.ended.wait()
            if terminal.ended.is_set():
                bench.background.forget(session_id)
            note = "" if all_typed else "\nIt did not take all of the input"
            return _report(terminal, session_id, started, limit, note)

    return write_stdin


async def _type_in(terminal: Terminal, chars: str) -> bool:
    try:
        if chars and terminal.tty:
            await terminal.type_in(chars)
        elif chars:
            terminal.stop()  # Ctrl-C, with no terminal to send it through
    except trio.BrokenResourceError, trio.ClosedResourceError:
        return False
    return True


async def _run(
    bench: Workbench,
    context: ToolContext,
    terminal: Terminal,
    argv: list[str],
    seconds: float,
    limit: int | None,
) -> ToolResult:
    started, terminal.on_output = trio.current_time(), context.write
    bench.start(terminal, argv)
    await terminal.wait_or_stop(context.token, seconds)

    terminal_id, note = None, ""
    if not terminal.ended.is_set() and (terminal_id := bench.background.add(terminal)) is None:
        terminal.stop()
        await terminal.wait_or_stop(context.token, float("inf"))
        note = f"\nThere are {MAX_TERMINALS} background terminals already"
    if context.token.requested and terminal.exit_code is None:
        return ToolResult(interrupted_output(terminal.take_output(limit)), "interrupted")
    if isinstance(terminal.error, SandboxUnavailable):
        context.warn(terminal.error.message)
        raise ToolError(terminal.error.message)
    return _report(terminal, terminal_id, started, limit, note)


def _report(
    terminal: Terminal, terminal_id: int | None, started: float, limit: int | None, note: str
) -> ToolResult:
    if terminal.error is not None:
        raise ToolError(f"The command could not be run. {explain(terminal.error)}")
    running, code = not terminal.ended.is_set(), None
    if running:
        state = f"Process running with session ID {terminal_id}"
    elif (code := terminal.exit_code) is None:
        state = "Process was stopped"
    else:
        state = f"Process exited with code {code}"
        state += "\nIts background processes were stopped" if terminal.left_children else ""
    wall_time = f"Wall time: {trio.current_time() - started:.4f} seconds"
    text = f"{wall_time}\n{state}{note}\nOutput:\n{terminal.take_output(limit)}"
    return ToolResult(text, "completed" if running or code == 0 else "failed", code)


def _chars(tokens: int | None) -> int | None:
    if tokens is not None and tokens < 1:
        raise ToolError("max_output_tokens must be at least 1.")
    return tokens and tokens * CHARS_PER_TOKEN
