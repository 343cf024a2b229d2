"""Split a script into all that it would run, through wrappers and nested scripts."""

import time
from collections.abc import Callable, Iterable, Iterator

import attrs

from .syntax import parse
from .words import HOLE, Argv, is_literal, is_system_program
from .wrappers import unwrap

MAX_CHARACTERS = 64 * 1024  # these count nested scripts too
MAX_NODES = 4000
MAX_DEPTH = 16
PARSE_LIMIT = 0.1  # seconds of CPU time


@attrs.frozen
class Command:
    argv: Argv
    inner: tuple[Command, ...] = ()  # what it runs in its turn
    transparent: bool = False  # it is as harmless as those are

    def passes(self, test: Callable[[Argv], object]) -> bool:
        if test(self.argv):
            return True
        return self.transparent and all(command.passes(test) for command in self.inner)


@attrs.frozen
class Script:
    commands: tuple[Command, ...]
    doubt: str | None  # why it may run more than `commands`
    plain: bool  # sets no variable, defines no function, redirects to no file

    def passes(self, test: Callable[[Argv], object]) -> bool:
        """Whether it does nothing but run commands that pass the test."""
        understood = self.plain and not self.doubt and bool(self.commands)
        return understood and all(command.passes(test) for command in self.commands)


def split(text: str) -> Script:
    splitter = _Splitter()
    commands = splitter.script(text, depth=0)
    return Script(commands, splitter.doubt, splitter.plain)


def every_argv(
    commands: Iterable[Command], skip: Callable[[Argv], object] = lambda _: False
) -> Iterator[Argv]:
    """Wrappers and what they wrap. A skipped command takes what it wraps with it."""
    for command in commands:
        if not skip(command.argv):
            yield command.argv
            yield from every_argv(command.inner, skip)


@attrs.define
class _Splitter:
    doubt: str | None = None
    plain: bool = True
    characters_left: int = MAX_CHARACTERS
    nodes_left: int = MAX_NODES
    deadline: float = attrs.Factory(lambda: time.thread_time() + PARSE_LIMIT)

    def script(self, text: str, depth: int) -> tuple[Command, ...]:
        self.characters_left -= len(text)
        if self.characters_left < 0 or depth > MAX_DEPTH:
            self.doubt = "it is too long or too deeply nested"
            return ()
        if not is_literal(text):
            self.doubt = "it runs a computed script"
            text = HOLE.sub("${_}", text)
        syntax = parse(text, max_nodes=self.nodes_left, deadline=self.deadline)
        self.nodes_left -= syntax.nodes
        self.doubt = self.doubt or syntax.doubt
        self.plain &= syntax.plain
        commands = [self._command(argv, syntax.inputs, depth) for argv in syntax.commands]
        return (*commands, *self._scripts(syntax.scripts, depth))

    def _scripts(self, texts: Iterable[str], depth: int) -> list[Command]:
        return [command for text in texts for command in self.script(text, depth + 1)]

    def _command(self, argv: Argv, inputs: list[str], depth: int) -> Command:
        wrapped = unwrap(argv)
        if wrapped is None:
            return Command(argv)
        if wrapped.unclear or depth > MAX_DEPTH:
            self.doubt = f"what {argv[0]} would run cannot be told"
        if depth > MAX_DEPTH:
            return Command(argv)
        inner = [self._command(command, inputs, depth + 1) for command in wrapped.commands]
        inner += self._scripts(wrapped.scripts, depth)
        if wrapped.runs_input:
            inner += self._scripts(inputs, depth)
            inputs.clear()  # once is enough, however many shells there are
        return Command(argv, tuple(inner), wrapped.transparent and is_system_program(argv[0]))
