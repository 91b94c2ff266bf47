"""Files deleted or replaced under a running daemon."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import BIN, paused, query, wait_for
from harness.daemon import Daemon, RpcError
from harness.hermes import hermes
from harness.writes import Writers, append, check_store, contents, create


def side(daemon, suffix):
    return daemon.db.with_name(f"state.db{suffix}")


def paste(daemon, remedy, command):
    """Run the hermesctl command in a remedy that starts with `command`."""
    daemon.ctl(*shlex.split(re.search(f"`hermesctl ({command}[^`]*)`", remedy)[1]), *["--yes"] * ("restore" in command))


@pytest.fixture
def other_store(tmp_path):
    with Daemon(tmp_path / "other") as other:
        create(other.start())
        append(other, "from the other store")
    return other.db


def swap_in_an_empty_wal(daemon):
    side(daemon, "-wal").unlink()
    side(daemon, "-wal").touch()


def unlink_but_keep_a_hard_link(daemon):
    os.link(side(daemon, "-wal"), daemon.home / "kept")
    side(daemon, "-wal").unlink()


@pytest.mark.parametrize(
    "remove",
    [
        lambda daemon: side(daemon, "-wal").unlink(),
        lambda daemon: side(daemon, "-shm").unlink(),
        lambda daemon: [side(daemon, suffix).unlink() for suffix in ("-wal", "-shm")],
        swap_in_an_empty_wal,
        unlink_but_keep_a_hard_link,
    ],
    ids=["wal", "shm", "both", "swapped", "hard-link"],
)
def test_removed_side_files_cost_no_write(daemon, remove):
    with Writers(daemon) as writers:
        writers.wait_for_more()
        remove(daemon)
        wait_for(lambda: "wal_removed" in daemon.findings())
        writers.wait_for_more()
    assert not writers.errors
    with (
        pytest.raises(sqlite3.OperationalError, match="locked"),
        closing(sqlite3.connect(daemon.db, timeout=0)) as conn,
    ):
        conn.execute("BEGIN IMMEDIATE")
    daemon.kill()
    check_store(daemon.db, writers.acknowledged)


def test_a_deleted_wal_is_noticed_without_any_call_and_despite_a_reader(daemon):
    create(daemon)
    with closing(sqlite3.connect(f"{daemon.db.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sessions").fetchall()
        append(daemon, "only in the WAL")
        side(daemon, "-wal").unlink()
        wait_for(lambda: "wal_removed" in daemon.log)
    daemon.kill()
    assert contents(daemon.start().db) == ["only in the WAL"]


def test_a_connection_made_just_after_the_wal_was_deleted_waits_for_the_new_one(daemon):
    create(daemon)
    script = """
        import os, sqlite3, threading
        path = os.environ["HERMES_HOME"] + "/state.db"
        holder = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        holder.execute("INSERT INTO state_meta VALUES ('a', 'x')")
        holder.execute("CREATE TABLE only_in_the_wal (x)")
        holder.execute("BEGIN IMMEDIATE")  # keeps the daemon from renewing the files for a moment
        os.unlink(path + "-wal")
        threading.Timer(0.5, holder.rollback).start()
        with sqlite3.connect(path) as conn:
            conn.execute("INSERT INTO state_meta VALUES ('b', 'x')")
    """
    hermes().bridged().python(daemon.home, script)
    assert query(daemon.db, "SELECT key FROM state_meta WHERE value = 'x'") == [("a",), ("b",)]


def test_the_first_typed_calls_after_the_wal_was_deleted_wait_for_the_new_one(daemon):
    script = """
        import os, sqlite3, subprocess, sys, time
        path = os.environ["HERMES_HOME"] + "/state.db"
        holder = sqlite3.connect(path, isolation_level=None)
        holder.execute("CREATE TABLE only_in_the_wal (x)")
        holder.execute("BEGIN IMMEDIATE")  # keeps the daemon from renewing the files for a moment
        os.unlink(path + "-wal")
        calls = [subprocess.Popen([sys.argv[1], "sessions", verb]) for verb in ("create", *["list"] * 4)]
        time.sleep(0.5)
        holder.rollback()
        assert [call.wait() for call in calls] == [0] * 5
    """
    hermes().bridged().python(daemon.home, script, BIN / "hermesctl")
    assert query(daemon.db, "SELECT count(*) FROM sessions") == [(1,)]


def test_a_deleted_database_is_saved_and_can_be_put_back(daemon):
    create(daemon)
    append(daemon, "precious")
    with paused(daemon.process):
        for path in daemon.home.glob("state.db*"):
            path.unlink()
    remedy = wait_for(lambda: daemon.findings().get("store_damaged"))["remedy"]
    with pytest.raises(RpcError, match="deleted or replaced"):
        append(daemon, "refused")
    assert not daemon.db.exists()
    paste(daemon, remedy, "backup restore")
    append(daemon, "again")
    assert contents(daemon.db) == ["precious", "again"]


def test_a_file_renamed_over_the_database_never_meets_the_old_wal(daemon, other_store):
    create(daemon)
    append(daemon, "precious")
    other_store.rename(daemon.db)
    remedy = wait_for(lambda: daemon.findings().get("store_damaged"))["remedy"]
    [saved] = daemon.home.glob("hermesd/rescued/*/state.db")
    assert contents(saved) == ["precious"]
    paste(daemon, remedy, "sessions repair")
    assert contents(daemon.db) == ["from the other store"]


def test_a_file_copied_over_the_database_is_left_as_it_came(daemon, other_store):
    create(daemon)
    append(daemon, "only in the WAL")
    shutil.copyfile(other_store, daemon.db)
    assert "wrote into" in wait_for(lambda: daemon.findings().get("store_damaged"))["message"]
    with pytest.raises(RpcError, match="wrote into"):
        append(daemon, "refused")
    daemon.stop()
    assert daemon.db.read_bytes() == other_store.read_bytes()
    [wal] = daemon.home.glob("hermesd/rescued/*/state.db-wal")
    assert b"only in the WAL" in wal.read_bytes()
    assert contents(daemon.start().db) == ["from the other store"]


def test_a_database_moved_in_with_its_wal_keeps_it(daemon, tmp_path):
    with Daemon(tmp_path / "other") as other:
        create(other.start())
        append(other, "only in its WAL")
        other.kill()
    with paused(daemon.process):
        for name in ("state.db", "state.db-wal"):
            (other.home / name).rename(daemon.home / name)
    paste(daemon, wait_for(lambda: daemon.findings().get("store_damaged"))["remedy"], "sessions repair")
    assert contents(daemon.db) == ["only in its WAL"]


def test_a_paused_export_does_not_keep_the_store_from_recovering(daemon):
    create(daemon)
    daemon.stop()
    with closing(sqlite3.connect(daemon.db)) as conn, conn:
        row = "INSERT INTO messages (session_id, role, reasoning, timestamp) VALUES ('s', 'user', ?, 1)"
        conn.executemany(row, [["x" * 1_000_000]] * 40)
    export = daemon.start().command("sessions", "export", "-")
    with subprocess.Popen(export, env=daemon.env, stdout=subprocess.PIPE) as paused:
        paused.stdout.read(1)
        side(daemon, "-shm").unlink()
        wait_for(lambda: "wal_removed" in daemon.findings())
        append(daemon, "carries on")
        paused.kill()


def test_a_wal_is_not_dropped_in_silence_when_its_file_comes_back(daemon, tmp_path):
    create(daemon)
    daemon.kill()
    daemon.db.rename(tmp_path / "away")
    assert daemon.start().store()["state"] == "STORE_STATE_DAMAGED"
    (tmp_path / "away").rename(daemon.db)
    wait_for(lambda: "rescued" in daemon.findings()["store_damaged"]["message"])
    assert daemon.store()["state"] == "STORE_STATE_DAMAGED"
    assert list(daemon.home.glob("hermesd/rescued/*/state.db-wal"))


def test_touching_the_database_changes_nothing(daemon):
    create(daemon)
    daemon.db.touch()
    append(daemon, "fine")
    assert daemon.store()["state"] == "STORE_STATE_OWNED"


def test_junk_written_into_the_database_stops_writes_and_keeps_the_wal(daemon):
    create(daemon)
    append(daemon, *[f"old {number}" * 100 for number in range(100)])
    daemon.restart()
    create(daemon, "only in the WAL")
    [(page,)] = query(daemon.db, "SELECT rootpage FROM sqlite_master WHERE name = 'messages'")
    with daemon.db.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xaa" * 4096)
    wait_for(lambda: "store_damaged" in daemon.findings())
    with pytest.raises(RpcError, match="damaged"):
        append(daemon, "refused")
    assert query(daemon.db, "SELECT count(*) FROM sessions") == [(2,)]
