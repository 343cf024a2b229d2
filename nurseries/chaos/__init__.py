"""Inject a fault at every scheduler step of a trio scenario, and check what is left."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._faults import Chaos, Fault
    from ._leaks import Leak, Leaked, no_leaks
    from ._options import Options
    from ._report import ChaosFailure, Report
    from ._run import Blocked, Hung
    from ._sweeps import fuzz, sweep

__all__ = [
    "Blocked",
    "Chaos",
    "ChaosFailure",
    "Fault",
    "Hung",
    "Leak",
    "Leaked",
    "Options",
    "Report",
    "fuzz",
    "no_leaks",
    "sweep",
]

if not TYPE_CHECKING:
    # Every pytest run imports this package for its plugin, so the rest loads on first use.
    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in ("_faults", "_leaks", "_options", "_report", "_run", "_sweeps"):
                if value := getattr(import_module(f".{home}", __name__), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
