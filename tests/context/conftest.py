import pytest


@pytest.fixture
def project(tmp_path, user):
    """With `user`, so that no test finds the skills of whoever runs it."""
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"
