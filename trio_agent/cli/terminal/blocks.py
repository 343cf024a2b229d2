"""What the terminal shows, as plain data with no width. Any text in here may be hostile."""

import attrs

Span = tuple[str, str]
"""A text and its style, as rich spells one."""

UNDER = "  └ "
POINTER = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "


@attrs.frozen
class Words:
    spans: tuple[Span, ...]
    wrap: bool = True


@attrs.frozen
class Prose:
    markdown: str
    style: str = ""


@attrs.frozen
class Code:
    text: str
    language: str


@attrs.frozen
class Diff:
    text: str
    max_lines: int | None = None


@attrs.frozen
class Block:
    body: Words | Prose | Code | Diff
    mark: str = "  "
    """Stands before the first row. The others are indented as far."""
    mark_style: str = "dim"
    gap: bool = False
    """Whether an empty row comes first."""


@attrs.frozen
class Draft:
    """The input, as far as it is near the cursor."""

    before: str
    after: str
    placeholder: str = ""


@attrs.frozen(kw_only=True)
class Frame:
    """The rows under the scrollback, which are drawn anew as they change. From the top:"""

    activity: tuple[Block, ...] = ()
    """The first to be cut if the screen is too low."""
    details: tuple[Block, ...] = ()
    """What a dialog is about. If it has to be cut, all of it goes to the scrollback."""
    choices: tuple[Block, ...] = ()
    draft: Draft | None = None
    footer: tuple[Block, ...] = ()
    moving: bool = False
    """It changes as time passes."""


def line(*parts: str | Span, mark: str = "  ", style: str = "dim", wrap: bool = True) -> Block:
    """`style` is the mark's."""
    spans = tuple((part, "") if isinstance(part, str) else part for part in parts)
    return Block(Words(spans, wrap), mark, style)


def heading(*parts: str | Span, mark: str = "• ", style: str = "dim", wrap: bool = True) -> Block:
    return attrs.evolve(line(*parts, mark=mark, style=style, wrap=wrap), gap=True)


def warning(message: str) -> Block:
    return heading((message, "yellow"), mark="! ", style="bold yellow")


def error(message: str) -> Block:
    return heading((message, "red"), mark="■ ", style="red")


def exact(text: str, *, lines: bool = False) -> str:
    """For what the user must judge: even characters that are merely invisible are spelt out."""
    kept = "\n\t" if lines else ""
    if text.isprintable():
        return text
    return text.translate(
        {ord(x): ascii(x)[1:-1] for x in set(text) if not x.isprintable() and x not in kept}
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
