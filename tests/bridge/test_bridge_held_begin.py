"""In a turn's transactions, BEGIN IMMEDIATE travels with the statement after it."""

import pytest

from harness import query
from harness.hermes import VERSIONS, hermes

HOLDING = """
    import sqlite3, threading
    conn = db._conn
    conn._bridge.may_hold_begin.add(threading.get_ident())
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_an_append_sends_no_begin_of_its_own_and_other_writes_do(daemon, version):
    code = """
        db.create_session("s", "cli")
        session, replies = db._conn._bridge, []
        note = session._note
        session._note = lambda reply: replies.append(reply.trace) or note(reply)
        db._conn.set_trace_callback(lambda sql: None)
        db.append_message("s", "user", "hello")
        result = [replies[0]]
        replies.clear()
        db._execute_write(lambda conn: conn.execute("SELECT 1"))
        result.append(replies[0])
    """
    append, other = hermes(version).bridged().db(daemon.home, code)
    assert (append[0], len(append)) == ("BEGIN IMMEDIATE", 2)
    assert other == ["BEGIN IMMEDIATE"]
    assert query(daemon.db, "SELECT content FROM messages") == [("hello",)]


@pytest.mark.parametrize("first", ["SELECT nothing", "", "SELECT 1", "INSERT INTO state_meta VALUES (1)"])
def test_the_transaction_begins_whatever_its_first_statement_does(daemon, first):
    code = f"""
    conn.execute("BEGIN IMMEDIATE")
    try:
        conn.execute({first!r})
    except sqlite3.OperationalError as error:
        assert "locked" not in str(error)
    result = conn._bridge.holds_write_slot
    conn.execute("INSERT INTO state_meta VALUES ('a', 'undone')")
    conn.rollback()
    """
    assert hermes().bridged().db(daemon.home, HOLDING + code) is True
    assert query(daemon.db, "SELECT key FROM state_meta WHERE value = 'undone'") == []


def test_a_begin_that_failed_fails_the_whole_transaction(daemon):
    code = """
    import os
    other = sqlite3.connect(os.environ["HERMES_HOME"] + "/state.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    conn.execute("PRAGMA busy_timeout = 0")
    conn.execute("BEGIN IMMEDIATE")
    result = []
    for sql in ("INSERT INTO state_meta VALUES ('a', 'x')", "INSERT INTO state_meta VALUES ('b', 'x')", "COMMIT"):
        try:
            conn.execute(sql)
        except sqlite3.OperationalError as error:
            result.append(str(error))
        other.rollback()
    conn.rollback()
    conn.execute("BEGIN IMMEDIATE")
    conn.execute("INSERT INTO state_meta VALUES ('c', 'x')")
    conn.commit()
    """
    assert hermes().bridged().db(daemon.home, HOLDING + code) == ["database is locked"] * 3
    assert query(daemon.db, "SELECT key FROM state_meta WHERE value = 'x'") == [("c",)]
