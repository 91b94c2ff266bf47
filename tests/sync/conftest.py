import pytest

from harness.machines import Machines
from harness.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def machines(postgres, tmp_path):
    with Machines(tmp_path, postgres.new_database()) as machines:
        yield machines
