"""The daemon never has two openings of one file: closing the older would drop the locks of the newer."""

import subprocess
import sys
import time

import pytest
from upkeep_stores import append, assert_whole

from harness import wait_for


def assert_fenced(daemon):
    assert daemon.store()["state"] == "STORE_STATE_OWNED"
    write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    assert b"locked" in subprocess.run([sys.executable, "-c", write, daemon.db], capture_output=True).stderr


def test_a_change_of_journal_mode_waits_for_other_upkeep(store):
    daemon = store().start()
    steps = iter(daemon.rpc("Maintenance/OptimizeIndex", rebuild=True))
    next(steps)
    assert daemon.json("db", "journal-mode", "delete")["mode"] == "delete"
    assert list(steps)[-1]["result"]["rebuilt"]
    assert_fenced(daemon)
    assert_whole(daemon)


@pytest.mark.slow
def test_a_read_that_cannot_be_stopped_keeps_the_store_from_being_opened_again(store):
    daemon = store().start()
    # SQLite cannot interrupt one call of a function, and this one takes a quadratic time.
    search = "SELECT instr(printf('%.*c', 2 * {0}, 'a'), printf('%.*c', {0}, 'a') || 'b')".format
    began = time.monotonic()
    daemon.ctl("sql", search(150_000))
    endless = search(int(150_000 * (30 / (time.monotonic() - began)) ** 0.5))
    with subprocess.Popen(daemon.command("sql", endless), env=daemon.env, stderr=subprocess.DEVNULL):
        time.sleep(2)
        assert "did not stop" in daemon.ctl("db", "journal-mode", "delete", status=1).stderr
    wait_for(lambda: daemon.ctl("sessions", "list", status=None).returncode == 0, timeout=120)
    append(daemon)
    assert_fenced(daemon)
    assert_whole(daemon)
