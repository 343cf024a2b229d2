"""The functions that a rules file calls. Each checks its arguments, which can be anything."""

import re
import shlex
from contextlib import suppress
from ipaddress import ip_address
from pathlib import PurePosixPath

import attrs

from .patterns import Decision, PrefixRule
from .rules import Rules
from .words import Argv

MAX_RULES = 10_000
_DECISIONS: tuple[Decision, ...] = ("allow", "prompt", "forbidden")
_PROTOCOLS = ("http", "https", "socks5_tcp", "socks5_udp")


@attrs.define
class Declarations:
    prefixes: list[PrefixRule] = attrs.Factory(list)
    executables: dict[str, tuple[str, ...]] = attrs.Factory(dict)
    hosts: dict[str, set[str]] = attrs.Factory(dict)  # the decisions on each

    def prefix_rule(
        self,
        pattern: object,
        decision: object = "allow",
        match: object = None,
        not_match: object = None,
        justification: object = None,
    ) -> None:
        if not isinstance(pattern, list) or not pattern:
            raise ValueError(f'pattern must be a list such as ["git", "push"], not {pattern!r}.')
        if len(self.prefixes) >= MAX_RULES:
            raise ValueError(f"There are more than {MAX_RULES:,} rules.")
        words = [[word] if isinstance(word, str) else word for word in pattern]
        rule = PrefixRule(
            tuple(_words(alternatives, "A pattern's alternatives") for alternatives in words),
            _choice(decision, "decision", _DECISIONS),
            _justification(justification),
        )
        for examples, expected in ((match, True), (not_match, False)):
            for argv in _examples(examples):
                if rule.covers(argv, self.executables) != expected:
                    outcome = "does not match" if expected else "matches"
                    raise ValueError(f"The rule {outcome} its example `{shlex.join(argv)}`.")
        self.prefixes.append(rule)

    def host_executable(self, name: object, paths: object) -> None:
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"name must be a program's name with no folder, not {name!r}.")
        listed = () if paths == [] else _words(paths, "paths")
        for path in map(PurePosixPath, listed):
            if not path.is_absolute() or path.name != name:
                raise ValueError(f"{path} must be an absolute path that ends in /{name}.")
        self.executables[name] = listed

    def network_rule(
        self, host: object, protocol: object, decision: object, justification: object = None
    ) -> None:
        _choice(protocol, "protocol", _PROTOCOLS)
        _justification(justification)
        chosen = _choice(decision, "decision", (*_DECISIONS, "deny"))
        self.hosts.setdefault(_host(host), set()).add(chosen)

    def rules(self) -> Rules:
        hosts = self.hosts.items()
        return Rules(
            prefixes=tuple(self.prefixes),
            executables=dict(self.executables),
            allowed_hosts=tuple(host for host, said in hosts if said == {"allow"}),
            denied_hosts=tuple(host for host, said in hosts if said & {"forbidden", "deny"}),
        )


def _words(value: object, what: str) -> Argv:
    if isinstance(value, list) and value and all(isinstance(word, str) for word in value):
        return tuple(value)
    raise ValueError(f"{what} must be a list of one or more strings, not {value!r}.")


def _choice[T: str](value: object, what: str, choices: tuple[T, ...]) -> T:
    if value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {value!r}.")
    return choices[choices.index(value)]


def _justification(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value.strip()):
        return value
    raise ValueError(f"justification must be some text, not {value!r}.")


def _examples(value: object) -> list[Argv]:
    if not isinstance(value, list | None):
        raise ValueError(f"match and not_match must be lists of commands, not {value!r}.")
    split = (shlex.split(item) if isinstance(item, str) else item for item in value or [])
    return [_words(argv, "An example") for argv in split]


def _host(value: object) -> str:
    if isinstance(value, str):
        host = value.strip().lower().removesuffix(".")
        if re.fullmatch(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", host):
            return host
        with suppress(ValueError):
            return str(ip_address(host.strip("[]")))
    raise ValueError(f"host must be a name or an address, with no scheme or port, not {value!r}.")
