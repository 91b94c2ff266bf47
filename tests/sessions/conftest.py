import functools
import json
import shutil
from pathlib import Path

import pytest
from schema32 import Store

from harness.hermes import hermes


@pytest.fixture(scope="session")
def written_by(tmp_path_factory):
    """For a release: a home that it wrote with `scenario.py`, and what it read back."""

    @functools.cache
    def write(version):
        home = tmp_path_factory.mktemp("scenario") / "home"
        home.mkdir()
        printed = hermes(version).python(home, Path(__file__).with_name("scenario.py").read_text())
        return home, json.loads(printed.splitlines()[-1])

    return write


@pytest.fixture
def history(stopped, written_by):
    """Puts a release's scenario in the home of a stopped daemon, and gives that release's answers."""

    def install(version):
        source, answers = written_by(version)
        for file in source.glob("state.db*"):
            shutil.copy(file, stopped.home)
        return answers

    return install


@pytest.fixture(scope="session")
def schema31_store(tmp_path_factory):
    home = tmp_path_factory.mktemp("schema31") / "home"
    home.mkdir()
    hermes("schema31").db(home, "pass")
    return home / "state.db"


@pytest.fixture
def store(stopped, schema31_store):
    return Store(stopped.db, schema31_store)
