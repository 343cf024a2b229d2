"""Pydantic AI."""

from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager, nullcontext
from copy import deepcopy
from pathlib import Path

from pydantic_ai import (
    Agent,
    AgentStreamEvent,
    CancellationToken,
    ModelMessage,
    PartDeltaEvent,
    PartStartEvent,
    RunCancelled,
    RunContext,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from .asyncio_tools import TOOLS
from .protocol import API_KEY, MODEL, Heard


class PydanticAI:
    def __init__(self, base_url: str, folder: Path) -> None:
        Agent.instrument_all(False)
        provider = OpenAIProvider(base_url=base_url, api_key=API_KEY)
        model = OpenAIResponsesModel(MODEL, provider=provider)
        self._agents = {
            name: Agent(model, name=name, tools=[function]) for name, function in TOOLS.items()
        }

    def open_conversation(
        self, tool: str, snapshot: list[ModelMessage] | None
    ) -> AbstractAsyncContextManager[_Conversation]:
        return nullcontext(_Conversation(self._agents[tool], list(snapshot or ())))


class _Conversation:
    _token: CancellationToken

    def __init__(self, agent: Agent[None, str], messages: list[ModelMessage]) -> None:
        self._agent = agent
        self._messages = messages

    async def run_turn(self, prompt: str, heard: Heard) -> None:
        async def listen(_: RunContext[None], events: AsyncIterable[AgentStreamEvent]) -> None:
            async for event in events:
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    heard.deltas.append(event.delta.content_delta)
                elif (
                    isinstance(event, PartStartEvent)
                    and isinstance(event.part, TextPart)
                    and event.part.content
                ):
                    heard.deltas.append(event.part.content)

        self._token = CancellationToken()
        try:
            result = await self._agent.run(
                prompt,
                message_history=self._messages,
                event_stream_handler=listen,
                cancellation_token=self._token,
            )
            self._messages = result.all_messages()
        except RunCancelled as cancelled:
            self._messages = cancelled.all_messages()

    def interrupt(self) -> None:
        self._token.cancel()

    async def snapshot(self, copies: int) -> list[ModelMessage]:
        return [deepcopy(message) for message in self._messages * copies]
