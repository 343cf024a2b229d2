"""Find the commands in one shell script, with tree-sitter-bash.

The parser can differ from bash and report no error, so each known difference is a doubt.
"""

import re
from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING

import attrs

from .grammar import syntax_tree
from .words import Argv, read_word, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_PLAIN = frozenset(
    """program list pipeline subshell compound_statement negated_command redirected_statement
    if_statement elif_clause else_clause while_statement for_statement do_group command comment
    command_name word number concatenation string string_content raw_string ansi_c_string
    brace_expression simple_expansion expansion variable_name special_variable_name
    command_substitution process_substitution file_redirect file_descriptor herestring_redirect
    heredoc_redirect heredoc_start heredoc_body heredoc_end""".split()  # noqa: SIM905
)
_COMMANDS = {"command", "declaration_command", "unset_command"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_CHAINS = {"list", "pipeline", "negated_command", "redirected_statement"}
_VERBATIM = {"raw_string", "ansi_c_string", "comment", "heredoc_start", "heredoc_end"}
_RESERVED = re.compile(r"[{}!]|\{\s.*|if|then|el(if|se)|fi|for|while|until|do|done|case|function")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\ufeff]")
_BLANKS = re.compile(rb"[ \t]+(?:\\\n[ \t]*)*|")
_DESCRIPTOR = re.compile(rb"(\d+|\{\w+\})[<>]")
_ESCAPED = re.compile(r"\\.", re.S)
# An unclosed one matches too, or the search would start again at each escaped backtick in it.
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)(`?)", re.S)
_SUBSTITUTION = re.compile(r"`|\$\(")
_QUOTED_SUBSTITUTION = re.compile(r"'[^']*(?:`|\$\()")  # within "${...}", ' quotes nothing
_MISREAD = "its quoting or line breaks can be read in two ways"


@attrs.define
class Syntax:
    commands: list[Argv] = attrs.Factory(list)
    scripts: list[str] = attrs.Factory(list)  # text that has to be parsed on its own
    inputs: list[str] = attrs.Factory(list)  # here-documents and here-strings
    doubt: str | None = None  # why `commands` may not be all
    plain: bool = True  # sets no variable, defines no function, redirects to no file
    nodes: int = 0


def parse(script: str, *, max_nodes: int, deadline: float) -> Syntax:
    source = script.encode(errors="replace")
    root = syntax_tree(source, deadline)
    if root is None or root.descendant_count > max_nodes:
        return Syntax(doubt="it is too complex")
    found = Syntax(nodes=root.descendant_count)
    _Walk(source, found).run(root)
    if _CONTROL.search(script):
        found.doubt = "it has control characters"
    if root.has_error:
        found.doubt = "it does not parse"
    if found.doubt and "\\\n" in script:
        found.scripts.append(script.replace("\\\n", ""))
    return found


@attrs.define
class _Walk:
    source: bytes
    found: Syntax
    # The parser gives the words after a redirection to that redirection, not to the command.
    strays: defaultdict[int, list[Node]] = attrs.Factory(lambda: defaultdict(list))
    dashed: set[int] = attrs.Factory(set)  # it also drops the dash of `python - <<END`

    def run(self, root: Node) -> None:
        pending = [root]
        while pending:
            node = pending.pop()
            self.found.plain &= node.type in _PLAIN
            pending += reversed(self._visit(node))

    def _visit(self, node: Node) -> list[Node]:
        """Take note of one node, and return those below it that are still to be visited."""
        kind, children = node.type, node.named_children
        if kind in _COMMANDS:
            self._command(node)
        elif kind == "redirected_statement":
            self._collect_strays(node)
        elif kind == "file_redirect":
            self._check_gaps(node.children)
            self.found.plain &= _writes_no_file(node)
        elif kind == "herestring_redirect":
            self.found.inputs.append(read_word(children[-1:]))
        elif kind == "heredoc_redirect":
            return self._heredoc(node)
        elif kind == "command_substitution" and text_of(node).lstrip(" \t$").startswith("`"):
            self._backticks(text_of(node).lstrip(" \t$"))
            return []
        elif kind == "expansion":
            self.found.plain &= bool(re.fullmatch(r"\s*\$\{\w+\}", text_of(node)))
            self._doubt_unless(not _QUOTED_SUBSTITUTION.search(text_of(node)))
        elif kind == "for_statement":  # a capital name, such as PATH, may steer the programs
            self.found.plain &= text_of(children[0]).islower()
        elif kind == "comment":
            before = self.source[max(0, node.start_byte - 2) : node.start_byte]
            self._doubt_unless(re.fullmatch(rb"|[^\\]?[ \t\n;]", before))
        elif kind == "test_command" and node.children[0].type == "[":
            self._doubt_unless(not re.search(r"[\n;&|]", text_of(node)))  # each ends a `[`
        elif kind == "concatenation":
            self._doubt_unless(all(child.type != "``" for child in node.children))
        elif not children and kind not in _VERBATIM:
            self._leaf(node)
        return children

    def _doubt_unless(self, condition: object) -> None:
        if not condition:
            self.found.doubt = _MISREAD

    def _check_gaps(self, nodes: list[Node]) -> None:
        """The parser can pass over a line break or an escaped blank as if it were a space."""
        for left, right in pairwise(nodes):
            self._doubt_unless(_BLANKS.fullmatch(self.source, left.end_byte, right.start_byte))

    def _command(self, node: Node) -> None:
        children = node.children
        self._check_gaps(children)
        words: list[list[Node]] = []
        for child in children + self.strays.pop(node.id, []):
            if child.type in _REDIRECTS or child.type == "variable_assignment":
                continue
            self._doubt_unless(child.type not in ("subshell", "regex", "``"))
            if words and words[-1][-1].end_byte == child.start_byte:
                words[-1].append(child)
            else:
                # Or the parser has cut the end off a redirection's target or an assignment.
                before = self.source[child.start_byte - 1 : child.start_byte]
                self._doubt_unless(child == children[0] or before in b" \t\n")
                words.append([child])
        words = [word for word in words if not _DESCRIPTOR.match(self.source, word[0].start_byte)]
        argv = tuple(map(read_word, words)) + ("-",) * (node.id in self.dashed)
        if node.type != "command":
            argv = (text_of(children[0]), *argv[1:])
        if argv:
            self._doubt_unless(not _RESERVED.fullmatch(argv[0]))
            self.found.commands.append(argv)

    def _collect_strays(self, statement: Node) -> None:
        last = statement.child_by_field_name("body")
        while last and last.type in _CHAINS:
            last = last.child_by_field_name("body") or last.named_children[-1]
        strays = [word for child in statement.children for word in _words_after(child)]
        for left, right in pairwise(statement.children):
            if last and self.source[left.end_byte : right.start_byte].strip(b" ") == b"-":
                self.dashed.add(last.id)
            else:
                self._check_gaps([left, right])
        if last and last.type in _COMMANDS:
            self.strays[last.id][:0] = strays
        else:
            self._doubt_unless(not strays)

    def _heredoc(self, node: Node) -> list[Node]:
        parts = {child.type: child for child in node.children}
        if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys():
            self.found.doubt = "a here-document has no end"
            return node.named_children
        start, body, end = (parts[f"heredoc_{part}"] for part in ("start", "body", "end"))
        name = re.fullmatch(r"""(['"]?)\\?([\w.-]+)\1""", text_of(start))
        self._doubt_unless(self.source[start.end_byte : start.end_byte + 1] in b" \t\n;&|<>)")
        # The parser ends the text at any line that starts with the name, even an indented one.
        indent = rb"\t*" if "<<-" in parts else b""
        last_line = re.compile(b"^%b%b$" % (indent, re.escape(end.text or b"")), re.M)
        true_end = last_line.search(self.source, start.end_byte)
        self._doubt_unless(name and true_end and true_end.end() == end.end_byte)
        self._check_gaps(node.children[: node.children.index(body)])
        text = text_of(body)
        self.found.inputs.append(text)
        if name and name[2] == name[0]:  # not quoted, so the text is expanded
            self._expanded_text(text)
        return [child for child in node.named_children if child != body]

    def _expanded_text(self, text: str) -> None:
        """The parser misses substitutions in a here-document, but finds them between quotes."""
        self._doubt_unless(not text.endswith("\\\n") and "$\\\n" not in text)
        if not re.search(r"[`$]", text):
            return
        first = _SUBSTITUTION.search(text)
        cut = first.start() if first else len(text)
        # A later quote may be inside a substitution, where it has to stay.
        self._doubt_unless('"' not in text[cut:])
        self.found.scripts.append('<<<"' + text[:cut].replace('"', " ") + text[cut:] + '"')

    def _backticks(self, text: str) -> None:
        scripts = [script for script, closed in _BACKTICKS.findall(text) if closed]
        self._doubt_unless(scripts and text == f"`{scripts[0]}`")
        self.found.scripts += [re.sub(r"\\([$`\\])", r"\1", script) for script in scripts]

    def _leaf(self, node: Node) -> None:
        text = text_of(node)
        bare = _ESCAPED.sub("_", text)
        self._doubt_unless(not _SUBSTITUTION.search(bare.replace("$_", "$")))
        if node.type == "word":
            self._doubt_unless("\n" not in text and not re.search(r"[<>]\(", bare))


def _words_after(redirect: Node) -> list[Node]:
    if redirect.type == "file_redirect":
        closes = any(child.type in (">&-", "<&-") for child in redirect.children)
        return redirect.children_by_field_name("destination")[0 if closes else 1 :]
    if redirect.type == "heredoc_redirect":
        inner = [word for child in redirect.children for word in _words_after(child)]
        return redirect.children_by_field_name("argument") + inner
    return []


def _writes_no_file(redirect: Node) -> bool:
    operator = next((child.type for child in redirect.children if not child.is_named), "")
    target = read_word(redirect.children_by_field_name("destination")[:1])
    if operator == "<":  # bash itself opens a connection for /dev/tcp/HOST/PORT
        return target.isprintable() and not target.startswith(("/dev/tcp", "/dev/udp"))
    duplicates = operator in (">&", "<&") and target.isdigit()
    return duplicates or operator.endswith("-") or target == "/dev/null"
