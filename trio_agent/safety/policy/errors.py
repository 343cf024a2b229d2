"""The refusal to go on with only a part of the user's rules."""

from ...protocol.errors import AgentError


class RulesError(AgentError):
    """A rules file cannot be loaded or written."""

    code = "rules_error"
