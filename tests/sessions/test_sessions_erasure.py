"""Deleted text leaves the files, while the daemon runs."""

import sqlite3
from contextlib import closing

import pytest

from harness import wait_for
from harness.hermes import hermes

MARKER = "Forget-Me-Now"


def hits(daemon, text=MARKER):
    return sum(path.read_bytes().count(text.encode()) for path in daemon.home.glob("state.db*"))


@pytest.fixture
def told(daemon):
    """A daemon whose main file and WAL both hold the marker."""
    for session in ("kept", "told"):
        daemon.ctl("sessions", "create", "--id", session)
    daemon.ctl("sessions", "append", "kept", "Remember-Me")
    daemon.ctl("sessions", "append", "told", f"{MARKER} " * 600)
    daemon.ctl("sql", "--write", "UPDATE sessions SET ended_at = 2, started_at = 1")
    daemon.ctl("db", "checkpoint")
    daemon.ctl("sessions", "append", "told", f"once more: {MARKER}")
    assert hits(daemon) > 500
    return daemon


@pytest.mark.parametrize(
    "remove",
    [
        lambda daemon: hermes().bridged().db(daemon.home, "assert db.delete_session('told')"),
        lambda daemon: daemon.ctl("sessions", "delete", "told", "--yes"),
        lambda daemon: [
            daemon.ctl("sql", "--write", "UPDATE messages SET timestamp = 1 WHERE session_id = 'told'"),
            daemon.ctl("sessions", "prune", "--yes"),
        ],
        lambda daemon: daemon.ctl("sql", "--write", "UPDATE messages SET content = '' WHERE session_id = 'told'"),
    ],
    ids=["Hermes", "delete", "prune", "overwrite"],
)
def test_removed_text_leaves_the_files(told, remove):
    remove(told)
    wait_for(lambda: hits(told) == 0)
    assert hits(told, "Remember-Me")


def test_it_leaves_once_a_reader_has_let_go(told):
    with closing(sqlite3.connect(f"{told.db.as_uri()}?mode=ro", uri=True)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM messages")
        told.ctl("sessions", "delete", "told", "--yes")
        told.ctl("db", "checkpoint", status=None)
        assert reader.execute("SELECT count(*) FROM messages WHERE session_id = 'told'").fetchone() == (2,)
    wait_for(lambda: hits(told) == 0)


def test_its_words_leave_the_index_when_that_is_merged(told):
    told.ctl("sql", "--write", "DELETE FROM messages WHERE session_id = 'told'")
    wait_for(lambda: hits(told) == 0)
    assert hits(told, "forget")
    hermes().bridged().db(told.home, "db.optimize_fts()")
    wait_for(lambda: hits(told, "forget") == 0)
