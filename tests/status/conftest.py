import subprocess

import pytest
from bridge.conftest import python  # noqa: F401 - a fixture


@pytest.fixture
def sleeper():
    """Starts processes that do nothing but live."""
    started = []

    def start():
        started.append(subprocess.Popen(["sleep", "600"]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
