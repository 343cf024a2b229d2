import ssl

import pytest
import trustme


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test may reach the user's own threads, config, key or server."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TRIO_AGENT_HOME", str(folder))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    return folder


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The user's home folder."""
    folder = tmp_path / "user"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def tls():
    """The contexts of a server and of a client that trusts it."""
    authority = trustme.CA()
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client
