"""`update_plan`."""

from ..protocol.events import PlanStep, PlanUpdated
from .base import ToolContext
from .function import tool


@tool
async def update_plan(  # noqa: ASYNC124 - a sync tool would cost a thread
    context: ToolContext, plan: list[PlanStep], explanation: str | None = None
) -> str:
    """Show the user your plan for a longer task. Send the whole of it again as it changes."""
    context.emit(PlanUpdated(turn_id=context.turn_id, plan=tuple(plan), explanation=explanation))
    return "The plan is updated."
