"""`apply_patch`, as a freeform tool, a function tool and a command."""

from pathlib import Path

from ... import patches
from ...protocol.events import FilesChanged
from ...protocol.exact_json import load_json
from ...protocol.requests import PatchApprovalRequest
from ...protocol.tool_spec import ToolSpec
from ..base import CallInterrupted, ToolContext, ToolError, ToolResult
from .workbench import Workbench


class PatchTool:
    graceful = False
    parallel = False  # a later command expects the patched files
    spec = ToolSpec(
        name="apply_patch",
        description=patches.DESCRIPTION,
        parameters={
            "type": "object",
            "properties": {"input": {"type": "string", "description": "The whole patch."}},
            "required": ["input"],
            "additionalProperties": False,
        },
        grammar=patches.GRAMMAR,
    )

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench

    async def call(self, arguments: str, context: ToolContext) -> ToolResult:
        text = _input_of(arguments) if arguments.lstrip().startswith("{") else arguments
        return await apply_patch(self._bench, context, text, self._bench.workspace.path)


async def apply_patch(bench: Workbench, context: ToolContext, text: str, cwd: Path) -> ToolResult:
    """If this is interrupted, nothing has changed."""
    permissions = bench.permissions(context.settings, context.turn_id)
    with context.token.move_on_at_stop():
        try:
            async with bench.patching:
                plan = await patches.plan_patch(text, cwd, permissions)
                await _clear(bench, context, plan)
                await bench.changes.before_a_change(by_command=False)
                await patches.apply_plan(plan)
        except patches.PatchError as error:
            raise ToolError(str(error)) from error
        bench.changes.note(plan)
        context.emit(
            FilesChanged(turn_id=context.turn_id, item_id=context.call_id, changes=plan.changes)
        )
        return ToolResult(f"Success. These files were changed:\n{plan.summary}")
    raise CallInterrupted


async def _clear(bench: Workbench, context: ToolContext, plan: patches.Plan) -> None:
    if plan.refusals:
        bench.check_the_sandbox_can_be_lifted()
    elif context.settings.approval_policy != "untrusted":
        return
    reason = " ".join(plan.refusals[:10]) or 'The policy "untrusted" asks before each patch.'
    await context.require_approval(
        PatchApprovalRequest(changes=plan.changes, escalated=bool(plan.refusals), reason=reason)
    )


def _input_of(arguments: str) -> str:
    try:
        text = load_json(arguments)["input"]
    except ValueError, KeyError:
        text = None
    if not isinstance(text, str):
        raise ToolError('The arguments of apply_patch must be {"input": "<the patch>"}.')
    return text
