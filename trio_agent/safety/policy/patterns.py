"""One `prefix_rule`, and the commands that it matches."""

from collections.abc import Mapping
from typing import Literal

import attrs

from .words import NAMES, TEXT, Argv, could_be, is_literal, is_one_word, program_name

Decision = Literal["allow", "prompt", "forbidden"]
Executables = Mapping[str, tuple[str, ...]]


@attrs.frozen
class PrefixRule:
    pattern: tuple[tuple[str, ...], ...]  # for each leading word, its alternatives
    decision: Decision = "allow"
    justification: str | None = None

    def __str__(self) -> str:
        return " ".join("|".join(alternatives) for alternatives in self.pattern)

    def covers(self, argv: Argv, executables: Executables) -> bool:
        """The narrow match, for allowing: `./git` is not `git`."""
        path, name = argv[0], program_name(argv[0])
        stands_for_name = path.startswith("/") and path in executables.get(name, (path,))
        named = path in self.pattern[0] or (stands_for_name and name in self.pattern[0])
        return named and is_literal(path) and self._has_arguments(argv)

    def catches(self, argv: Argv) -> bool:
        """The wide match, for restricting: a program has its name in any folder."""
        named = argv[0] in self.pattern[0] or program_name(argv[0]) in self.pattern[0]
        return named and self._has_arguments(argv)

    def might_catch(self, argv: Argv) -> bool:
        """Whether some way to fill the holes in `argv` would match."""
        matched = 0
        for word in argv:
            options = self.pattern[matched]
            forms = (word,) if matched else (word, program_name(word), _after_last_hole(word))
            if any(could_be(form, option) for form in forms for option in options):
                matched += 1
                if matched == len(self.pattern) or not is_one_word(word):
                    return True
            elif NAMES not in word:  # a glob may come to nothing
                return False
        return False

    def _has_arguments(self, argv: Argv) -> bool:
        pairs = zip(argv[1:], self.pattern[1:], strict=False)
        return len(argv) >= len(self.pattern) and all(word in options for word, options in pairs)


def _after_last_hole(path: str) -> str:
    """A hole in a program's name may hold a slash, so that what precedes it is a folder."""
    name = program_name(path)
    return name[max(0, name.rfind(TEXT), name.rfind(NAMES)) :]
