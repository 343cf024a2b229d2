import os
import uuid

import pytest
from postgres_server import find_programs, run_postgres


@pytest.fixture(scope="session")
def postgres():
    if find_programs() is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    with run_postgres() as server:
        yield server


@pytest.fixture
def conninfo(postgres):
    """Leads to an empty schema, whose name is also that of its connections."""
    name = f"test_{uuid.uuid4().hex}"
    postgres.execute(f"CREATE SCHEMA {name}")
    return f"{postgres.conninfo} options=-csearch_path={name} application_name={name}"
