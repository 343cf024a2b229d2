"""The real set-up and the real models. Run with `pytest -m real_model`."""

import dataclasses
import json
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest

from trio_agent import MemoryStore, ModelFacts, Responses, Settings, ToolCall, open_session, tool
from trio_agent.local import DEFAULT_MODEL, LocalModelError, LocalServer, open_local_server

pytestmark = pytest.mark.real_model

CACHE = Path.home() / ".trio-agent" / "local"
SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


@tool
def exec_command(cmd: str) -> str:
    """Run a shell command."""
    return "Wall time: 0.0031 seconds\nProcess exited with code 0\nOutput:\nLinux\n"


@asynccontextmanager
async def open_local_session(name, *tools):
    async with open_local_server(name, cache=CACHE) as server:
        model = Responses(server.model, base_url=server.base_url, api_key=server.api_key)
        async with open_session(
            model, tools=tools, store=MemoryStore(), settings=Settings(instructions="")
        ) as session:
            yield session


def calls(session):
    return [json.loads(item.arguments) for item in session.history if isinstance(item, ToolCall)]


async def interrupt_a_long_answer(session):
    turn = await session.start_turn("Tell me a long story about a lighthouse keeper.")
    deltas = 0
    async for event in turn:
        deltas += event.type == "text_delta"
        if deltas == 20:
            await turn.interrupt()
    return await turn.result()


async def test_the_default_model_uses_a_tool_before_and_after_an_interrupt():
    async with open_local_session(DEFAULT_MODEL, multiply) as session:
        before = await session.run("What is 1234 times 5678?")
        story = await interrupt_a_long_answer(session)
        after = await session.run("What is 111 times 222?")

    assert calls(session) == [{"a": 1234, "b": 5678}, {"a": 111, "b": 222}]
    assert "7006652" in before.text
    assert story.status == "interrupted"
    assert "24642" in after.text


@pytest.mark.parametrize("client", [LocalServer.client, LocalServer.chat_client])
async def test_a_turn_calls_a_tool_through_either_api(client):
    async with (
        open_local_server(cache=CACHE) as server,
        open_session(client(server), tools=[multiply], store=MemoryStore()) as session,
    ):
        result = await session.run("What is 1234 times 5678?")

    assert calls(session) == [{"a": 1234, "b": 5678}]
    assert "7006652" in result.text
    assert result.usage.input_tokens > result.usage.output_tokens > 0


async def test_the_default_model_passes_on_a_dictated_command_and_its_output():
    async with open_local_session(DEFAULT_MODEL, exec_command) as session:
        result = await session.run("Run the command `uname -s`.")

    assert calls(session) == [{"cmd": "uname -s"}]
    assert "Linux" in result.text


async def test_the_smallest_model_answers_after_an_interrupt():
    async with open_local_session(SMALLEST_MODEL) as session:
        story = await interrupt_a_long_answer(session)
        answer = await session.run("What is the capital of France?")

    assert story.status == "interrupted"
    assert "Paris" in answer.text


async def test_the_server_refuses_a_request_without_its_key():
    async with (
        open_local_server(cache=CACHE) as server,
        httpx.AsyncClient(trust_env=False) as client,
    ):
        response = await client.post(f"{server.base_url}/responses", json={"input": "Hello"})

    assert response.status_code == 401


async def test_a_damaged_gguf_is_reported_in_the_words_of_the_server(tmp_path):
    (tmp_path / "bad.gguf").write_text("This is no model.")

    with pytest.raises(LocalModelError, match="invalid magic"):
        async with open_local_server(tmp_path / "bad.gguf", cache=CACHE):
            pass


@dataclasses.dataclass
class Capital:
    city: str


async def test_the_default_model_gives_a_structured_answer_and_goes_on_after_a_compaction():
    async with (
        open_local_server(cache=CACHE) as server,
        open_session(
            server.client(), store=MemoryStore(), model_facts={"": ModelFacts(compact_at=400)}
        ) as session,
    ):
        first = await session.run("What is the capital of France?", output_type=Capital)
        compaction = await session.compact()
        second = await session.run("And that of Norway?", output_type=Capital)

    assert ("Paris" in first.output.city, "Oslo" in second.output.city) == (True, True)
    assert compaction.status == "completed"
    assert session.history[1].kind == "summary"
