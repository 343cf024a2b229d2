"""What can be wrong with a file of context."""

from ..protocol.errors import AgentError


class PluginError(AgentError):
    """A plugin is not installed, or one of its files cannot be used."""

    code = "plugin_error"


class UnusableFile(Exception):
    """Says why a file is left out. Whoever catches it adds the file's name."""
