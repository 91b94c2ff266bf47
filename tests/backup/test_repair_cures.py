"""Which cure repair picks, what it keeps, and what it says when there is none."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from stores import (
    MESSAGES_EACH,
    SESSIONS,
    add_session,
    append,
    appending,
    assert_sound,
    damaged_copies,
    history,
    junk,
    overwrite,
    pages,
    seed,
)

from harness import query, wait_for
from harness.hermes import hermes


def test_check_only_gives_the_verdict_and_changes_nothing(stopped, home):
    database = seed(home)
    assert "healthy" in stopped.start().ctl("sessions", "repair", "--check-only").stdout
    assert stopped.json("sessions", "repair")["action"] == "none"
    stopped.stop()
    overwrite(database, pages(database, "messages")[5], junk())
    found = database.read_bytes()
    report = stopped.start().json("sessions", "repair", "--check-only", status=1)
    assert any(problem.startswith("transcript") for problem in report["problems"])
    stopped.stop()
    assert (database.read_bytes(), (home / "state.db-wal").read_bytes(), damaged_copies(home)) == (found, b"", [])


def test_a_damaged_search_index_is_rebuilt_while_a_client_writes(stopped, home):
    database = seed(home, "schema31")
    old = history(database)[1]
    overwrite(database, pages(database, "messages_fts_trigram_docsize")[0], junk())
    daemon = stopped.start()
    stream = daemon.rpc("Backups/RepairStore")
    next(stream)
    with appending(daemon) as acknowledged:
        [report] = [reply["result"] for reply in stream if reply.get("result", {}).get("database") == "state.db"]
    assert report["healthy"] and report["action"] != "salvaged"
    messages = history(database)[1]
    assert (messages[: len(old)], [row[0] for row in messages[len(old) :]]) == (old, acknowledged)
    assert_sound(database)


def test_gaps_are_filled_from_the_backup_but_deleted_sessions_stay_deleted(stopped, home):
    database = seed(home, "schema31")
    daemon = stopped.start()
    backup = daemon.json("backup", "create")["id"]
    list(daemon.rpc("Sessions/DeleteSessions", session_ids=["s01"]))
    add_session(daemon, "later", "newer than the backup")
    wanted = history(database)
    daemon.stop()
    for offset in pages(database, "messages")[:6] + pages(database, "sessions")[:1]:
        overwrite(database, offset, junk())

    report = daemon.start().json("sessions", "repair")
    assert (report["action"], report["backup"], report["messages_lost"]) == ("salvaged", backup, 0)
    assert report["messages_from_backup"] > 0 and report["sessions_from_backup"] > 0
    assert history(database) == wanted
    daemon.ctl("sessions", "repair")
    assert len(damaged_copies(home)) == 1

    daemon.stop()
    code = 'db.append_message("s02", "user", "xylophone"); result = len(db.search_messages("xylophone"))'
    assert hermes("schema31").db(home, code) == 1


def test_losses_are_reported_and_messages_keep_a_session(stopped, home):
    database = seed(home)
    for offset in (pages(database, "messages")[20], pages(database, "sessions")[0]):
        overwrite(database, offset, junk())
    said = stopped.start().ctl("sessions", "repair").stdout
    [(placeholders,)] = query(database, "SELECT count(*) FROM sessions WHERE source = 'recovered'")
    lost = SESSIONS * MESSAGES_EACH - len(history(database)[1])
    assert placeholders > 1 and lost > 1
    assert f"Lost: {placeholders} sessions and {lost} messages\n" in said
    assert query(database, "PRAGMA foreign_key_check") == []


@pytest.mark.parametrize("restarts", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_a_hopeless_store_gets_one_copy_and_a_lasting_verdict(stopped, home, tmp_path, restarts):
    database = seed(home)
    good = shutil.copy(database, tmp_path / "good.db")
    found = junk(database.stat().st_size // 8)
    database.write_bytes(found)
    for restart in range(restarts):
        daemon = stopped.start()
        assert restart == 0 or "backup restore" in daemon.findings()["repair_failed"]["remedy"]
        assert daemon.json("sessions", "repair", status=1)["action"] == "failed"
        daemon.stop()
        os.utime(database)
    assert [path.read_bytes() for path in (database, *damaged_copies(home))] == [found, found]

    stopped.start().ctl("backup", "restore", good, "--yes")
    assert not {"repair_failed", "store_damaged"} & set(stopped.restart().findings())
    assert len(damaged_copies(home)) == 1


def test_a_sound_file_put_in_place_under_the_daemon_is_just_reopened(daemon, home, tmp_path):
    add_session(daemon, "replaced")
    other = seed(tmp_path / "other")
    wanted = history(other)
    other.replace(daemon.db)
    wait_for(lambda: "store_damaged" in daemon.findings())
    daemon.ctl("sessions", "repair", "--check-only", status=1)
    assert daemon.json("sessions", "repair")["action"] == "reopened"
    assert (history(daemon.db), damaged_copies(home)) == (wanted, [])
    append(daemon, "s00", "writes work again")


def test_the_other_databases_are_repaired_and_do_not_stop_a_backup(stopped, home):
    seed(home)
    shared = home / "shared-state.db"
    with closing(sqlite3.connect(shared)) as conn:
        conn.executescript(
            """CREATE TABLE hosted_rooms (name TEXT, room_id TEXT PRIMARY KEY) WITHOUT ROWID;
               INSERT INTO hosted_rooms VALUES ('Kitchen', 'r1')"""
        )
    overwrite(shared, 0, junk(100))
    daemon = stopped.start()
    assert "shared-state.db" in daemon.json("backup", "create")["notes"][0]
    actions = {other["database"]: other["action"] for other in daemon.json("sessions", "repair")["other_databases"]}
    assert actions["shared-state.db"] == "salvaged"
    assert query(shared, "SELECT * FROM hosted_rooms") == [("Kitchen", "r1")]
