"""Real daemons, real Hermes and a mock model, for the end-to-end tests and the benchmarks."""

import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("HERMESD_BIN") or Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")) / "debug")
CACHE = Path(os.environ.get("TEST_CACHE", Path.home() / ".cache/hermesd-tests"))

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def wait_for(condition, timeout=120):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return result


def freeze(process):
    """Stop a child process, and return once every thread of it has stopped."""
    process.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


@contextmanager
def paused(process):
    """A child process sees all that the block does as one step."""
    freeze(process)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def query(database, sql, *parameters):
    """Read a database from outside the daemon."""
    with closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True, timeout=30)) as conn:
        return conn.execute(sql, parameters).fetchall()


def is_fenced(database):
    with closing(sqlite3.connect(database, timeout=0)) as conn:
        try:
            conn.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


def environment(home, **extra):
    """An environment in which nothing leads to the real home or service manager of whoever runs the tests."""
    user_home = Path(home).parent / "user"
    user_home.mkdir(parents=True, exist_ok=True)
    base = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "UTC", "HOME": user_home, "HERMES_HOME": home}
    return {name: str(value) for name, value in {**base, **extra}.items() if value is not None}
