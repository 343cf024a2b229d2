"""The OpenAI Agents SDK."""

from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from agents import (
    Agent,
    OpenAIResponsesModel,
    Runner,
    RunResultStreaming,
    TResponseInputItem,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from .asyncio_tools import TOOLS
from .protocol import API_KEY, MODEL, Heard

MAX_TURNS = 1000
"""Its limit on requests in a run, whose default is too low for a turn of many steps."""


class OpenAIAgents:
    def __init__(self, base_url: str, folder: Path) -> None:
        set_tracing_disabled(True)
        model = OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=base_url, api_key=API_KEY))
        self._agents = {
            name: Agent(name=name, model=model, tools=[function_tool(function)])
            for name, function in TOOLS.items()
        }

    def open_conversation(
        self, tool: str, snapshot: list[TResponseInputItem] | None
    ) -> AbstractAsyncContextManager[_Conversation]:
        return nullcontext(_Conversation(self._agents[tool], snapshot or []))


class _Conversation:
    _run: RunResultStreaming

    def __init__(self, agent: Agent[None], items: list[TResponseInputItem]) -> None:
        self._agent = agent
        self._items = items

    async def run_turn(self, prompt: str, heard: Heard) -> None:
        items: list[TResponseInputItem] = [*self._items, {"role": "user", "content": prompt}]
        self._run = Runner.run_streamed(self._agent, items, max_turns=MAX_TURNS)
        async for event in self._run.stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == "response.output_text.delta"
            ):
                heard.deltas.append(event.data.delta)
        self._items = self._run.to_input_list()
        del self._run  # or it would count as the conversation's memory

    def interrupt(self) -> None:
        self._run.cancel()

    async def snapshot(self, copies: int) -> list[TResponseInputItem]:
        return [
            item | {"id": f"msg_{number}"} if "id" in item else item.copy()
            for number, item in enumerate(self._items * copies)
        ]
