"""Blocks as rows of a given width. Every text passes through here, and none can steer."""

import io
import re
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from ..console import visible
from .blocks import POINTER, Block, Code, Diff, Draft, Prose, Words, counted

Row = list[Segment]

MIN_WIDTH = 4

# Only the terminal's own sixteen colours, which suit both dark and light backgrounds.
_THEME = {
    **{f"markdown.h{level}": "bold" for level in range(2, 7)},
    "markdown.h1": "bold underline",
    "markdown.code": "cyan",
    "markdown.block_quote": "green",
    "markdown.link": "none",
    "markdown.link_url": "cyan underline",
    "markdown.table.border": "dim",
    "markdown.table.header": "bold",
}
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["strikethrough", "table"])
    .disable(["image", "reference"])
)
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})")
_DIFF_STYLES = {"+": "green", "-": "red", "\\": "dim", "*": "bold"}


def _hanging(mark: Segment, rows: list[Row]) -> Iterator[Row]:
    indent = Segment(" " * mark.cell_length)
    return ([indent if number else mark, *row] for number, row in enumerate(rows))


def _highlighted(code: str, language: str) -> Text:
    syntax = Syntax("", language or "text", theme="ansi_dark", background_color="default")
    text = syntax.highlight(f"{code}\n")
    text.right_crop(1)
    text.justify, text.no_wrap = "default", False
    return text


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _CodeBlock(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield _highlighted(self.text.plain.rstrip(), self.lexer_name)


class _List(markdown.ListElement):
    """An item's look does not depend on the others, which may be in another piece."""

    new_line = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for number, item in enumerate(self.items, self.list_start or 0):
            mark = "- " if self.list_type == "bullet_list_open" else f"{number}. "
            room = options.update_width(max(options.max_width - len(mark), MIN_WIDTH))
            rows = console.render_lines(item.elements, room, pad=False)
            for row in _hanging(Segment(mark), rows):
                yield from (*row, Segment.line())


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"  # or a long word would lose its end
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
        "bullet_list_open": _List,
        "ordered_list_open": _List,
        "table_open": _Table,
    }

    def __init__(self, text: str, style: str) -> None:  # rich's own parser would drop `<T>`
        self.style, self.justify, self.hyperlinks = style or "none", "default", False
        self.code_theme, self.inline_code_theme, self.inline_code_lexer = "", "ansi_dark", None
        self.parsed = _PARSER.parse(text)
        for token in self.parsed:
            for child in token.children or ():
                child.type = "hardbreak" if child.type == "softbreak" else child.type


class Artist:
    def __init__(self, *, coloured: bool = True) -> None:
        self._coloured = coloured
        self._console = Console(file=io.StringIO(), theme=Theme(_THEME), width=80, height=25)

    def rows(self, block: Block, width: int) -> list[str]:
        mark = self._segment(block.mark, block.mark_style)
        body = self._body(block.body, max(width - mark.cell_length, MIN_WIDTH))
        return [""] * block.gap + [self._ansi(row) for row in _hanging(mark, body)]

    def draft(self, draft: Draft, width: int) -> tuple[list[str], int, int]:
        """Its rows, and the cursor's row and column."""
        mark = self._segment(POINTER, "bold cyan")
        room = max(width - mark.cell_length, MIN_WIDTH)
        before, after = (visible(x).replace("\t", "    ") for x in (draft.before, draft.after))
        texts, row, column = _folded(before + after, room), 0, len(before)
        while column >= len(texts[row]) and row + 1 < len(texts):
            row, column = row + 1, column - len(texts[row])
        rows = [[Segment(text.removesuffix("\n"))] for text in texts]
        if not (before or after):
            rows = [[self._segment(draft.placeholder[:room], "dim")]]
        drawn = [self._ansi(each) for each in _hanging(mark, rows)]
        return drawn, row, mark.cell_length + cell_len(texts[row][:column])

    def _body(self, body: Words | Prose | Code | Diff, width: int) -> list[Row]:
        match body:
            case Words(spans, wrap):
                text = Text.assemble(*((visible(text), style) for text, style in spans))
                text.no_wrap, text.overflow = not wrap, "fold" if wrap else "ellipsis"
                return self._lines(text, width)
            case Prose(source, style):
                rows = self._lines(_Markdown(visible(source), style), width)
                filled = [n for n, row in enumerate(rows) if any(x.text.strip() for x in row)]
                return rows[filled[0] : filled[-1] + 1] if filled else []
            case Code(source, language):
                return self._lines(_highlighted(visible(source), language), width)
            case Diff():
                return list(self._diff(body, width))

    def _diff(self, diff: Diff, width: int) -> Iterator[Row]:
        lines = diff.text.removesuffix("\n").split("\n") if diff.text else []
        shown, old, new = lines[: diff.max_lines], 0, 0
        for place, text in enumerate(shown):
            if text.startswith("@@"):
                old, new = map(int, hunk.groups()) if (hunk := _HUNK.match(text)) else (0, 0)
                if place and not shown[place - 1].startswith("***"):
                    yield [self._segment("   ⋮", "dim")]
                continue
            sign = text[:1]
            number = {"-": old, "\\": 0}.get(sign, new)
            old += bool(old) and sign in "- "
            new += bool(new) and sign in "+ "
            gutter = self._segment(f"{number or '':>4} ", "dim")
            words = Words(
                ((text.removesuffix("\r").replace("\r", "\\r"), _DIFF_STYLES.get(sign, "")),)
            )
            yield from _hanging(gutter, self._body(words, max(width - 6, MIN_WIDTH)))
        if left_out := len(lines) - len(shown):
            yield [self._segment(f"   … {counted(left_out, 'more line')}", "dim")]

    def _lines(self, renderable: RenderableType, width: int) -> list[Row]:
        options = self._console.options.update_width(width)
        if isinstance(renderable, Text):
            options = options.update(no_wrap=renderable.no_wrap, overflow=renderable.overflow)
        return self._console.render_lines(renderable, options, pad=False)

    def _segment(self, text: str, style: str) -> Segment:
        return Segment(text, self._console.get_style(style or "none"))

    def _ansi(self, row: Row) -> str:
        parts = []
        for text, style, _ in Segment.simplify(row):
            text = visible(text).replace("\n", " ")  # again, since `&#x202e;` is Markdown
            if style:
                style = style if self._coloured else style.without_color
                text = style.render(text, color_system=ColorSystem.STANDARD)
            parts.append(text)
        return "".join(parts)


def _folded(text: str, width: int) -> list[str]:
    """Rows that add up to the text, so that the cursor's place can be counted."""
    rows, used = [""], 0
    for word in re.findall(r"\n|[^ \n]+ ?| ", text):
        for piece in [word] if cell_len(word) <= width else word:
            if used + (cells := cell_len(piece.removesuffix("\n"))) > width:
                rows.append("")
                used = 0
            rows[-1] += piece
            used += cells
        if word == "\n":
            rows.append("")
            used = 0
    return rows
