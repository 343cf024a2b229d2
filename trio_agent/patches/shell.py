"""Recognise a patch that was sent as a shell command."""

import re

# A word in which a shell would expand nothing.
_WORD = r"""(?:'[^']*+'|"(?:[^"\\$`]++|\\.)*+"|\\.|[\w./:@%+=,-]++)++"""
_COMMAND = rf"""(?xs)
    (?: cd [ \t]+ (?P<folder>{_WORD}) [ \t]* && \s* )?
    apply_patch
    (?: [ \t]+ (?P<argument>{_WORD})
      | [ \t]* << (?P<dedent>-?) [ \t]* (?P<delimiter>{_WORD}) [ \t]* \r?\n (?P<document>.*)
    )
"""


def patch_in_command(cmd: str) -> tuple[str, str] | None:
    """Return the folder and the patch, if `cmd` does nothing but call `apply_patch`."""
    found = re.fullmatch(_COMMAND, cmd.strip())
    if not found:
        return None
    folder = _unquote(found["folder"] or ".")
    if found["argument"]:
        return folder, _unquote(found["argument"])
    document = re.sub(r"(?m)^\t+", "", found["document"]) if found["dedent"] else found["document"]
    text, _, last = document.rpartition("\n")
    delimiter = _unquote(found["delimiter"])
    if last.strip() != delimiter or f"\n{delimiter}\n" in f"\n{text}\n":
        return None
    return folder, f"{text}\n"


def _unquote(word: str) -> str:
    # `shlex` would keep the backslash of "\$", which a shell drops.
    def unquoted(part: re.Match[str]) -> str:
        single, double, escaped = part.groups("")
        return single + re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double) + escaped.strip("\n")

    return re.sub(r"""(?s)'([^']*)'|"((?:[^"\\]++|\\.)*+)"|\\(.)""", unquoted, word)
