"""The task that runs the user's own command."""

from ..protocol.errors import InvalidInput, explain
from ..protocol.events import ToolOutputDelta
from ..protocol.items import ShellCommand, new_id
from ..safety.permissions import Permissions
from ..tools.base import STREAMED_OUTPUT_CHARS
from ..tools.coding import Workbench
from ..tools.coding.terminal import Terminal
from ..turn import Transcript
from .base import TaskContext

TIME_LIMIT = 3600


class UserShellCommandTask:
    """It has no sandbox and needs no approval. The model is told of it in the next turn."""

    kind = "user_shell"
    span_name = "session_task.user_shell"

    def __init__(self, command: str, bench: Workbench) -> None:
        self._item = ShellCommand(id=new_id("sh"), command=command)
        self._bench = bench
        self._begun = False

    async def run(self, context: TaskContext) -> None:
        transcript, bench, item = context.transcript, self._bench, self._item
        output_chars = context.turn.limits.tool_output_chars
        root = bench.workspace.path
        terminal = Terminal(
            item.command,
            root,
            Permissions("danger-full-access", root),
            tty=False,
            output_chars=output_chars,
        )

        def stream(text: str) -> None:
            if terminal.unread.size <= STREAMED_OUTPUT_CHARS:
                turn_id = transcript.turn_id
                transcript.emit(ToolOutputDelta(turn_id=turn_id, item_id=item.id, text=text))

        terminal.on_output, self._begun = stream, True
        transcript.begin_command(item, terminal.unread.text)
        bench.start(terminal, [bench.shell, "-c", item.command])
        await terminal.wait_or_stop(context.token, TIME_LIMIT)
        if not terminal.ended.is_set():
            transcript.warn(f"The command is stopped at its limit of {TIME_LIMIT} s.")
            terminal.stop()
            await terminal.wait_or_stop(context.token, TIME_LIMIT)
        transcript.finish_command(terminal.exit_code)
        if terminal.error is not None:
            raise InvalidInput(f"The command could not be run. {explain(terminal.error)}")

    def abort(self, transcript: Transcript) -> None:
        if not self._begun:
            transcript.begin_command(self._item, lambda: "")
