"""Run a command so that it can do only what its `Permissions` allow. See docs/sandbox.md."""

from .denial import looks_denied
from .errors import SandboxUnavailable
from .opening import Sandbox, open_sandbox

__all__ = ["Sandbox", "SandboxUnavailable", "looks_denied", "open_sandbox"]
