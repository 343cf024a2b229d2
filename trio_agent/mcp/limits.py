"""The bounds on what a server can cost. docs/limits.md lists them."""

MESSAGE_BYTES = 16 * 2**20
LIST_PAGES = 100
TOOLS_PER_SERVER = 2000
DESCRIPTION_CHARS = 8000
SCHEMA_CHARS = 100_000
SCHEMA_DEPTH = 64
LOG_CHARS = 2000

ADVERTISED_TOOLS = 64
"""With more tools than this, the model finds them by search."""

RESTARTS = 5
RESTART_WINDOW_SECONDS = 60

RELIST_WAIT_SECONDS = 1
"""How long a call that changed the list of tools waits for the new list."""
CLOSE_SECONDS = 0.1
"""How long a server has to end by itself."""
