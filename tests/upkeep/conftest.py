import shutil

import pytest
from upkeep_stores import fill

from harness.hermes import hermes


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    """Stores that real Hermes created, filled by `fill`, by release."""
    made = {}

    def template(version):
        if version not in made:
            home = tmp_path_factory.mktemp("template") / "home"
            home.mkdir()
            hermes(version).db(home, "")
            fill(home / "state.db")
            made[version] = home / "state.db"
        return made[version]

    return template


@pytest.fixture
def store(stopped, templates):
    """Put a release's store in the home of a daemon that has not started yet."""

    def store(version="0.19.0"):
        shutil.copy(templates(version), stopped.db)
        return stopped

    return store
