import pytest

from trio_agent.testing import ScriptedModel, serve


@pytest.fixture
async def server(monkeypatch, tmp_path):
    """A scripted server that the command finds by default. Tests fill in its replies."""
    monkeypatch.chdir(tmp_path)
    async with serve(ScriptedModel()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        yield server
