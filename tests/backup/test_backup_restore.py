"""Restoring a profile or a session, from hermesd's backups and from other files."""

import json
import re
import shlex
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from stores import (
    MESSAGES_EACH,
    SESSIONS,
    add_session,
    append,
    assert_sound,
    backups,
    damaged_copies,
    edit,
    history,
    junk,
    leftovers,
    overwrite,
    pages,
    seed,
)

from harness import BIN, query, wait_for
from harness.hermes import hermes


def identity(database):
    inodes = [path.stat().st_ino for path in sorted(database.parent.glob("state.db*"))]
    return inodes, query(database, "PRAGMA application_id")


def test_a_restore_switches_connected_clients_over_sticks_and_can_be_undone(stopped, home):
    old = history(seed(home, "schema31"))
    daemon, done, acknowledged = stopped.start(), threading.Event(), []
    backup = daemon.json("backup", "create")["id"]
    add_session(daemon, "later", "written after the backup")
    before = identity(daemon.db)

    def keep_writing():
        while not done.wait(0.005):
            acknowledged.extend(append(daemon, "s00", "during"))

    writer = threading.Thread(target=keep_writing)
    with closing(sqlite3.connect(f"{daemon.db.as_uri()}?mode=ro", uri=True)) as reader:
        assert reader.execute("SELECT count(*) FROM sessions").fetchone() == (SESSIONS + 1,)
        writer.start()
        try:
            assert "--yes" in daemon.ctl("backup", "restore", status=1).stderr
            result = daemon.json("backup", "restore", backup, "--yes")
            assert writer.is_alive()
        finally:
            done.set()
            writer.join()
        assert reader.execute("SELECT count(*) FROM sessions").fetchone() == (SESSIONS,)
    assert (result["sessions_restored"], result["sessions_replaced"]) == (SESSIONS, SESSIONS + 1)
    assert identity(daemon.db) == before

    daemon.kill()
    daemon.start()
    assert [row for row in history(daemon.db)[1] if "during" not in row] == old[1]
    assert_sound(daemon.db)
    during = "SELECT id FROM messages WHERE content = 'during'"
    after = query(daemon.db, during)
    daemon.ctl("backup", "restore", result["kept_backup"], "--yes")
    assert query(daemon.db, "SELECT content FROM messages WHERE session_id = 'later'") == [
        ("written after the backup",)
    ]
    # Each acknowledged write is in the restored store or in the copy of the one it replaced.
    assert [id for (id,) in query(daemon.db, during) + after] == acknowledged
    assert not leftovers(home)


def test_a_running_hermes_carries_on_across_a_restore(stopped, home):
    seed(home, "schema31")
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    code = f"""
        import subprocess
        db.append_message("s01", "user", "before the restore")
        subprocess.run(["{BIN / "hermesctl"}", "backup", "restore", "--yes"], check=True)
        db.append_message("s01", "user", "after the restore")
        result = [message["content"] for message in db.get_messages("s01")][{MESSAGES_EACH}:]
    """
    assert hermes("schema31").bridged().db(home, code) == ["after the restore"]


def test_a_wal_left_by_a_crash_is_never_replayed_on_a_restored_store(stopped, home):
    database = seed(home, "schema31")
    old, leaf = history(database), pages(database, "messages")[3]
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    add_session(daemon, "later", "only in the WAL")
    before = identity(database)
    daemon.kill()
    assert (home / "state.db-wal").stat().st_size > 0
    overwrite(database, leaf, junk())

    daemon.start()
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as reader:
        assert reader.execute("SELECT count(*) FROM sessions").fetchone() == (SESSIONS + 1,)
        result = daemon.json("backup", "restore", "--yes")
        assert reader.execute("SELECT count(*) FROM sessions").fetchone() == (SESSIONS,)
    [copy] = damaged_copies(home)
    assert result["kept_damaged"] == [str(copy.parent)]
    assert b"only in the WAL" in copy.with_name("state.db-wal").read_bytes()
    assert identity(database) == before
    daemon.kill()
    daemon.start()
    assert history(database) == old
    assert_sound(database)
    append(daemon, "s00", "writes work again")


