"""How hooks and their files fail."""

from ..protocol.errors import AgentError


class HooksError(AgentError):
    """A file or a table of hooks cannot be read, or is malformed."""

    code = "hooks_error"


class HookFailed(AgentError):
    """One run of a hook gave no usable answer."""

    code = "hook_failed"
