"""The tools with which a model minds its own context window."""

from typing import Annotated

from ..tools import ToolContext, tool
from .compaction import NEW_CONTEXT, TOKENS_LEFT


@tool
def get_context_remaining(context: ToolContext) -> str:
    """See how many tokens are left before your context is emptied."""
    return str(context.turn_data.get(TOKENS_LEFT, "unknown"))


@tool
def new_context(
    context: ToolContext, notes: Annotated[str, "All that you will need in order to go on."] = ""
) -> str:
    """Empty your context after this step. Only the user's request and these notes stay."""
    context.turn_data[NEW_CONTEXT] = notes
    return "A new context starts now."
