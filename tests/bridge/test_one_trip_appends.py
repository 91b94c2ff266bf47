"""An append travels as one request, and its message is indexed just after the commit."""

import sqlite3
from contextlib import closing

import pytest

from harness import query, wait_for
from harness.hermes import VERSIONS, hermes

OPEN = """
    from hermes_state import SessionDB
    db = SessionDB()
    db.create_session("s", "cli")
    db.append_message("s", "user", "the first needle")
    session, replies = db._conn._bridge, []
    note = session._note
    session._note = lambda reply: replies.append(reply) or note(reply)
"""
TURNS = """
    db.create_session("s", "cli")
    call = [{"id": "c", "type": "function", "function": {"name": "terminal", "arguments": "{}"}}]
    result = []
    for n in range(3):
        result.append(db.append_message("s", "user", f"question {n} 数据库连接"))
        result.append(db.append_message("s", "assistant", None, tool_calls=call))
        result.append(db.append_message("s", "tool", "answer " * 2000, tool_name="terminal", tool_call_id="c"))
        db.update_token_counts("s", input_tokens=10, output_tokens=n, model="m", estimated_cost_usd=0.5)
    db.update_token_counts("unknown", input_tokens=1)
    try:
        db.append_message("nowhere", "user", "lost")
    except Exception as error:
        result.append([type(error).__name__, str(error)])
    result.append([[hit["id"] for hit in db.search_messages(words)] for words in ("question", "terminal", "数据库")])
"""


def has_gap(database):
    return bool(query(database, "SELECT 1 FROM state_meta WHERE key = 'hermesd.fts_gap'"))


def contents(database):
    sessions = (
        "SELECT id, message_count, tool_call_count, input_tokens, output_tokens, estimated_cost_usd FROM sessions"
    )
    indexed = [f"SELECT * FROM {table}_docsize" for table in ("messages_fts", "messages_fts_trigram")]
    return [query(database, sql) for sql in (sessions, "SELECT id, role, content, tool_calls FROM messages", *indexed)]


def assert_indexes_agree(database):
    with closing(sqlite3.connect(database)) as conn:
        for table in ("messages_fts", "messages_fts_trigram"):
            conn.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('integrity-check', 1)")


@pytest.mark.parametrize("version", VERSIONS)
def test_turns_leave_what_they_leave_in_stock_hermes(stopped, version, tmp_path):
    hermes(version).db(stopped.home, "")
    daemon = stopped.start()
    (tmp_path / "stock").mkdir()
    assert hermes(version).bridged().db(daemon.home, TURNS) == hermes(version).db(tmp_path / "stock", TURNS)
    daemon.stop()
    assert not has_gap(daemon.db)
    assert contents(daemon.db) == contents(tmp_path / "stock/state.db")
    assert_indexes_agree(daemon.db)


@pytest.mark.parametrize("version", VERSIONS)
def test_an_append_is_one_request_and_every_search_sees_it(daemon, python, version):
    run = python(version)
    run(OPEN)
    run("new = db.append_message('s', 'user', 'another needle')")
    assert run("len(replies)") == 1
    for count in range(3, 8):
        assert (
            run("db.append_message('s', 'user', 'needle %d' % len(replies)) and len(db.search_messages('needle'))")
            == count
        )
    run("db.append_message('s', 'user', 'haystack')")
    reply = daemon.rpc("Sessions/SearchMessages", query="haystack")
    assert (len(reply["hits"]), reply["warnings"]) == (1, [])


def test_hermess_own_backup_has_every_message_indexed(daemon, python, tmp_path):
    run = python()
    run(OPEN + "    from hermes_cli import backup\n    from pathlib import Path\n")
    run(f"db.append_message('s', 'user', 'okapi'); backup._safe_copy_db(Path(STATE), Path('{tmp_path}/copy.db'))")
    assert query(tmp_path / "copy.db", "SELECT count(*) FROM messages_fts('okapi')") == [(1,)]


def test_a_change_that_the_client_did_not_expect_is_met_as_in_stock_hermes(daemon, python):
    run, other = python("schema31"), python("schema31")
    run(OPEN)
    other("from hermes_state import SessionDB; SessionDB().end_session('s', 'compression')")
    assert run.fails("db.append_message('s', 'user', 'too late')").startswith("CompressionSessionClosedError")
    assert run("replies[0].declined")
    assert query(daemon.db, "SELECT content FROM messages") == [("the first needle",)]


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_what_a_kill_leaves_unindexed_is_safe_with_stock_hermes_and_is_indexed_later(stopped, python, version):
    stopped.start()
    run = python(version)
    run(OPEN)

    def killed_before_indexing():
        run(f"db.append_message('s', 'user', 'a late needle'); os.kill({stopped.pid}, signal.SIGKILL)")
        stopped.kill()
        return has_gap(stopped.db) or not stopped.start()

    wait_for(killed_before_indexing)
    run.process.kill()
    run.process.wait()
    stock = """
        db.create_session("other", "cli")
        db.append_message("other", "user", "a stock needle")
        db._execute_write(lambda conn: conn.execute("UPDATE messages SET content = content || ' edited'"))
    """
    hermes(version).db(stopped.home, stock)
    stopped.start()
    wait_for(lambda: not has_gap(stopped.db))
    stopped.stop()
    assert query(stopped.db, "SELECT count(*) FROM messages_fts('needle edited')") == query(
        stopped.db, "SELECT count(*) FROM messages"
    )
    assert_indexes_agree(stopped.db)
