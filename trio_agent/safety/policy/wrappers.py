"""What a command such as `sudo`, `xargs` or `bash -c` runs in its turn."""

import re
from collections.abc import Callable
from getopt import GetoptError, getopt
from itertools import takewhile

import attrs

from .words import TEXT, WORDS, Argv, could_be, is_literal, is_one_word, program_name

SHELLS = frozenset({"sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "mksh", "fish"})


@attrs.frozen(kw_only=True)
class Wrapped:
    commands: tuple[Argv, ...] = ()
    scripts: tuple[str, ...] = ()
    runs_input: bool = False
    unclear: bool = False
    transparent: bool = False  # the wrapper has no effect that needs a rule of its own


@attrs.frozen
class _Usage:
    """Options in the notation of `getopt`, then a number of operands, then the command."""

    short: str = ""
    long: str = ""
    operands: int = 0

    def split(self, args: Argv) -> tuple[dict[str, str], Argv]:
        options, rest = getopt(list(args), self.short, [*self.long.split(), "help", "version"])
        command = tuple(rest[self.operands :])
        if not all(map(is_one_word, args[: len(args) - len(command)])):
            raise GetoptError("a computed word may move the command")
        return dict(options), command


_USAGES = {
    "builtin": _Usage(),
    "busybox": _Usage(),
    "chroot": _Usage("", "userspec= groups= skip-chdir", 1),
    "chrt": _Usage("abdfimoRrv", "batch fifo idle other rr", 1),
    "command": _Usage("pvV"),
    "coproc": _Usage(),
    "doas": _Usage("nsu:C:"),
    "env": _Usage("0iva:u:C:S:", "ignore-environment null unset= chdir= split-string="),
    "exec": _Usage("cla:"),
    "flock": _Usage("enosuxFE:w:", "shared exclusive nonblock close timeout= wait=", 1),
    "git": _Usage("pPC:c:", "no-pager paginate bare no-optional-locks git-dir= work-tree="),
    "ionice": _Usage("tc:n:", "ignore class= classdata="),
    "nice": _Usage("0123456789n:", "adjustment="),
    "nohup": _Usage(),
    "setsid": _Usage("cfw", "ctty fork wait"),
    "stdbuf": _Usage("e:i:o:", "error= input= output="),
    "strace": _Usage("cfqrtTvxye:o:p:s:"),
    "sudo": _Usage(
        "AbEHiKklnPSsvC:D:g:p:R:T:u:",
        "background login non-interactive preserve-env set-home shell stdin chdir= group= user=",
    ),
    "taskset": _Usage("ac", "all-tasks cpu-list", 1),
    "time": _Usage("apqvf:o:", "append portability quiet verbose format= output="),
    "timeout": _Usage("fpvk:s:", "foreground preserve-status verbose kill-after= signal=", 1),
    "unshare": _Usage("cCfimnprTuU", "fork ipc map-root-user mount mount-proc net pid user uts"),
    "watch": _Usage("bcdegptxn:", "color differences exec no-title interval="),
    "xargs": _Usage(
        "0ioprtxa:d:E:I:L:n:P:s:",
        "null no-run-if-empty verbose arg-file= delimiter= max-args= max-chars= max-procs=",
    ),
}
_HARMLESS_OPTIONS = {
    "command": "",
    "env": "",
    "git": "-C -P --no-pager --no-optional-locks",
    "nice": "-n --adjustment",
    "stdbuf": "-e -i -o",
    "time": "-p",
    "timeout": "-k -s --foreground --preserve-status --kill-after --signal",
    "xargs": "-0 -d -I -L -n -P -r --null --no-run-if-empty",
}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


def unwrap(argv: Argv) -> Wrapped | None:
    name, args = program_name(argv[0]), argv[1:]
    if name in _SPECIAL:
        return _SPECIAL[name](args)
    if name not in _USAGES:
        return None
    try:
        options, rest = _USAGES[name].split(args)
    except GetoptError:
        # With an unknown option, git still runs only git.
        return Wrapped(commands=(("git", WORDS),)) if name == "git" else Wrapped(unclear=True)
    return _after_options(name, options, rest)


def _after_options(name: str, options: dict[str, str], rest: Argv) -> Wrapped | None:
    harmless = name in _HARMLESS_OPTIONS and options.keys() <= set(_HARMLESS_OPTIONS[name].split())
    match name:
        case "git":
            rest = ("git", *rest) if options else ()
        case "command" if options.keys() & {"-v", "-V"}:
            return None
        case "env" if split := options.get("-S") or options.get("--split-string"):
            return Wrapped(scripts=(" ".join(("env", split, *rest)),), unclear=True)
        case "env" | "sudo" | "time" | "coproc":
            settings = len(list(takewhile(_is_setting, rest)))
            if rest[settings:] and rest[settings] in ("!", "{", "if", "for", "while", "until"):
                return Wrapped(commands=(rest[settings + 1 :] or rest,), unclear=True)
            if not rest and options.keys() & {"-s", "-i", "--shell", "--login"} and name == "sudo":
                return Wrapped(runs_input=True, unclear=True)
            rest, harmless = rest[settings:], harmless and not settings
        case "flock" if rest[:1] in (("-c",), ("--command",)):
            return Wrapped(scripts=rest[1:2])
        case "watch" if not options.keys() & {"-x", "--exec"}:
            return Wrapped(scripts=(" ".join(rest),))
        case "xargs" if rest:
            mark = options.get("-I", "{}" if "-i" in options else "")
            rest = tuple(word.replace(mark, TEXT) for word in rest) if mark else (*rest, WORDS)
    return Wrapped(commands=(rest,), transparent=harmless) if rest else None


def _is_setting(word: str) -> bool:
    return word == "-" or ("=" in word and is_one_word(word))


def _shell(args: Argv) -> Wrapped | None:
    index, letters = 0, ""
    while index < len(args) and args[index].startswith(("-", "+")):
        option = args[index]
        index += 1
        if option in ("-", "--"):
            break
        if option in ("--version", "--help"):
            return None
        if option.startswith("--"):
            letters += "?"
            index += option in ("--rcfile", "--init-file")
        else:
            letters += option[1:]
            index += option.lower().count("o")
    operands = args[index:]
    if not all(map(is_literal, args[:index])):
        return Wrapped(unclear=True)
    if "c" in letters:
        return Wrapped(scripts=operands[:1], transparent=set(letters) <= set("celoux"))
    return _script_file(() if "s" in letters else operands)


def _script_file(args: Argv) -> Wrapped | None:
    """A script on disk is a program like any other. One that comes down a pipe is a doubt."""
    if args and not args[0].startswith(("/dev/", "/proc/")) and not could_be(args[0], "-c"):
        return None
    return Wrapped(runs_input=True, unclear=True)


def _find(args: Argv) -> Wrapped | None:
    commands, words = [], iter(args)
    for word in words:
        if word in _FIND_ACTIONS:
            command: list[str] = []
            for part in words:
                if part == ";" or (part == "+" and command[-1:] == [TEXT]):
                    break
                command.append(part.replace("{}", TEXT))
            commands.append(tuple(command))
    return Wrapped(commands=tuple(filter(None, commands))) if commands else None


def _su(args: Argv) -> Wrapped:
    for option, value in zip(args, (*args[1:], ""), strict=False):
        if re.fullmatch(r"-\w*c|--command", option):
            return Wrapped(scripts=(value,))
    return Wrapped(runs_input=True, unclear=True)


def _operands(args: Argv) -> Argv:
    return args[1:] if args[:1] == ("--",) else args


_SPECIAL: dict[str, Callable[[Argv], Wrapped | None]] = {
    **dict.fromkeys(SHELLS, _shell),
    ".": _script_file,
    "source": _script_file,
    "alias": lambda args: Wrapped(scripts=tuple(f"{arg.partition('=')[2]} $@" for arg in args)),
    "eval": lambda args: Wrapped(scripts=(" ".join(_operands(args)),), transparent=True),
    "trap": lambda args: Wrapped(scripts=_operands(args)[:1]),
    "find": _find,
    "su": _su,
}
WRAPPERS = frozenset(_USAGES.keys() | _SPECIAL.keys())
