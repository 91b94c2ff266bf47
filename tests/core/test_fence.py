"""While the daemon owns a database, other SQLite processes read it but cannot write."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from harness import query, wait_for
from harness.writes import Writers, append, check_store, contents, create, set_journal_mode

INSERT = "INSERT INTO state_meta VALUES ('outside', 'x')"
both_modes = pytest.mark.parametrize("mode", ["wal", "delete"])


def outside(database, *statements):
    """Run statements in this process, which is not the daemon; return the last one's rows."""
    with closing(sqlite3.connect(database, timeout=0.05, isolation_level=None)) as conn:
        return [conn.execute(statement).fetchall() for statement in statements][-1]


@contextmanager
def holder(database, *statements):
    """Another process that runs statements and keeps the file open. Yields it; a line ends it."""
    code = f"""
import sqlite3
conn = sqlite3.connect({str(database)!r}, isolation_level=None)
for statement in {statements!r}: conn.execute(statement).fetchall()
print(flush=True)
conn.execute(input())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@both_modes
def test_outsiders_read_but_cannot_write(stopped, mode):
    set_journal_mode(stopped, mode)
    daemon = stopped.start()
    create(daemon)
    append(daemon, "hello")
    assert (daemon.store()["state"], daemon.store()["journal_mode"]) == ("STORE_STATE_OWNED", mode)

    other_mode = {"wal": "delete", "delete": "wal"}[mode]
    for attempt in (
        [INSERT],
        ["BEGIN IMMEDIATE"],
        ["BEGIN EXCLUSIVE"],
        ["VACUUM"],
        [f"PRAGMA journal_mode = {other_mode}"],
        ["PRAGMA locking_mode = EXCLUSIVE", INSERT],
    ):
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            outside(daemon.db, *attempt)
    if mode == "wal":
        before = daemon.db.read_bytes()
        for kind in ("PASSIVE", "FULL", "RESTART", "TRUNCATE"):
            assert outside(daemon.db, f"PRAGMA wal_checkpoint({kind})") == [(1, -1, -1)]
        assert daemon.db.read_bytes() == before

    append(daemon, "still mine")
    assert outside(daemon.db, "SELECT content FROM messages") == [("hello",), ("still mine",)]
    assert outside(daemon.db, "PRAGMA journal_mode") == [(mode,)]
    assert daemon.stop() == 0
    outside(daemon.db, INSERT)


@both_modes
def test_outside_reads_are_consistent_under_load(stopped, mode):
    set_journal_mode(stopped, mode)
    daemon = stopped.start()
    with Writers(daemon, pause=0.002) as writers:
        for _ in range(40):
            writers.wait_for_more(2)
            counted = "SELECT (SELECT count(*) FROM messages), total(message_count) FROM sessions"
            [(rows, counter)] = query(daemon.db, counted)
            assert rows == counter
    assert not writers.errors


@both_modes
def test_every_acknowledged_write_survives_a_kill(stopped, mode):
    set_journal_mode(stopped, mode)
    daemon = stopped.start()
    with Writers(daemon, count=8, retry=True) as writers:
        for _ in range(4):
            writers.wait_for_more(40)
            daemon.kill()
            check_store(daemon.db, list(writers.acknowledged))
            daemon.start()
    daemon.stop()
    check_store(daemon.db, writers.acknowledged)


def test_a_hot_journal_is_rolled_back_before_the_fence_hides_it(stopped):
    set_journal_mode(stopped, "delete")
    create(stopped.start())
    stopped.stop()
    spill = (
        "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('s', 'user', hex(randomblob(99999)), 1)"
    )
    with holder(stopped.db, "PRAGMA cache_size = 1", "BEGIN", spill):
        pass
    assert stopped.db.with_name("state.db-journal").exists()
    assert contents(stopped.start().db) == []


def test_a_store_in_use_is_shared_until_its_writer_leaves(daemon):
    create(daemon)
    daemon.stop()
    with holder(daemon.db, "BEGIN IMMEDIATE", INSERT) as earlier:
        daemon.start()
        assert daemon.store()["state"] == "STORE_STATE_SHARED"
        assert f"pid {earlier.pid}" in daemon.findings()["store_shared"]["message"]

        with subprocess.Popen(daemon.command("sessions", "append", "s", "waited"), env=daemon.env) as waiting:
            assert [row["id"] for row in daemon.json("sessions", "list")] == ["s"]
            assert waiting.poll() is None
            earlier.communicate(b"COMMIT\n")
        assert waiting.returncode == 0

    wait_for(lambda: daemon.store()["state"] == "STORE_STATE_OWNED")
    assert "store_shared" not in daemon.findings()
    assert contents(daemon.db) == ["waited"]
    assert query(daemon.db, "SELECT value FROM state_meta WHERE key = 'outside'") == [("x",)]
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        outside(daemon.db, "BEGIN IMMEDIATE")


def test_force_does_not_wait_for_a_holder(daemon):
    daemon.stop()
    with holder(daemon.db, "SELECT * FROM sessions") as earlier:
        assert daemon.start("--force").store()["state"] == "STORE_STATE_OWNED"
        assert f"pid {earlier.pid}" in daemon.findings()["outside_writer"]["message"]


def test_a_later_writer_is_a_finding_and_a_reader_is_not(daemon):
    with closing(sqlite3.connect(f"{daemon.db.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("SELECT * FROM sessions").fetchall()
        with holder(daemon.db, "SELECT * FROM sessions") as writer:
            finding = wait_for(lambda: daemon.findings().get("outside_writer"))
            assert finding["message"].count("pid ") == 1 and f"pid {writer.pid}" in finding["message"]
        wait_for(lambda: "outside_writer" not in daemon.findings())


def test_a_rollback_journal_store_becomes_wal_unless_pinned(stopped):
    set_journal_mode(stopped, "delete")
    create(stopped.start())
    assert stopped.restart().store()["journal_mode"] == "delete"
    (stopped.home / "config.yaml").write_text("database:\n\tjournal_mode: delete\n")
    assert stopped.restart().store()["journal_mode"] == "delete"
    assert "config.yaml is not valid YAML" in stopped.log
    (stopped.home / "config.yaml").unlink()
    assert stopped.restart().store()["journal_mode"] == "wal"
    assert (stopped.home / "hermesd/converted/state.db").exists()


def test_a_clean_stop_leaves_everything_in_the_main_file(daemon, tmp_path):
    create(daemon)
    append(daemon, "kept")
    assert daemon.stop() == 0
    assert daemon.db.with_name("state.db-wal").stat().st_size == 0
    assert contents(shutil.copy(daemon.db, tmp_path / "alone.db")) == ["kept"]


def test_starting_reading_and_stopping_write_nothing(daemon):
    create(daemon)
    append(daemon, "hello")
    daemon.stop()

    def files():
        return [(path.read_bytes(), path.stat().st_ino) for path in (daemon.db, daemon.db.with_name("state.db-wal"))]

    before = files()
    daemon.start()
    for command in ("list", "show s", "search hello", "stats", "export -"):
        daemon.ctl("sessions", *command.split())
    daemon.ctl("insights")
    daemon.ctl("status")
    assert files() == before
    daemon.stop()
    assert files() == before


def test_the_wal_shrinks_once_a_long_reader_is_gone(daemon):
    wal = daemon.db.with_name("state.db-wal")
    create(daemon)
    with closing(sqlite3.connect(f"{daemon.db.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sessions").fetchall()
        for number in range(50):
            create(daemon, f"big-{number}", system_prompt="x" * 1_000_000)
        assert wal.stat().st_size > 50_000_000
    wait_for(lambda: wal.stat().st_size <= 10_000_000)


def test_the_wal_stays_bounded_under_constant_load(daemon):
    for number in range(80):
        create(daemon, f"big-{number}", system_prompt="x" * 1_000_000)
        assert daemon.db.with_name("state.db-wal").stat().st_size < 60_000_000
