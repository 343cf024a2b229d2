import sys
import time

import trio

from trio_agent import Responses, open_session, tool


async def shout(text: str) -> str:  # noqa: ASYNC124
    """Return the text in capitals."""
    return text.upper()


async def main(base_url: str, prompt: str) -> None:
    model = Responses("scripted", base_url=base_url, api_key="unused")
    async with open_session(model, tools=[tool(shout)]) as session:
        print((await session.run(prompt)).text, time.monotonic(), sep="\n")


trio.run(main, *sys.argv[1:])
