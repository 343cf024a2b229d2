import pytest


@pytest.fixture
def work(tmp_path):
    """A workspace. Its parent stands for the rest of the machine."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"
