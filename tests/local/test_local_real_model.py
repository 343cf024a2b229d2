"""The real set-up and the real models. Run with `pytest -m real_model`."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest

from trio_agent.local import DEFAULT_MODEL, LocalModelError, open_local_server

pytestmark = pytest.mark.real_model

CACHE = Path.home() / ".trio-agent" / "local"


def function(name, description, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "name": name, "description": description, "parameters": parameters}


MULTIPLY = function("multiply", "Multiply two whole numbers.", a="integer", b="integer")
GET_TIME = function("get_time", "Get the local time in a city.", city="string")
EXEC = function("exec_command", "Run a shell command.", cmd="string")


def message(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


@asynccontextmanager
async def open_client(model=DEFAULT_MODEL):
    async with open_local_server(model, cache=CACHE) as server:
        headers = {"Authorization": f"Bearer {server.api_key}"}
        async with httpx.AsyncClient(
            base_url=server.base_url, headers=headers, timeout=120, trust_env=False
        ) as client:
            yield client


async def ask(client, items, tools=()):
    body = {"input": items, "tools": tools, "max_output_tokens": 100}
    [item] = (await client.post("/responses", json=body)).raise_for_status().json()["output"]
    return item


@pytest.mark.parametrize(
    ("tools", "prompt", "arguments", "output"),
    [
        ([MULTIPLY, GET_TIME], "What is 1234 times 5678?", {"a": 1234, "b": 5678}, "7006652"),
        ([GET_TIME, MULTIPLY], "What time is it in Oslo?", {"city": "Oslo"}, "14:05"),
        ([EXEC], "Run the command `uname -s`.", {"cmd": "uname -s"}, "Linux"),
    ],
)
async def test_the_default_model_calls_a_tool_and_uses_its_result(tools, prompt, arguments, output):
    async with open_client() as client:
        call = await ask(client, [message("user", prompt)], tools)
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": output}
        answer = await ask(client, [message("user", prompt), call, result], tools)

    assert (call["name"], json.loads(call["arguments"])) == (tools[0]["name"], arguments)
    assert output in answer["content"][0]["text"]


@pytest.mark.parametrize("model", [DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"])
async def test_a_small_model_answers_after_an_interrupt(model):
    items = [
        message("user", "Tell me a long story about a lighthouse."),
        message("assistant", "Once upon a time, there"),
        message("user", "<turn_aborted>The user interrupted the turn.</turn_aborted>"),
        message("user", "What is the capital of France?"),
    ]
    async with open_client(model) as client:
        answer = await ask(client, items)

    assert "Paris" in answer["content"][0]["text"]


async def test_the_server_refuses_a_request_without_its_key():
    async with open_client() as client:
        del client.headers["Authorization"]
        response = await client.post("/responses", json={"input": "Hello"})

    assert response.status_code == 401


async def test_a_damaged_gguf_is_reported_in_the_words_of_the_server(tmp_path):
    (tmp_path / "bad.gguf").write_text("This is no model.")

    with pytest.raises(LocalModelError, match="invalid magic"):
        async with open_local_server(tmp_path / "bad.gguf", cache=CACHE):
            pass
