"""How tool calls, their output and changes to files look."""

import os
from collections.abc import Iterable, Iterator

import attrs

from ... import FileChange, PlanStep, ShellCommand, ToolCall, ToolOutput
from ...protocol.text import HeadAndTail, shorten
from ...tools.arguments import command_line, fields_of, mcp_names, patch_in
from ...tools.base import STREAMED_OUTPUT_CHARS
from ..calls import printed
from .blocks import UNDER, Block, Diff, Span, counted, exact, heading, line

KEPT_CHARS = 40_000
"""Of a call's output: its head and its tail."""
LINE_CHARS = 300
HEADING_CHARS = 1000
OUTPUT_LINES = 6
SHELL_OUTPUT_LINES = 200
DIFF_LINES = 200

_STEP_LOOKS = {
    "completed": ("✔ ", "dim"),
    "in_progress": ("▸ ", "bold cyan"),
    "pending": ("□ ", ""),
}


class Printed:
    """Output as it comes. A flood costs no more memory, and no more to show, than a page."""

    def __init__(self, text: str = "") -> None:
        self._kept = HeadAndTail(KEPT_CHARS)
        self._tail = ""
        self._breaks = 0
        self._is_whole = "characters left out" not in text
        self.add(text)

    def __bool__(self) -> bool:
        return bool(self._tail)

    @property
    def size(self) -> int:
        return self._kept.size

    def add(self, text: str) -> None:
        self._kept.add(text)
        self._tail = (self._tail + text)[-OUTPUT_LINES * LINE_CHARS :]
        self._breaks += text.count("\n")

    def latest(self) -> list[Block]:
        return _under(_lines(self._tail)[-OUTPUT_LINES:], wrap=False)

    def excerpt(self, most: int = OUTPUT_LINES) -> list[Block]:
        lines = _lines(self._kept.text())
        if len(lines) > most:
            head, tail = most // 3, most - most // 3 - 1
            left_out = self._breaks + (not self._tail.endswith("\n")) - head - tail
            note = counted(left_out, "more line") if self._is_whole else "many more lines"
            lines = [*lines[:head], f"… {note}", *lines[-tail:]]
        return _under(lines, wrap=True)


def _lines(text: str) -> list[str]:
    """Of a line that a progress bar rewrote, the last state."""
    lines = text.removesuffix("\n").split("\n") if text.strip() else []
    return [each.rstrip("\r").rpartition("\r")[2] for each in lines]


def _under(lines: list[str], *, wrap: bool) -> list[Block]:
    text = "\n".join(_clipped(each, LINE_CHARS) for each in lines)
    return [line((text, "dim"), mark=UNDER, wrap=wrap)] if lines else []


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


@attrs.define
class Call:
    """A call of the model's, or a command of the user's."""

    item: ToolCall | ShellCommand
    output: Printed = attrs.Factory(Printed)
    progress: str = ""
    shown: bool = attrs.field(init=False)
    """If it works, an event of its own tells what it did."""
    doing: str = attrs.field(init=False)
    done: str = attrs.field(init=False)
    subject: str = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.shown = isinstance(self.item, ToolCall) and self.item.name == "update_plan"
        self.doing, self.done, subject = _described(self.item)
        self.subject = exact(shorten(subject, HEADING_CHARS), lines=True)

    @property
    def summary(self) -> str:
        first, more, _ = self.subject.partition("\n")
        return f"{first} …" if more else first

    def running(self) -> list[Block]:
        title = heading((self.doing, "bold"), f" {self.summary}", wrap=False)
        return [title, *(self.output or Printed(self.progress)).latest()]

    def finished(self, output: ToolOutput) -> list[Block]:
        worked = output.status == "completed"
        if self.shown and worked:
            return []
        ran = worked or output.exit_code is not None or bool(self.output)
        note: Span = ("", "")
        if output.status in ("interrupted", "unknown"):
            verb = "Stopped"
        elif output.exit_code:
            verb, note = self.done, (f"  exit {output.exit_code}", "red")
        else:
            verb = self.done if ran else "Failed"
            if worked and "\nProcess running with session ID" in output.text[:100]:
                note = ("  goes on in the background", "dim")
        title = heading(
            (verb, "bold"), f" {self.subject}", note, style="green" if worked else "red"
        )
        text = printed(output) if verb != "Stopped" or printed(output) != output.text else ""
        most = SHELL_OUTPUT_LINES if isinstance(self.item, ShellCommand) else OUTPUT_LINES
        all_streamed = 0 < self.output.size < STREAMED_OUTPUT_CHARS * 0.9  # or it was cut off
        return [title, *(self.output if all_streamed else Printed(text)).excerpt(most)]


def outcome_of(command: ShellCommand) -> ToolOutput:
    code = command.exit_code
    output = ToolOutput(call_id=command.id, text=f"Output:\n{command.output}", exit_code=code)
    if code == 0:
        return output
    return attrs.evolve(output, status="interrupted" if code is None else "failed")


def _described(item: ToolCall | ShellCommand) -> tuple[str, str, str]:
    """The verb while it runs, the verb afterwards, and their object."""
    if isinstance(item, ShellCommand):
        return "Running", "You ran", item.command
    if patch_in(item):
        return "Applying", "Applied", "a patch"
    if command := command_line(item):
        return "Running", "Ran", command
    fields = fields_of(item.arguments)
    match item.name:
        case "write_stdin" if chars := fields.get("chars"):
            return "Typing", "Typed", f"{chars!r} into terminal {fields.get('session_id')}"
        case "write_stdin":
            return "Waiting", "Waited", f"for terminal {fields.get('session_id')}"
        case "view_image":
            return "Viewing", "Viewed", str(fields.get("path"))
        case "update_plan":
            return "Updating", "Updated", "the plan"
        case "request_user_input":
            return "Asking", "Asked", "you"
        case "wait_agent":
            return "Waiting", "Waited", "for the other agents"
        case "spawn_agent":
            return (
                "Starting",
                "Started",
                f"agent {fields.get('task_name')}: {fields.get('message')}",
            )
    return "Calling", "Called", f"{'.'.join(mcp_names(item.name) or [item.name])} {item.arguments}"


def short_path(path: str, folder: str) -> str:
    return exact(path.removeprefix(os.path.join(folder, "")))  # noqa: PTH118


def changed_files(
    changes: Iterable[FileChange], folder: str, *, proposed: bool = False, by: str = ""
) -> Iterator[Block]:
    """A change that is only proposed is never cut short."""
    verbs = ("Add", "Edit", "Delete") if proposed else ("Added", "Edited", "Deleted")
    for change in changes:
        verb = verbs[("add", "update", "delete").index(change.kind)]
        paths = (short_path(path, folder) for path in (change.path, change.move_to) if path)
        added, removed = (change.diff.count(f"\n{sign}") for sign in "+-")
        yield heading(
            (verb, "bold"),
            f" {' → '.join(paths)} ",
            (f"+{added}", "green"),
            (f" -{removed}", "red"),
            (by and f"  by {by}", "dim"),
            mark="  " if proposed else "• ",
            style="green",
        )
        yield Block(Diff(change.diff, None if proposed else DIFF_LINES))


def plan_of(steps: Iterable[PlanStep], explanation: str | None) -> Iterator[Block]:
    yield heading(("Plan", "bold"), (f"  {explanation}" if explanation else "", "dim"))
    for step in steps:
        mark, style = _STEP_LOOKS[step.status]
        yield line((step.step, style), mark=f"  {mark}", style=style)
