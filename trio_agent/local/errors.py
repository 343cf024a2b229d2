from ..protocol.errors import AgentError


class LocalModelError(AgentError):
    """A local model could not be set up or started. The message names the cause."""

    code = "local_model_error"
