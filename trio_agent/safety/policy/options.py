"""Look for an option among a command's arguments, without knowing the program's grammar."""

from .words import Argv


def has_option(args: Argv, options: str) -> bool:
    """`options` is like "-f --force". A letter is found in a group, and a name cut short."""
    return any(_spells(arg, option) for arg in args for option in options.split())


def _spells(arg: str, option: str) -> bool:
    if arg.startswith("--"):
        return len(arg) > 2 and option.startswith(arg.partition("=")[0])
    return arg.startswith("-") and len(option) == 2 and option[1] in arg[1:]