def test_cron_jobs_come_back_and_stay(stopped, home):
    seed(home)
    daemon = stopped.start()

    def names():
        return [job["name"] for job in json.loads((home / "cron/jobs.json").read_text())["jobs"]]

    daemon.ctl("cron", "create", "every 2h", "water the plants", "--name", "old")
    assert daemon.json("backup", "create")["cron_jobs"] == 1
    daemon.ctl("cron", "remove", "old", "--yes")
    daemon.ctl("cron", "create", "every 3h", "feed the cat", "--name", "new")
    add_session(daemon, "later")

    result = daemon.json("backup", "restore", "--only", "cron", "--yes")
    daemon.ctl("cron", "pause", "old")
    assert names() == ["old"]
    assert len(history(daemon.db)[0]) == SESSIONS + 1
    daemon.ctl("backup", "restore", result["kept_backup"], "--yes")
    assert names() == ["new"]


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_one_session_comes_back_with_its_chain_and_nothing_else_changes(stopped, home, version):
    database = seed(home, version)
    edit(
        database,
        """UPDATE sessions SET end_reason = 'compression' WHERE id = 's03';
           UPDATE sessions SET parent_session_id = 's03' WHERE id = 's04'""",
    )
    old = history(database)
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    list(daemon.rpc("Sessions/DeleteSessions", session_ids=["s03", "s04", "s09"]))
    add_session(daemon, "later", "keep me")

    assert "is ambiguous" in daemon.ctl("backup", "restore", "--session", "s0", status=1).stderr
    result = daemon.json("backup", "restore", "--session", "s04")
    assert (result["sessions_restored"], result["kept_backup"]) == (2, None)
    sessions, messages = history(database)
    assert [row for row in sessions if row[0] != "later"] == [row for row in old[0] if row[0] != "s09"]
    assert messages[:-1] == [row for row in old[1] if row[1] != "s09"]
    assert "keep me" in messages[-1]

    append(daemon, "s04", "a turn to take back")
    result = daemon.json("backup", "restore", "--session", "s04", "--yes")
    assert (result["messages_replaced"], history(database)) == (MESSAGES_EACH + 1, [sessions, messages])
    assert daemon.json("backup", "verify", result["kept_backup"])["messages"] == len(messages) + 1
    daemon.ctl("sessions", "repair", "--check-only")


def test_a_dry_run_changes_nothing_and_profiles_stay_apart(stopped, home):
    seed(home)
    work = seed(home / "profiles/work")
    daemon = stopped.start()
    backup = daemon.json("-p", "work", "backup", "create")["id"]
    add_session(daemon, "later", profile="work")
    add_session(daemon, "later")
    assert "no backup" in daemon.ctl("backup", "restore", backup, "--yes", status=1).stderr
    assert "Would restore" in daemon.ctl("-p", "work", "backup", "restore", "--dry-run").stdout
    assert (len(history(work)[0]), backups(daemon, "-p", "work")) == (SESSIONS + 1, [backup])
    daemon.ctl("-p", "work", "backup", "restore", "--yes")
    assert [len(history(database)[0]) for database in (work, daemon.db)] == [SESSIONS, SESSIONS + 1]


def test_the_remedy_for_a_deleted_database_works_when_pasted(stopped, home):
    seed(home)
    daemon = stopped.start()
    add_session(daemon, "later", "acknowledged")
    before = history(daemon.db)
    daemon.db.unlink()
    remedy = wait_for(lambda: daemon.findings().get("store_damaged"))["remedy"]
    assert "backup restore" in daemon.json("sessions", "repair", status=1)["remedy"]
    daemon.ctl(*shlex.split(re.search(r"`hermesctl (backup restore [^`]+)`", remedy)[1]), "--yes")
    assert history(daemon.db) == before
    assert "store_damaged" not in daemon.findings()
    append(daemon, "later", "writes work again")


def test_a_plain_file_with_another_page_size_and_a_bad_index_is_restored_and_left_alone(daemon, tmp_path):
    add_session(daemon, "replaced")
    file = seed(tmp_path / "elsewhere")
    edit(file, "PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM")
    wanted = history(file)
    overwrite(file, pages(file, "messages_fts_data")[2], junk(1024))
    found = file.read_bytes()
    daemon.ctl("backup", "restore", file, "--yes")
    assert history(daemon.db) == wanted
    assert_sound(daemon.db)
    assert file.read_bytes() == found


def test_the_zips_and_snapshots_of_hermes_are_restored(stopped, home, tmp_path):
    source = tmp_path / "source"
    wanted = history(seed(source))
    edit(seed(source / "profiles/work"), "DELETE FROM messages WHERE id > 7")
    hermes().run(source, "backup", "--output", tmp_path / "hermes.zip")
    hermes().run(source, "backup", "--quick")
    [snapshot] = (source / "state-snapshots").iterdir()
    shutil.copytree(source / "profiles", home / "profiles")
    daemon = stopped.start()
    for path in (tmp_path / "hermes.zip", snapshot):
        add_session(daemon, "replaced")
        daemon.ctl("backup", "restore", path, "--yes")
        assert history(daemon.db) == wanted
    assert daemon.json("-p", "work", "backup", "restore", tmp_path / "hermes.zip", "--yes")["messages_restored"] == 7
