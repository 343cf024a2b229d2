"""What the encoders of both wire formats share."""

import re
from typing import Any

import attrs
import orjson

from ..protocol.items import Mail, Notice, ShellCommand, ToolCall, UserMessage
from .base import Prompt

Json = dict[str, Any]

_TAKES_FREEFORM_TOOLS = re.compile(r"gpt-[5-9]")  # other servers refuse them


def takes_freeform_tools(model: str | None) -> bool:
    return bool(_TAKES_FREEFORM_TOOLS.match(model or ""))


def as_function_call(call: ToolCall) -> ToolCall:
    if not call.freeform:
        return call
    arguments = orjson.dumps({"input": call.arguments}).decode()
    return attrs.evolve(call, arguments=arguments, freeform=False)


def user_text(item: UserMessage | Notice | Mail | ShellCommand) -> str:
    """Servers know nothing of these kinds, so each goes as a message of the user's."""
    if isinstance(item, Mail):
        return item.for_the_model
    if not isinstance(item, ShellCommand):
        return item.text
    ending = "Stopped early" if item.exit_code is None else f"Exit code: {item.exit_code}"
    return (
        f"<user_shell_command>\n<command>\n{item.command}\n</command>\n"
        f"<result>\n{ending}\nOutput:\n{item.output}\n</result>\n</user_shell_command>"
    )


def output_format(prompt: Prompt) -> Json:
    return {"name": "output", "strict": prompt.strict_output, "schema": prompt.output_schema}


def given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def is_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def as_object(arguments: str) -> str:
    """Servers that render a chat template parse old arguments, and refuse broken ones for ever."""
    if is_object(arguments):
        return arguments
    return orjson.dumps(given(invalid_arguments=arguments.strip())).decode()
