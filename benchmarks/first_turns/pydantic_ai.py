import asyncio
import sys
import time

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


async def shout(text: str) -> str:  # noqa: ASYNC124
    """Return the text in capitals."""
    return text.upper()


async def main(base_url: str, prompt: str) -> None:
    provider = OpenAIProvider(base_url=base_url, api_key="unused")
    agent = Agent(OpenAIResponsesModel("scripted", provider=provider), tools=[shout])
    async with agent.run_stream(prompt) as run:
        print(await run.get_output(), time.monotonic(), sep="\n")


asyncio.run(main(*sys.argv[1:]))
