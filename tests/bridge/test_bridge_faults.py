"""Restarts, crashes, and clients that stall."""

import json
import os
import random
import select
import signal
import socket
import threading
import time
from contextlib import suppress

import pytest

from harness import BIN, freeze, query, wait_for

KEYS = "SELECT key FROM state_meta WHERE key NOT LIKE 'hermesd.%' ORDER BY rowid"
ROLLED_BACK = "OperationalError: database is locked: hermesd rolled the transaction back"


def put(key):
    return f"db.execute(\"INSERT INTO state_meta VALUES ('{key}', '')\").rowcount"


def keys(daemon):
    return [key for (key,) in query(daemon.db, KEYS)]


def test_a_connection_outlives_a_restart_with_its_settings_and_counters(daemon, python):
    run = python()
    run("db = sqlite3.connect(STATE, isolation_level=None)")
    run("db.executescript('PRAGMA foreign_keys = ON; PRAGMA busy_timeout = 77')")
    run(put("before"))
    state = "db.execute('SELECT *, total_changes(), last_insert_rowid() FROM pragma_foreign_keys').fetchone()"
    before = run(state)
    daemon.kill()
    run.begin(state)
    daemon.start()
    assert run.result() == before
    assert before[:2] == [1, 1]
    assert run("db.execute('PRAGMA busy_timeout').fetchone()") == [77]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_the_rest_of_a_lost_transaction_never_runs_on_its_own(daemon, python, stop):
    run = python()
    run("db = sqlite3.connect(STATE, isolation_level=None); db.execute('BEGIN IMMEDIATE')")
    run(put("first half"))
    daemon.stop(stop)
    daemon.start()
    for attempt in (put("second half"), "db.execute('SELECT 1')", "db.executescript('SELECT 1')", "db.commit()"):
        assert run.fails(attempt).startswith(ROLLED_BACK)
        assert run("db.in_transaction")
    run("db.rollback()")
    run(put("again"))
    assert keys(daemon) == ["again"]


def test_a_stop_lets_a_transaction_finish(daemon, python):
    run = python()
    run("db = sqlite3.connect(STATE)")
    run(put("under way"))
    daemon.process.terminate()
    wait_for(lambda: not daemon.socket.exists())
    run("db.commit()")
    assert daemon.process.wait(60) == 0
    assert keys(daemon) == ["under way"]


def test_with_the_daemon_gone_for_good_nothing_is_written(daemon, python):
    run = python(HERMESD_WAIT="0.3")
    run("db = sqlite3.connect(STATE)")
    daemon.stop()
    time.sleep(0.1)  # the bridge trusts a stream that answered within the last 50 ms
    for attempt in (put("lost"), "sqlite3.connect(STATE)"):
        error = run.fails(attempt)
        assert error.startswith("OperationalError: hermesd is not running")
        assert not any(word in error for word in ("locked", "busy", "disk", "malformed"))
    (daemon.home / "hermesd/setup.json").write_text(json.dumps({"service": "systemd-user", "root": str(daemon.home)}))
    assert "hermesd is not running" in python(HERMESD_WAIT="0").fails("sqlite3.connect(STATE)")
    assert keys(daemon) == []


class Cutter:
    """Relays a socket to the daemon, and on request cuts the connection instead of passing on a reply."""

    def __init__(self, daemon, path):
        self.daemon, self.path, self.cut_after, self.cuts = daemon, path, None, 0
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client, server = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
            server.connect(str(self.daemon.socket))
            threading.Thread(target=self.relay, args=(client, server), daemon=True).start()

    def relay(self, client, server):
        with client, server, suppress(ConnectionError):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                (server if source is client else client).sendall(data)
                if source is client and self.cut_after and self.cut_after[0] in data:
                    condition, self.cut_after = self.cut_after[1], None
                    wait_for(condition)
                    self.cuts += 1
                    return


@pytest.fixture
def cutter(daemon, tmp_path_factory):
    return Cutter(daemon, tmp_path_factory.mktemp("s") / "s")


