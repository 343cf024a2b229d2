"""The interactive terminal. It needs the `terminal` extra.

No asyncio loop runs: of prompt_toolkit it takes the key parser, the text model and the raw mode,
and drives them from trio. Keys go `keys` → `ui` → `chat` → the session. Events go `view` →
blocks → `screen`, whose thread draws them with rich.
"""

from .launch import Launch, interact

__all__ = ["Launch", "interact"]
