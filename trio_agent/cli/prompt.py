"""The prompt, from the argument and from standard input."""

import os
import sys

import click
import trio

from nurseries import open_lone_nursery

from .. import InvalidInput
from .console import Console

HINT_SECONDS = 1.0
UTF8_BYTES_PER_CHAR = 4


async def read_prompt(argument: str | None, console: Console, max_chars: int) -> str:
    piped = sys.stdin is not None and not sys.stdin.isatty()
    text = await _read_stdin(console, max_chars) if piped or argument == "-" else ""
    if argument is None or argument == "-":
        prompt = text
    elif text.strip():
        lines = text.removesuffix("\n")
        prompt = f"{argument}\n\n<stdin>\n{lines}\n</stdin>"
    else:
        prompt = argument
    if not prompt.strip():
        raise click.UsageError("There is no prompt. Give it as an argument, or pipe it in.")
    return prompt


async def _read_stdin(console: Console, max_chars: int) -> str:
    data = bytearray()

    async def hint() -> None:
        await trio.sleep(HINT_SECONDS)
        if not data:
            console.line(
                "Waiting for the end of standard input, which becomes part of the prompt. "
                "If there is none to send, add `< /dev/null`."
            )

    async with open_lone_nursery() as nursery:
        nursery.start_soon(hint)
        try:
            while chunk := await trio.to_thread.run_sync(os.read, 0, 2**16, abandon_on_cancel=True):
                data += chunk
                if len(data) > max_chars * UTF8_BYTES_PER_CHAR:
                    raise InvalidInput(f"The input is over the limit of {max_chars:,} characters.")
            text = data.decode("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InvalidInput(f"Standard input cannot be read as UTF-8 text: {error}.") from error
        nursery.cancel_scope.cancel()
    return text
