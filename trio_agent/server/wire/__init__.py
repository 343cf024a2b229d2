"""Between the library's values and Codex's JSON. Nothing in here does I/O or reads a clock."""
