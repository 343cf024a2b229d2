"""The refusal to run a command without its sandbox."""

from ...protocol.errors import AgentError


class SandboxUnavailable(AgentError):
    """The sandbox could not start, so the command was not run."""

    code = "sandbox_unavailable"


def unavailable(reason: str, remedy: str) -> SandboxUnavailable:
    return SandboxUnavailable(
        f"The command was not run, because the sandbox cannot start: {reason.rstrip('.')}. "
        f'{remedy}, or choose the mode "danger-full-access" to do without a sandbox.'
    )
