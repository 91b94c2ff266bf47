import pytest

from harness.install import Machine


@pytest.fixture
def machine(home):
    with Machine(home) as machine:
        yield machine
