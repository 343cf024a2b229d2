"""How a patch fails."""

from ..protocol.text import well_formed


class PatchError(Exception):
    """A patch was not applied. The message is written for the model."""

    def __init__(self, message: str) -> None:
        super().__init__(well_formed(message))
