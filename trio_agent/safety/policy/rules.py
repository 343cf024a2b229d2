"""A set of rules, and its verdict on a command."""

from collections.abc import Sequence
from typing import Self

import attrs

from .dangers import danger_of
from .patterns import Decision, Executables, PrefixRule
from .reads import is_plain_read
from .script import Script, every_argv, split
from .words import Argv, is_literal


@attrs.frozen(kw_only=True)
class Verdict:
    decision: Decision | None  # None if no rule decides
    reason: str
    known_safe: bool = False  # every part only reads
    dangerous: bool = False  # a part that no rule allows is plainly destructive


@attrs.frozen(kw_only=True)
class Rules:
    prefixes: tuple[PrefixRule, ...] = ()
    executables: Executables = attrs.field(factory=dict, hash=False)
    allowed_hosts: tuple[str, ...] = ()
    denied_hosts: tuple[str, ...] = ()

    def allowing(self, prefix: Sequence[str]) -> Self:
        """These rules and one more. A stricter rule still wins over it."""
        rule = PrefixRule(tuple((word,) for word in checked_prefix(prefix)))
        return attrs.evolve(self, prefixes=(*self.prefixes, rule))

    def judge(self, cmd: str) -> Verdict:
        """Judge each part of a shell script. The strictest decision wins."""
        script = split(cmd)
        decision, reason = self._restriction(script) or self._permission(script)
        dangers = map(danger_of, every_argv(script.commands, skip=self._allowing_rule))
        danger = next(filter(None, dangers), None)
        if danger:
            reason = f"{reason} {danger}" if decision else danger
        known_safe = script.passes(is_plain_read)
        return Verdict(
            decision=decision, reason=reason, known_safe=known_safe, dangerous=bool(danger)
        )

    def _restriction(self, script: Script) -> tuple[Decision, str] | None:
        strict = [rule for rule in self.prefixes if rule.decision != "allow"]
        strict.sort(key=lambda rule: rule.decision != "forbidden")
        parts = dict.fromkeys(every_argv(script.commands))
        for rule in strict:
            if any(map(rule.catches, parts)):
                verb = "forbids" if rule.decision == "forbidden" else "asks for approval of"
                return rule.decision, rule.justification or f"A rule {verb} `{rule}`."
        computed = [argv for argv in parts if not all(map(is_literal, argv))]
        for rule in strict:
            if script.doubt or any(map(rule.might_catch, computed)):
                doubt = script.doubt or "it has a computed word"
                reason = f"The command may come under the rule for `{rule}`: {doubt}."
                return "prompt", f"{reason} {rule.justification or ''}".rstrip()
        return None

    def _permission(self, script: Script) -> tuple[Decision | None, str]:
        if not script.passes(self._allowing_rule):
            return None, "No rule decides on this command."
        rules = filter(None, map(self._allowing_rule, every_argv(script.commands)))
        reasons = (rule.justification or f"A rule allows `{rule}`." for rule in rules)
        return "allow", " ".join(dict.fromkeys(reasons)) or "The command runs no program."

    def _allowing_rule(self, argv: Argv) -> PrefixRule | None:
        for rule in self.prefixes:
            if rule.decision == "allow" and rule.covers(argv, self.executables):
                return rule
        return None


def checked_prefix(prefix: Sequence[str]) -> Argv:
    if isinstance(prefix, str) or not prefix:
        raise ValueError(f"A prefix is a list of one or more words, not {prefix!r}.")
    return tuple(prefix)
