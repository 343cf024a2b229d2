import asyncio
import sys
import time

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI


async def shout(text: str) -> str:  # noqa: ASYNC124
    """Return the text in capitals."""
    return text.upper()


async def main(base_url: str, prompt: str) -> None:
    model = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url=base_url, api_key="unused"))
    run = Runner.run_streamed(Agent(name="a", model=model, tools=[function_tool(shout)]), prompt)
    async for _ in run.stream_events():
        pass
    print(run.final_output, time.monotonic(), sep="\n")


asyncio.run(main(*sys.argv[1:]))
