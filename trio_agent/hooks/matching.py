"""Which tools, sources or triggers a hook is for."""

import re

_ALIASES = {"Bash": ("exec_command",), "apply_patch": ("Write", "Edit")}


def compile_matcher(matcher: str | None) -> re.Pattern[str]:
    if matcher is None or matcher in ("", "*"):
        return re.compile("")
    if not isinstance(matcher, str):
        raise TypeError(f"The matcher must be a string, not {matcher!r}.")
    if re.search(r"\[:\^?[a-z]+:\]", matcher):  # Python would take it for a set of letters
        raise ValueError(f"The matcher {matcher!r} has a POSIX class. Use a range, such as [a-z].")
    if re.fullmatch(r"[A-Za-z0-9_|, ]+", matcher):
        names = "|".join(name.strip() for name in re.split("[|,]", matcher))
        return re.compile(rf"\A(?:{names})\Z")
    try:
        return re.compile(matcher)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"The matcher {matcher!r} is not a regular expression: {error}.") from None


def matches(pattern: re.Pattern[str], subject: str | None) -> bool:
    return subject is None or any(map(pattern.search, (subject, *_ALIASES.get(subject, ()))))
