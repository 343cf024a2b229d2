"""The commands that are known only to read."""

import re

from .options import has_option
from .words import Argv, could_be_option, is_literal, is_system_program, program_name

_ALWAYS = frozenset(
    """: basename cat cd cmp comm cut df diff dirname du echo egrep expr false fgrep grep head id
    jq ls md5sum nl od paste pwd readlink realpath rev seq sha1sum sha256sum stat tac tail tr true
    uname wc which whoami""".split()  # noqa: SIM905
)
# The options with which a program writes, or runs another.
_UNLESS = {
    "base64": "-o --output",
    "file": "-C -z -Z --compile --uncompress --uncompress-noreport",
    "printf": "-v",
    "rg": "-z --pre --hostname-bin --search-zip",
    "sort": "-o -T --output --compress-program --temporary-directory",
    "test": "-v -R",
    "tree": "-o -R",
}
_FIND_EFFECTS = re.compile(r"-(exec(dir)?|ok(dir)?|delete|fls|fprint[0f]?)")
_GIT_READS = {"blame", "diff", "grep", "log", "ls-files", "ls-tree", "rev-parse", "show", "status"}
_GIT_EFFECTS = "-O --output --ext-diff --textconv --open-files-in-pager --help"
_GIT_LISTINGS = {"-a", "-r", "-v", "-vv", "--all", "--list", "--remotes", "--show-current"}
_SED_PRINT = re.compile(r"(\d+|\$)(,(\d+|\$))?p")


def is_plain_read(argv: Argv) -> bool:
    name, args = program_name(argv[0]), argv[1:]
    if not is_system_program(argv[0]):
        return False
    if name in _ALWAYS:
        return True
    if any(could_be_option(arg) and not is_literal(arg) for arg in args):
        return False
    match name, *args:
        case "find", *_:
            return not any(map(_FIND_EFFECTS.fullmatch, args))
        case "git", "branch" | "tag" | "remote", *options:
            return _GIT_LISTINGS.issuperset(options)
        case "git", action, *_:
            return action in _GIT_READS and not has_option(args, _GIT_EFFECTS)
        case "sed", "-n", script, *files:
            return bool(_SED_PRINT.fullmatch(script)) and not any(map(could_be_option, files))
        case "uniq", *_:  # a second operand is the file to write
            return all(re.fullmatch("-[cdiu]+", arg) for arg in args[:-1]) and is_literal(
                "".join(args)
            )
        case "command", "-v" | "-V", *_:
            return True
    return name in _UNLESS and not has_option(args, _UNLESS[name])
