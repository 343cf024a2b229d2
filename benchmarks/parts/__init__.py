"""Everything that can be measured, with its goals."""

from .codex import CODEX
from .load import LOAD
from .peers import PEERS
from .width import WIDTH

PARTS = (PEERS, CODEX, LOAD, WIDTH)
