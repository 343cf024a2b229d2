"""LangGraph, through LangChain's standard agent and the Responses API."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import langsmith
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from pydantic import SecretStr

from .asyncio_tools import TOOLS
from .protocol import API_KEY, MODEL, Heard


class LangGraph:
    def __init__(self, base_url: str, folder: Path) -> None:
        langsmith.configure(enabled=False)
        model = ChatOpenAI(
            model=MODEL, base_url=base_url, api_key=SecretStr(API_KEY), use_responses_api=True
        )
        self._saver = InMemorySaver()
        self._graphs = {
            name: create_agent(model, [function], checkpointer=self._saver)
            for name, function in TOOLS.items()
        }

    @asynccontextmanager
    async def open_conversation(
        self, tool: str, snapshot: list[AnyMessage] | None
    ) -> AsyncIterator[_Conversation]:
        graph, thread_id = self._graphs[tool], str(uuid.uuid4())
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        if snapshot:
            await graph.aupdate_state(config, {"messages": snapshot}, as_node="model")
        yield _Conversation(graph, config)
        self._saver.delete_thread(thread_id)


class _Conversation:
    _reader: asyncio.Task[None]

    def __init__(
        self, graph: CompiledStateGraph[Any, Any, Any, Any], config: RunnableConfig
    ) -> None:
        self._graph = graph
        self._config = config

    async def run_turn(self, prompt: str, heard: Heard) -> None:
        self._reader = asyncio.create_task(self._read(prompt, heard))
        await asyncio.wait([self._reader])
        if not self._reader.cancelled():
            self._reader.result()

    async def _read(self, prompt: str, heard: Heard) -> None:
        async for message, _ in self._graph.astream(
            {"messages": [HumanMessage(prompt)]},
            self._config,
            stream_mode="messages",
            durability="exit",
        ):
            if isinstance(message, AIMessageChunk) and (text := message.text):
                heard.deltas.append(str(text))

    def interrupt(self) -> None:
        self._reader.cancel()

    async def snapshot(self, copies: int) -> list[AnyMessage]:
        messages = (await self._graph.aget_state(self._config)).values["messages"]
        return [_renamed(message, f"msg_{n}") for n, message in enumerate(messages * copies)]


def _renamed(message: AnyMessage, new_id: str) -> AnyMessage:
    content = message.content
    blocks = content if isinstance(content, str) else [each | {"id": new_id} for each in content]
    return message.model_copy(update={"id": new_id, "content": blocks}, deep=True)
