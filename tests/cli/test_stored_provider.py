"""A stored thread goes on with the provider that it had."""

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


def going_on(folder, provider, **chosen):
    source = ConfigSource(folder=folder, **{"overrides": (), "flags": {}} | chosen)
    turn = TurnStarted(turn_id="turn", model="qwen", provider=provider)
    config, _ = source.going_on_from(turn).load()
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
        (None, {}, ("openai", "usual")),
    ],
)
def test_only_an_explicit_choice_moves_a_thread(stored, chosen, wanted, home, tmp_path):
    (home / "config.toml").write_text(MINE.format("http://localhost:1"))
    (home / "away.config.toml").write_text('model_provider = "ollama"')

    assert going_on(tmp_path, stored, **chosen) == wanted


def test_a_provider_that_is_gone_is_named(tmp_path):
    with pytest.raises(ConfigError, match="last used the provider 'gone'"):
        going_on(tmp_path, "gone")
