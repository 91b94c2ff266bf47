"""Backup, restore and repair of a store that uses a rollback journal instead of a WAL."""

import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
from stores import (
    SESSIONS,
    add_session,
    append,
    appending,
    assert_sound,
    damaged_copies,
    edit,
    history,
    junk,
    leftovers,
    overwrite,
    pages,
    seed,
)

from harness import query


@pytest.fixture
def database(home):
    path = seed(home, "schema31")
    edit(path, "PRAGMA journal_mode = DELETE")
    (home / "config.yaml").write_text("database:\n  journal_mode: delete\n")
    return path


def assert_in_service(daemon):
    append(daemon, "s00", "writes work")
    assert (daemon.store()["journal_mode"], daemon.store()["state"]) == ("delete", "STORE_STATE_OWNED")
    assert not list(daemon.home.glob("state.db-[ws]*")) and not leftovers(daemon.home)
    assert_sound(daemon.db)
    with closing(sqlite3.connect(daemon.db, timeout=0)) as outside, pytest.raises(sqlite3.OperationalError):
        outside.execute("BEGIN IMMEDIATE")


def crash_in_a_transaction(database):
    """Leave the file half changed, beside the hot journal that undoes it."""
    journal = database.with_name("state.db-journal")
    with closing(sqlite3.connect(database)) as conn:
        conn.execute("PRAGMA cache_size = 5")
        conn.execute("UPDATE messages SET content = 'never committed'")
        left = {path: path.read_bytes() for path in (database, journal)}
    assert b"never committed" in left[database]
    for path, content in left.items():
        path.write_bytes(content)


def test_a_backup_and_its_restore_lose_no_write(stopped, database):
    old, during = history(database)[1], "SELECT id FROM messages WHERE content = 'during'"
    daemon = stopped.start()
    backup = daemon.json("backup", "create")["id"]
    add_session(daemon, "later", "written after the backup")
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=60)) as reader:
        assert reader.execute("SELECT count(*) FROM sessions").fetchall() == [(SESSIONS + 1,)]
        with appending(daemon) as acknowledged:
            daemon.ctl("backup", "verify", daemon.json("backup", "create")["id"])
            kept = daemon.json("backup", "restore", backup, "--yes")["kept_backup"]
        assert reader.execute("SELECT count(*) FROM sessions").fetchall() == [(SESSIONS,)]
    assert [row for row in history(database)[1] if "during" not in row] == old
    after = query(database, during)
    daemon.ctl("backup", "restore", kept, "--session", "later")
    assert query(database, "SELECT count(*) FROM messages WHERE session_id = 'later'") == [(1,)]
    daemon.ctl("backup", "restore", kept, "--yes")
    assert [id for (id,) in query(database, during) + after] == acknowledged
    assert_in_service(daemon)


@pytest.mark.parametrize("cure", [("sessions", "repair"), ("backup", "restore", "--yes")], ids=["repair", "restore"])
@pytest.mark.parametrize("where", ["header", "leaf"])
def test_a_damaged_store_is_replaced_and_keeps_its_mode(stopped, home, database, cure, where):
    wanted = history(database)
    stopped.start().ctl("backup", "create")
    stopped.stop()
    overwrite(database, *((0, junk(100)) if where == "header" else (pages(database, "messages")[5], junk())))
    found = database.read_bytes()
    daemon = stopped.start()
    daemon.ctl("backup", "create", status=1)
    daemon.ctl("doctor", "--deep", status=1)
    daemon.ctl(*cure)
    assert (history(database), [copy.read_bytes() for copy in damaged_copies(home)]) == (wanted, [found])
    assert_in_service(daemon)


def test_a_search_index_is_rebuilt(stopped, database):
    overwrite(database, pages(database, "messages_fts_data")[2], junk())
    daemon = stopped.start()
    assert daemon.json("sessions", "repair")["action"] != "salvaged"
    assert_in_service(daemon)


def test_salvage_undoes_the_transaction_that_a_crash_cut_short(stopped, database):
    wanted = history(database)
    crash_in_a_transaction(database)
    overwrite(database, 0, junk(100))
    daemon = stopped.start()
    assert daemon.json("sessions", "repair")["action"] == "salvaged"
    assert history(database) == wanted
    assert_in_service(daemon)


def test_so_does_a_restore_from_a_zip_of_the_folder(stopped, home, database, tmp_path):
    wanted, copy = history(database), tmp_path / "copy"
    shutil.copytree(home, copy)
    crash_in_a_transaction(copy / "state.db")
    with zipfile.ZipFile(tmp_path / "home.zip", "w") as archive:
        for path in copy.iterdir():
            archive.write(path, f".hermes/{path.name}")
    daemon = stopped.start()
    add_session(daemon, "replaced")
    daemon.ctl("backup", "restore", tmp_path / "home.zip", "--yes")
    assert history(database) == wanted
    assert_in_service(daemon)
