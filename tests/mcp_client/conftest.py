import pytest
from mcp_rig import Fake


@pytest.fixture
def fake(tmp_path):
    return Fake(tmp_path)
