"""A stored thread goes on with the provider that it had."""

from urllib.parse import urlsplit

import pytest
from commands import trio_agent

from trio_agent import TurnStarted
from trio_agent.cli.config import ConfigError
from trio_agent.cli.source import ConfigSource
from trio_agent.testing import ScriptedModel, serve

MINE = 'model = "usual"\nmodel_providers.mine.base_url = "{}"'


async def test_exec_records_the_provider_and_a_fork_goes_back_to_it(server, home):
    async with serve(ScriptedModel(then="Done.")) as mine:
        (home / "config.toml").write_text(MINE.format(mine.base_url))
        await trio_agent("exec", "-c", "model_provider=mine", "-m", "qwen", "Secret")
        await trio_agent("exec", "fork", "--last", "More")

    assert [each["model"] for each in mine.model.requests] == ["qwen", "qwen"]
    assert not server.model.requests


async def test_a_thread_leaves_its_server_only_for_one_that_is_named(server):
    server.model.then = "Done."
    async with serve(ScriptedModel(then="Done.")) as mine:
        await trio_agent("exec", "--base-url", mine.base_url, "Secret")
        refused = await trio_agent("exec", "resume", "--last", "More")
        assert (refused.status, server.model.requests) == (2, [])
        assert f"'openai@{urlsplit(mine.base_url).netloc}'" in refused.err

        await trio_agent("exec", "resume", "--last", "--base-url", server.base_url, "More")
    assert (len(mine.model.requests), len(server.model.requests)) == (1, 1)


@pytest.mark.parametrize("stored", ["openai", None])
def test_a_thread_with_no_stored_address_is_not_moved_in_silence(stored, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:secret@localhost:1/v1?key=secret")
    warnings, turn = [], TurnStarted(turn_id="turn", model="gpt-5", provider=stored)
    ConfigSource(folder=tmp_path, overrides=(), flags={}).going_on_from(turn, warnings.append)

    assert [each.partition(", and ")[2] for each in warnings] == ["now uses 'openai@localhost:1'."]


def going_on(folder, provider, **chosen):
    source = ConfigSource(folder=folder, **{"overrides": (), "flags": {}} | chosen)
    turn = TurnStarted(turn_id="turn", model="qwen", provider=provider)
    config, _ = source.going_on_from(turn, pytest.fail).load()
    return config.model_provider, config.model


@pytest.mark.parametrize(
    ("stored", "chosen", "wanted"),
    [
        ("mine", {}, ("mine", "qwen")),
        ("mine", {"flags": {"model": "other"}}, ("mine", "other")),
        ("mine", {"overrides": ("model_provider=openai",)}, ("openai", "usual")),
        ("mine", {"profile": "away"}, ("ollama", "usual")),
        ("mine", {"local": True}, ("local", "")),
        ("local", {}, ("local", "")),
        ("openai@a:1", {"overrides": ("openai_base_url=http://b",)}, ("openai", "usual")),
        ("openai", {}, ("openai", "usual")),
    ],
)
def test_only_an_explicit_choice_moves_a_thread(stored, chosen, wanted, home, tmp_path):
    (home / "config.toml").write_text(MINE.format("http://localhost:1"))
    (home / "away.config.toml").write_text('model_provider = "ollama"')

    assert going_on(tmp_path, stored, **chosen) == wanted


def test_a_provider_that_is_gone_is_named(tmp_path):
    with pytest.raises(ConfigError, match="last used the provider 'gone'"):
        going_on(tmp_path, "gone")
