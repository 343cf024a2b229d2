"""Limits on JSON from outside, checked before it is parsed.

A text full of empty lists would take a gigabyte, and stall each turn in the process.
"""

import re

MAX_DEPTH = 128
MAX_TOKENS = 500_000
"""Strings, brackets and commas."""

_TOKEN = re.compile(rb'(?s)"(?:[^"\\]++|\\.)*+"?|,|(?P<opens>[\[{])|(?P<closes>[\]}])')


class TooBulky(ValueError):
    """Its text goes on from a subject, such as "The message"."""


class TooDeep(TooBulky):
    pass


def check_bulk(data: bytes) -> None:
    if len(data) <= MAX_TOKENS and data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return
    depth = 0
    for number, token in enumerate(_TOKEN.finditer(data), 1):
        depth += (token.lastgroup == "opens") - (token.lastgroup == "closes")
        if depth > MAX_DEPTH:
            raise TooDeep(f"is nested over {MAX_DEPTH} levels deep")
        if number > MAX_TOKENS:
            raise TooBulky(f"has over {MAX_TOKENS:,} strings, brackets and commas")
