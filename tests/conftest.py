import pytest


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test may reach the user's own threads, config, key or server."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TRIO_AGENT_HOME", str(folder))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    return folder
