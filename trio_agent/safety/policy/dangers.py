"""The commands that are plainly destructive."""

from itertools import takewhile

from .options import has_option
from .words import Argv, program_name

_DISK_TOOLS = {"mkfs", "mke2fs", "mkswap", "wipefs", "blkdiscard", "shred"}
_FORCED_PUSH = "-f -d --force --force-with-lease --delete --mirror"


def danger_of(argv: Argv) -> str | None:
    """A sentence that says what the command destroys."""
    name, args = program_name(argv[0]), argv[1:]
    options = tuple(takewhile("--".__ne__, args))
    match name, *args:
        case "rm", *_ if has_option(options, "-f -r -R --force --recursive"):
            return "`rm` with -f or -r deletes files for good."
        case "find", *_ if "-delete" in args:
            return "`find -delete` deletes files for good."
        case "dd", *_ if any(arg.startswith("of=") and arg != "of=/dev/null" for arg in args):
            return "`dd of=` overwrites a file or a device."
        case "git", "reset", *_ if has_option(options, "--hard"):
            return "`git reset --hard` discards uncommitted changes."
        case "git", "clean", *_ if has_option(options, "-f --force"):
            dry_run = has_option(options, "-n --dry-run")
            return None if dry_run else "`git clean -f` deletes untracked files."
        case "git", "push", *refs if has_option(options, _FORCED_PUSH) or any(
            ref.startswith(("+", ":")) for ref in refs
        ):
            return "A forced or deleting `git push` discards commits on the remote."
        case "git", "checkout" | "switch", *_ if has_option(options, "--force") or "-f" in options:
            return f"`git {args[0]} --force` discards uncommitted changes."
        case "git", "branch", *_ if has_option(options, "-D"):
            return "`git branch -D` deletes a branch that may not be merged."
        case "git", "stash", "clear" | "drop", *_:
            return f"`git stash {args[1]}` discards stashed changes."
    return f"`{name}` erases data for good." if name.partition(".")[0] in _DISK_TOOLS else None
