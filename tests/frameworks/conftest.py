import pytest
from support.postgres import Postgres, find_programs
from support.programs import unavailable


@pytest.fixture(scope="session")
def restartable_postgres():
    """Other tests share `postgres`, so that one must not be stopped. A test leaves this one running."""
    if not find_programs():
        unavailable("PostgreSQL is not installed")
    with Postgres(fsync="off") as server:
        yield server
