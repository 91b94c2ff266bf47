"""Real daemons, real Hermes and a mock model, for the end-to-end tests and the benchmarks."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("HERMESD_BIN") or Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")) / "debug")
CACHE = Path(os.environ.get("TEST_CACHE", Path.home() / ".cache/hermesd-tests"))

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def wait_for(condition, timeout=60):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return result


def query(database, sql, *parameters):
    """Read a database from outside the daemon."""
    with closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True, timeout=30)) as conn:
        return conn.execute(sql, parameters).fetchall()


def environment(home, **extra):
    """An environment in which nothing leads to the real home or service manager of whoever runs the tests."""
    user_home = Path(home).parent / "user"
    user_home.mkdir(parents=True, exist_ok=True)
    base = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "UTC", "HOME": user_home, "HERMES_HOME": home}
    return {name: str(value) for name, value in {**base, **extra}.items() if value is not None}
