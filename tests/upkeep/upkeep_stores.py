"""Filling, hurting and checking stores, and a client that appends meanwhile."""

import random
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

from harness import query

MESSAGES = 1200
DAY = 86400


def edit(database, script):
    """Change a database that no daemon owns."""
    with closing(sqlite3.connect(database)) as conn:
        conn.executescript(script)


def fill(database):
    """Twelve ended sessions, `s0` the newest and each ten days older than the last. Every message says "needle"."""
    rng = random.Random(1)
    with closing(sqlite3.connect(database)) as conn, conn:
        for n in range(12):
            then = time.time() - (10 * n + 1) * DAY
            session = (f"s{n}", "cron" if n % 2 else "cli", then, then)
            conn.execute("INSERT INTO sessions (id, source, started_at, ended_at) VALUES (?, ?, ?, ?)", session)
            for m in range(MESSAGES // 12):
                text = "needle 数据库连接 " + " ".join(f"w{rng.randrange(5000)}" for _ in range(60))
                row = (f"s{n}", "tool" if m % 5 == 4 else "user", text, then)
                conn.execute("INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, ?, ?, ?)", row)


def smash(database, table):
    """Overwrite the root page of a table."""
    [(page,)] = query(database, "SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    [(size,)] = query(database, "PRAGMA page_size")
    with open(database, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xab" * size)


def count(database, what):
    return query(database, f"SELECT count(*) FROM {what}")[0][0]


def rebuilding(database):
    markers = "state_meta WHERE key LIKE '%high_water' OR key IN ('fts_stale', 'hermesd.fts_pages_abandoned')"
    trash = "sqlite_master WHERE name LIKE 'fts_v22_trash%'"
    return bool(query(database, f"SELECT 1 FROM {markers} UNION ALL SELECT 1 FROM {trash}"))


def assert_whole(daemon):
    """Stop the daemon, and have another build of SQLite compare each index with the messages."""
    assert daemon.stop() == 0
    with closing(sqlite3.connect(daemon.db)) as conn:
        assert conn.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        for table in ("messages_fts", "messages_fts_trigram"):
            conn.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('integrity-check', 1)")
    assert not rebuilding(daemon.db)
    assert count(daemon.db, "messages_fts('needle')") == count(daemon.db, "messages")


def append(daemon, text="needle from a client"):
    return daemon.rpc("Sessions/AppendMessages", session_id="s0", messages=[{"role": "user", "content": text}])


@contextmanager
def appending(daemon):
    """Append throughout the block. No append may fail, and each must be there afterwards."""
    before, done, acknowledged, failures = count(daemon.db, "messages"), threading.Event(), [], []

    def loop():
        try:
            while not done.wait(0.005):
                acknowledged.append(append(daemon))
        except Exception as error:
            failures.append(error)

    acknowledged.append(append(daemon))
    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert not failures
    assert count(daemon.db, "messages") == before + len(acknowledged)


@contextmanager
def holding(database, *statements, mode="ro", python=sys.executable, env=None, argv=()):
    """Another process that has run these statements and keeps its connection. Gives its pid."""
    code = (
        f"import sqlite3\nconn = sqlite3.connect('{database.as_uri()}?mode={mode}', uri=True, isolation_level=None)\n"
        f"for sql in {statements!r}: conn.execute(sql).fetchall()\nprint(flush=True)\ninput()"
    )
    script = database.parent.parent / "holder.py"
    script.write_text(code)
    with subprocess.Popen([python, script, *argv], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        try:
            assert process.stdout.readline()
            yield process.pid
        finally:
            process.communicate(b"\n")


def findings(report):
    return {finding["id"]: finding for finding in report["findings"]}
