"""What the model is told about the project. See docs/context.md."""

from .connectors import connector_of, offered
from .errors import PluginError
from .installed import find_plugin
from .instructions import BASE_INSTRUCTIONS
from .mentions import Mentions
from .notices import CONTEXT_KINDS, withdrawn
from .options import ContextOptions
from .plugins import Plugin, load_plugin
from .project import ProjectContext, Snapshot, list_skills

__all__ = [
    "BASE_INSTRUCTIONS",
    "CONTEXT_KINDS",
    "ContextOptions",
    "Mentions",
    "Plugin",
    "PluginError",
    "ProjectContext",
    "Snapshot",
    "connector_of",
    "find_plugin",
    "list_skills",
    "load_plugin",
    "offered",
    "withdrawn",
]