def test_a_commit_whose_answer_is_lost_happens_once(daemon, python, cutter):
    run = python(HERMESD_SOCKET=cutter.path)
    run("db = sqlite3.connect(SHARED, isolation_level=None); db.execute('CREATE TABLE t(n)')")

    def lose_answer(marker, code, rows):
        cutter.cut_after = marker, lambda: query(daemon.home / "shared-state.db", "SELECT count(*) FROM t") >= [(rows,)]
        cuts = cutter.cuts
        run.begin(code)
        answer = run.answer()
        assert cutter.cuts == cuts + 1
        return answer

    assert lose_answer(b"INSERT", "(c := db.execute('INSERT INTO t VALUES (1), (2)')).rowcount, c.lastrowid", 2) == {
        "value": [2, 2]
    }
    run("db.execute('BEGIN'); db.execute('INSERT INTO t VALUES (3)')")
    assert lose_answer(b"COMMIT", "db.commit(), db.in_transaction", 3) == {"value": [None, False]}
    run("db.execute('SAVEPOINT s'); db.execute('INSERT INTO t VALUES (4)')")
    assert "value" in lose_answer(b"RELEASE", "db.execute('RELEASE s')", 4)
    assert lose_answer(b"INSERT", "db.executemany('INSERT INTO t VALUES (?)', [(5,), (6,)]).rowcount", 6) == {
        "value": 2
    }
    assert "was committed" in lose_answer(b"INSERT", "db.execute('INSERT INTO t VALUES (7) RETURNING n')", 7)["text"]

    # The script is cut off in its slow statement, and goes on from the last one that committed.
    slow = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 2000000) SELECT count(*) FROM c"
    last = "INSERT INTO t SELECT 8 + foreign_keys FROM pragma_foreign_keys"
    script = f"PRAGMA foreign_keys = ON; INSERT INTO t VALUES (8); {slow}; {last}"
    assert "value" in lose_answer(b"PRAGMA", f"db.executescript({script!r})", 8)
    assert run("[n for (n,) in db.execute('SELECT n FROM t')], db.total_changes") == [list(range(1, 10)), 9]


APPEND = """
from hermes_state import SessionDB
db, acknowledged = SessionDB(), 0
db.create_session(name := f"writer{os.getpid()}", "cli")
def append_until_told():
    global acknowledged
    while not os.path.exists("stop"):
        db.append_message(name, "user", f"message {acknowledged}")
        acknowledged += 1
    return name, acknowledged
"""


