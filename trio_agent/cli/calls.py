"""What a tool call's output says, for any of the views."""

import re

from .. import ToolOutput


def printed(output: ToolOutput) -> str:
    """What a command printed, without the report around it that the model gets."""
    return re.split(r"Output(?: so far)?:\n", output.text, maxsplit=1)[-1]
