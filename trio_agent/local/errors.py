class LocalModelError(Exception):
    """A local model could not be set up or started. The message names the cause."""