@pytest.mark.parametrize("rounds", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_hermes_loses_and_doubles_nothing_across_kills_and_restarts(daemon, python, tmp_path, rounds):
    writers = [python("0.19.0"), python("0.19.0"), python("schema31")]
    for writer in writers:
        writer(APPEND)
    for writer in writers:
        writer.begin("append_until_told()")
    rng = random.Random(1)

    def counts():
        return [count for (count,) in query(daemon.db, "SELECT message_count FROM sessions ORDER BY id")]

    for _ in range(rounds):
        # Every writer gets on between two kills: the bridge gives up on a request that five of them have cut off.
        goals = [count + rng.randrange(2, 7) for count in counts()]
        wait_for(lambda goals=goals: all(count >= goal for count, goal in zip(counts(), goals, strict=True)))
        daemon.stop(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        daemon.start()
    (tmp_path / "stop").touch()
    for name, acknowledged in [writer.result() for writer in writers]:
        stored = query(daemon.db, "SELECT content FROM messages WHERE session_id = ? ORDER BY id", name)
        assert stored == [(f"message {n}",) for n in range(acknowledged)]
        assert query(daemon.db, "SELECT message_count FROM sessions WHERE id = ?", name) == [(acknowledged,)]


def test_a_process_frozen_in_a_transaction_is_evicted_and_named(daemon, python):
    frozen, other = python(), python()
    pid = frozen("os.getpid()")
    frozen("db = sqlite3.connect(STATE)")
    frozen(put("frozen"))
    freeze(frozen.process)
    other("db = sqlite3.connect(STATE, timeout=0.1, isolation_level=None)")
    # Neither reading nor DDL that has nothing to do waits for the holder.
    other("db.executescript('CREATE TABLE IF NOT EXISTS sessions(id); CREATE TEMP TABLE t(a); SELECT * FROM sessions')")
    assert "transaction_evicted" not in daemon.findings()

    assert other(put("other")) == 1
    message = daemon.findings()["transaction_evicted"]["message"]
    assert f"pid {pid} (" in message and "python" in message
    os.kill(pid, signal.SIGCONT)
    assert frozen.fails(put("second half")).startswith(ROLLED_BACK)
    assert frozen.fails("db.commit()").startswith(ROLLED_BACK)
    frozen("db.rollback()")
    frozen(put("thawed") + ", db.commit()")
    assert keys(daemon) == ["other", "thawed"]


@pytest.mark.slow
def test_a_trickle_of_statements_does_not_keep_the_write_slot(daemon, python):
    trickling = python()
    trickling("db = sqlite3.connect(STATE); db.execute('BEGIN IMMEDIATE')")
    trickling.begin("while True: db.execute('SELECT 1'); time.sleep(2)")
    daemon.ctl("sql", "--write", "INSERT INTO state_meta VALUES ('next', '')", timeout=60)
    assert "rolled the transaction back" in trickling.answer()["text"]


@pytest.mark.slow
def test_with_a_rollback_journal_an_idle_reader_is_evicted_too(stopped, python):
    (stopped.home / "config.yaml").write_text("database:\n  journal_mode: delete\n")
    daemon, reader = stopped.start(), python()
    reader("db = sqlite3.connect(STATE); db.executescript('BEGIN; SELECT * FROM sessions')")
    assert reader("db.execute('PRAGMA journal_mode = WAL').fetchone()") == ["delete"]
    daemon.ctl("sql", "--write", "INSERT INTO state_meta VALUES ('next', '')", timeout=50)
    assert reader.fails(put("stale")).startswith(ROLLED_BACK)
    reader("db.rollback(); " + put("fresh") + "; db.commit()")
    assert keys(daemon) == ["next", "fresh"]


def test_a_thread_that_waits_for_itself_fails_at_its_own_timeout(daemon, python):
    run = python()
    run("first, db = sqlite3.connect(STATE), sqlite3.connect(STATE, timeout=0.2)")
    run("first.execute(\"INSERT INTO state_meta VALUES ('first', '')\")")
    assert run.fails(put("second")) == "OperationalError: database is locked"
    run("first.commit()")
    assert keys(daemon) == ["first"]
    assert "transaction_evicted" not in daemon.findings()


def test_a_killed_client_leaves_nothing_and_holds_nothing(daemon, python):
    run = python()
    run("db = sqlite3.connect(STATE)")
    run(put("killed"))
    run.begin("db.execute('WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT count(*) FROM c')")
    wait_for(lambda: "running a statement" in [holder["activity"] for holder in daemon.json("doctor")["holders"]])
    run.process.kill()
    daemon.ctl("sql", "--write", "INSERT INTO state_meta VALUES ('next', '')")
    assert keys(daemon) == ["next"]
    assert "transaction_evicted" not in daemon.findings()


def test_a_deleted_wal_costs_no_acknowledged_write(daemon, python):
    run = python()
    run("db = sqlite3.connect(STATE, isolation_level=None)")
    run(put("before"))
    (daemon.home / "state.db-wal").unlink()
    run(put("after"))
    daemon.kill()
    daemon.start()
    assert keys(daemon) == ["before", "after"]


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_broken_search_index_costs_hermes_no_message(daemon, python, version):
    run = python(version)
    run("from hermes_state import SessionDB; db = SessionDB(); db.create_session('s', 'cli')")
    run("db.append_message('s', 'user', 'needle before')")
    daemon.ctl("sql", "--write", "UPDATE messages_fts_data SET block = x'ffffffffffffffffff' WHERE id = 10")
    run("db.append_message('s', 'user', 'needle after')")
    wait_for(lambda: run("len(db.search_messages('needle'))") == 2)
    assert query(daemon.db, "SELECT count(*) FROM messages") == [(2,)]


def test_the_bridge_starts_the_daemon_in_a_home_that_was_set_up_for_that(daemon, python):
    daemon.stop()
    setup = {"service": "on-demand", "hermesd": str(BIN / "hermesd"), "root": str(daemon.home)}
    (daemon.home / "hermesd/setup.json").write_text(json.dumps(setup))
    try:
        python()(f"db = sqlite3.connect(STATE); {put('on demand')}; db.commit()")
        assert daemon.json("sql", "SELECT count(*) AS n FROM state_meta WHERE key = 'on demand'") == [{"n": 1}]
    finally:
        daemon.ctl("daemon", "stop")


@pytest.mark.slow
def test_a_frozen_daemon_does_not_hold_hermes_for_ever(daemon, python):
    run = python(HERMESD_WAIT="1")
    run("db = sqlite3.connect(STATE)")
    run(put("in doubt"))
    freeze(daemon.process)
    assert "whether the last statement took effect is unknown" in run.fails("db.commit()")
    os.kill(daemon.pid, signal.SIGCONT)
    # It may have committed, so nothing must invite Hermes to run it again.
    assert "locked" not in run.fails("db.commit()")
    run(f"db.rollback(); {put('later')}; db.commit()")
    assert keys(daemon) in (["later"], ["in doubt", "later"])
