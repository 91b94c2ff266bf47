import pytest

from harness.daemon import Daemon


@pytest.fixture
def home(tmp_path):
    """An empty Hermes home."""
    path = tmp_path / "home"
    path.mkdir()
    return path


@pytest.fixture
def stopped(home):
    """A daemon on `home` that the test starts itself, once it has prepared the home."""
    with Daemon(home) as daemon:
        yield daemon


@pytest.fixture
def daemon(stopped):
    """A running daemon on `home`."""
    return stopped.start()
