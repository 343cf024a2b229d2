"""Decide which fault fires at which step."""

import random
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol, Self
from urllib.parse import quote, unquote

import attrs

CANCEL_ALL = "cancel-all"
"""The fault of a scenario that names none."""


class Injection(NamedTuple):
    fault: str
    step: int
    """How many steps the fault had been on offer for."""


class Trigger(Protocol):
    def due(self, offered: Collection[str], steps: Mapping[str, int], fired: int) -> str | None:
        """The fault to fire now. Asked at each step with a fault on offer, until it says None."""


@attrs.frozen
class Plan:
    """All that sets one run apart. As a string, it is the replay token."""

    seed: int
    injections: tuple[Injection, ...] = ()

    @classmethod
    def parse(cls, token: str) -> Self:
        match = re.fullmatch(r"(-?\d+)((?::[^:@]*@\d+)*)", token)
        if not match:
            raise ValueError(f"{token!r} is not a replay token, which looks like '0:interrupt@12'")
        pairs = re.findall(r":([^@]*)@(\d+)", match[2])
        return cls(int(match[1]), tuple(Injection(unquote(name), int(n)) for name, n in pairs))

    def __str__(self) -> str:
        parts = (f":{quote(fault, safe=' ')}@{step}" for fault, step in self.injections)
        return f"{self.seed}{''.join(parts)}"

    def then(self, fault: str, step: int) -> Plan:
        return Plan(self.seed, (*self.injections, Injection(fault, step)))

    def due(self, offered: Collection[str], steps: Mapping[str, int], fired: int) -> str | None:
        if fired < len(self.injections):
            fault, step = self.injections[fired]
            if fault in offered and steps[fault] == step:
                return fault
        return None


class RandomTrigger:
    """Fires up to `most` faults: the first at any of `span` steps, the others mostly soon after."""

    def __init__(self, chance: random.Random, *, most: int, span: int, cancel_all: bool) -> None:
        self._chance = chance
        self._most = most
        self._span = span
        self._cancel_all = cancel_all
        self._countdown = chance.randrange(span)

    def due(self, offered: Collection[str], steps: Mapping[str, int], fired: int) -> str | None:
        if fired == self._most or (CANCEL_ALL in offered and not self._cancel_all):
            return None
        if self._countdown:
            self._countdown -= 1
            return None
        # Log-uniform: a fault tends to end the scenario, so most long gaps would overshoot.
        self._countdown = int((self._span + 1) ** self._chance.random()) - 1
        return self._chance.choice(list(offered))
