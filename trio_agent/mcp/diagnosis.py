"""What a transport learns of why its server failed."""

from . import limits
from .server import McpServer

# More than is shown, so that a secret is still whole when it is taken out.
_KEPT_BYTES = 8 * limits.LOG_CHARS


def oversized() -> str:
    return f"it sent a message of over {limits.MESSAGE_BYTES:,} bytes"


class Diagnosis:
    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._log = b""
        self.cause = ""
        """Why the connection was lost."""
        self.http_error = ""
        """The status of the last reply, if it was an error. The SDK does not pass it on."""

    def log(self, output: bytes) -> None:
        self._log = (self._log + output)[-_KEPT_BYTES:]

    def reset(self) -> None:
        self._log, self.cause = b"", ""

    def sentence(self, predicate: str) -> str:
        text = self._server.redact(predicate).rstrip(".")
        return f"The MCP server {self._server.name} {text}."

    def with_log(self, message: str) -> str:
        """For the user. The model does not get a server's log."""
        log = self._server.redact(self._log.decode(errors="replace")).strip()
        return f"{message} Its last output:\n{log[-limits.LOG_CHARS :]}" if log else message
