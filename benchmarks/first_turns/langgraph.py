import asyncio
import sys
import time

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


async def shout(text: str) -> str:  # noqa: ASYNC124
    """Return the text in capitals."""
    return text.upper()


async def main(base_url: str, prompt: str) -> None:
    model = ChatOpenAI(
        model="scripted",
        base_url=base_url,
        api_key="unused",
        use_responses_api=True,
        streaming=True,
    )
    state = await create_agent(model, [shout]).ainvoke({"messages": [("user", prompt)]})
    print(state["messages"][-1].text, time.monotonic(), sep="\n")


asyncio.run(main(*sys.argv[1:]))
