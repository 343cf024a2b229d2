"""The rule to offer with "approve, and don't ask again"."""

import re
from collections.abc import Sequence

from .dangers import danger_of
from .script import Command, split
from .words import Argv, is_literal, program_name
from .wrappers import WRAPPERS

# With no operand after them, these stand for any code or any file.
_OPEN_ENDED = re.compile(
    r"(python|pypy|perl|ruby|php|lua|node)[\d.]*|nodejs|deno|bun|Rscript|osascript|pwsh|java|g?awk"
    r"|sed|npm|npx|pnpm|yarn|uvx?|pipx?|pip3|poetry|cargo|go|docker|podman|kubectl|ssh|curl|wget"
    r"|rm|mv|cp|dd|tee|chmod|chown|kill|pkill"
)
_LAUNCHING = {"run", "exec", "eval", "dlx", "tool", "x"}


def propose_rule(cmd: str, suggested: Sequence[str] | None) -> tuple[str, ...] | None:
    """The suggested prefix if it is true and narrow, or else the whole command, or None."""
    script = split(cmd)
    if script.doubt or not script.plain or len(script.commands) != 1:
        return None
    command = script.commands[0]
    for prefix in (tuple(suggested or ()), command.argv):
        is_prefix = prefix and prefix == command.argv[: len(prefix)]
        if is_prefix and all(map(is_literal, prefix)) and _is_narrow(prefix, command):
            return prefix
    return None


def _is_narrow(prefix: Argv, command: Command) -> bool:
    name = program_name(prefix[0])
    if name == "find":  # -exec or -delete can follow any prefix
        return False
    if command.inner:
        # It must reach far enough into the one wrapped command to be narrow for that too.
        inner, left_out = command.inner[0], len(command.argv) - len(prefix)
        inner_prefix = inner.argv[: max(0, len(inner.argv) - left_out)]
        ends_alike = command.argv[-1] == inner.argv[-1] or not left_out
        single = len(command.inner) == 1 and ends_alike
        return single and bool(inner_prefix) and _is_narrow(inner_prefix, inner)
    if danger_of(command.argv):  # more words would be more to destroy
        return False
    if name not in WRAPPERS and not _OPEN_ENDED.fullmatch(name):
        return True
    operands = [word for word in prefix[1:] if not word.startswith("-") and word not in _LAUNCHING]
    return bool(operands) and not _OPEN_ENDED.fullmatch(operands[-1])
