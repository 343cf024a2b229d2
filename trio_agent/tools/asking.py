"""Tools whose result comes from the user or the client."""

import attrs

from ..protocol.requests import ClientToolRequest, Question, QuestionsRequest
from ..protocol.tool_spec import ToolSpec
from .base import ToolContext, ToolError, ToolResult
from .function import tool


@tool(parallel=False)
async def request_user_input(context: ToolContext, questions: list[Question]) -> object:
    """Ask the user a few short questions, and wait for the answers."""
    if not questions or len({question.id for question in questions}) < len(questions):
        raise ToolError("Ask at least one question, and give each an id of its own.")
    answers = (await context.ask(QuestionsRequest(tuple(questions)))).by_id
    if not answers:
        raise ToolError("There is no answer. Decide for yourself.")
    return {"answers": {id: {"answers": list(chosen)} for id, chosen in answers.items()}}


@attrs.frozen
class ClientTool:
    """A tool that the client runs. Its calls go to the answerer, with unchecked arguments."""

    spec: ToolSpec
    parallel: bool = attrs.field(default=True, kw_only=True)
    graceful: bool = attrs.field(default=False, init=False)

    async def call(self, arguments: str, context: ToolContext) -> ToolResult:
        result = await context.ask(ClientToolRequest(tool=self.spec.name, arguments=arguments))
        return ToolResult(result.text, "completed" if result.success else "failed")
