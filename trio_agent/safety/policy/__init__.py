"""Decide from `.rules` files which commands run, ask or are refused. See docs/rules.md."""

from .errors import RulesError
from .loading import load_rules
from .proposals import propose_rule
from .rules import Rules, Verdict
from .saving import save_rule

__all__ = ["Rules", "RulesError", "Verdict", "load_rules", "propose_rule", "save_rule"]
