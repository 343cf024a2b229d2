"""A command's words with the quoting taken off. What only a run can tell is left as a hole."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

Argv = tuple[str, ...]

TEXT = "\0"  # any text within one word, as from "$x"
WORDS = "\1"  # any number of any words, as from $x
NAMES = "\2"  # any number of words that each fit the text around the hole, as from *.py
HOLE = re.compile("[\0-\2]")

_SYSTEM_FOLDERS = {"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"}
_QUOTED = "\3"  # stands for a quoted piece while the unquoted ones are searched for patterns
_PATTERN = re.compile(r"\{(?=[^{]*(?:,|\.\.)).*\}|\[.*\]|[*?]", re.S)
_ESCAPE = re.compile(r"\\(.)", re.S)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_C_ESCAPE = re.compile(r"""\\(?:x([0-7][0-9a-fA-F])|([01][0-7]{2})|([nt\\'"]))|\\.*""", re.S)


def is_literal(word: str) -> bool:
    return not HOLE.search(word)


def is_one_word(word: str) -> bool:
    return WORDS not in word and NAMES not in word


def could_be(word: str, literal: str) -> bool:
    start, *rest = HOLE.split(word)
    if not rest:
        return word == literal
    return WORDS in word or (literal.startswith(start) and literal.endswith(rest[-1]))


def could_be_option(word: str) -> bool:
    return word.startswith(("-", TEXT, NAMES)) or WORDS in word


def program_name(word: str) -> str:
    """The last part of a path. A hole that may split could hide another program before it."""
    return WORDS if WORDS in word else word.rpartition("/")[2]


def is_system_program(word: str) -> bool:
    folder, slash, _ = word.rpartition("/")
    return not slash or folder in _SYSTEM_FOLDERS


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def read_word(nodes: list[Node]) -> str:
    """The one word that these adjacent nodes make."""
    quoted: list[str] = []

    def set_aside(text: str) -> str:
        quoted.append(text)
        return _QUOTED

    def read(node: Node) -> str:
        match node.type:
            case "concatenation" | "command_name":
                return "".join(map(read, node.children))
            case "word" | "number" | "brace_expression" if "$" not in _ESCAPE.sub(
                "", text_of(node)
            ):
                return _ESCAPE.sub(lambda escape: set_aside(escape[1]), text_of(node))
            case "raw_string":
                return set_aside(text_of(node)[1:-1])
            case "ansi_c_string":
                return set_aside(_C_ESCAPE.sub(_decode, text_of(node)[2:-1]))
            case "string":
                return set_aside(_read_string(node))
            case "==" | "=~":
                return node.type
            case "process_substitution":
                return "/dev/fd/" + TEXT
        return WORDS

    bare = "".join(map(read, nodes))
    if bare.startswith("~"):
        bare = TEXT + "".join(bare.partition("/")[1:]) if _QUOTED not in bare else TEXT + bare[1:]

    def blank(pattern: re.Match[str]) -> str:
        return NAMES + re.sub(f"[^{_QUOTED}{WORDS}]", "", pattern[0]) + NAMES

    pieces = iter(quoted)
    return re.sub(_QUOTED, lambda _: next(pieces, TEXT), _PATTERN.sub(blank, bare))


def _read_string(node: Node) -> str:
    source, done, pieces = node.text or b"", 1, []
    for child in node.named_children:
        if child.type != "string_content":
            # The parser counts blanks before an expansion as part of it.
            start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
            pieces += [source[done:start], (WORDS if "@" in text_of(child) else TEXT).encode()]
            done = child.end_byte - node.start_byte
    text = b"".join([*pieces, source[done:-1]]).decode(errors="replace")
    return _ESCAPE_IN_QUOTES.sub(r"\1", text)


def _decode(escape: re.Match[str]) -> str:
    """From a rare escape on, the rest of the string is a hole."""
    hexadecimal, octal, letter = escape.groups()
    if letter:
        return {"n": "\n", "t": "\t"}.get(letter, letter)
    if not (hexadecimal or octal):
        return TEXT
    # NUL ends the string early, which a hole within one word does not cover.
    return chr(int(hexadecimal, 16) if hexadecimal else int(octal, 8)).replace("\0", WORDS)
