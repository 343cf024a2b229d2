"""The address of a model that talks."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from ..protocol.text import without_secrets
from .served import ServedModel

if TYPE_CHECKING:
    from .socket import Socket


class Realtime(ServedModel):
    """A model behind the WebSocket `<base_url>/realtime`, for `open_session(realtime=)`.

    `transcription` is the model that writes down what the user says. The other options are those
    of `Responses`.
    """

    def __init__(
        self,
        name: str = "gpt-realtime",
        *,
        transcription: str = "gpt-4o-mini-transcribe",
        query: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, "/realtime", query={"model": name, **(query or {})}, **options)
        self._endpoint.secrets.remove(self._endpoint.url.params["model"])
        self.transcription = transcription
        self.start_timeout = self._endpoint.connect_timeout
        from .socket import open_socket  # here, so that no running turn waits for the import

        self._open_socket = open_socket

    def connect(self) -> AbstractAsyncContextManager[Socket]:
        self._check_for_a_key()
        return self._open_socket(self._endpoint)

    def redacted(self, message: str) -> str:
        return without_secrets(message, self._endpoint.secrets)
