"""Whatever read meets damage, the same thing follows: writes stop, or the search index is rebuilt."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from stores import PAGE, append, assert_sound, overwrite, pages, seed

from harness import wait_for
from harness.daemon import RpcError
from harness.hermes import hermes


def zero_a_leaf(database, table):
    leaves = pages(database, table)
    overwrite(database, leaves[len(leaves) // 2], bytes(PAGE))


def assert_stopped(daemon):
    assert "sessions repair" in wait_for(lambda: daemon.findings().get("store_damaged"))["remedy"]
    with pytest.raises(RpcError) as refused:
        append(daemon, "s00", "late")
    assert refused.value.reason == "STORE_DAMAGED"
    daemon.ctl("status", status=1)
    daemon.ctl("doctor", status=1)


@pytest.mark.parametrize(
    "command",
    [
        ("backup", "create"),
        ("sessions", "export", "-"),
        ("sessions", "search", "lantern", "--limit", "1000"),
        ("insights", "--days", "36500"),
        ("sql", "SELECT max(content) FROM messages"),
        ("db", "vacuum"),
        ("doctor", "--deep"),
        ("sessions", "repair", "--check-only"),
    ],
    ids=lambda command: "-".join(command[:2]),
)
def test_a_damaged_table_stops_writes_across_restarts(stopped, home, command):
    zero_a_leaf(seed(home), "messages")
    daemon = stopped.start()
    daemon.ctl(*command, status=None)
    assert_stopped(daemon)
    assert_stopped(daemon.restart())


def test_damage_is_not_forgotten_when_the_first_opening_fails(stopped, home):
    zero_a_leaf(seed(home), "messages")
    stopped.start().ctl("doctor", "--deep", status=1)
    stopped.stop()
    obstacle = home / "state.db-shm"
    obstacle.unlink(missing_ok=True)
    obstacle.mkdir()
    daemon = stopped.start()
    daemon.ctl("sql", "SELECT 1", status=1)
    obstacle.rmdir()
    wait_for(lambda: daemon.ctl("sql", "SELECT 1", status=None).returncode == 0, timeout=10)
    assert_stopped(daemon)


def test_so_does_damage_that_hermes_meets_on_its_own_read_only_connection(stopped, home):
    zero_a_leaf(seed(home, "schema31"), "messages")
    daemon = stopped.start()
    read = """
        import pathlib, sys
        from hermes_state import SessionDB
        SessionDB(pathlib.Path(sys.argv[1]), read_only=True).export_all()
    """
    assert "store_damaged" not in daemon.findings()
    hermes("schema31").bridged().python(home, read, daemon.db, status=1)
    assert_stopped(daemon)


def test_remembered_damage_ends_with_a_repair_or_a_sound_file(stopped, home, tmp_path):
    sound = shutil.copy(seed(home), tmp_path)
    for cure in ("repair", "replace"):
        zero_a_leaf(stopped.db, "messages")
        stopped.start().ctl("backup", "create", status=1)
        stopped.stop()
        stopped.db.touch()
        assert_stopped(stopped.start())
        if cure == "repair":
            stopped.ctl("sessions", "repair", status=None)
        stopped.stop()
        if cure == "replace":
            shutil.copy(sound, stopped.db)
        assert append(stopped.start(), "s00", "again") and "store_damaged" not in stopped.findings()
        stopped.stop()


@pytest.mark.parametrize("fault", ["jobs.json", "executions.db", "messages_fts_trigram_data"])
def test_a_backup_with_faults_says_so_until_one_has_none(stopped, home, fault):
    seed(home)
    (home / "cron").mkdir()
    jobs, ledger = home / "cron/jobs.json", home / "cron/executions.db"
    if fault == "jobs.json":
        jobs.write_text('{"jobs": [] "updated_at": null}')
    elif fault == "executions.db":
        with closing(sqlite3.connect(ledger)) as conn, conn:
            conn.execute("CREATE TABLE old_runs (text)")
            conn.executemany("INSERT INTO old_runs VALUES (?)", [("x" * 1000,)] * 50)
        zero_a_leaf(ledger, "old_runs")
    else:
        zero_a_leaf(stopped.db, fault)
    daemon = stopped.start()

    for command in ("create", "list"):
        said = daemon.ctl("backup", command)
        assert "had faults" in said.stdout and "verified" not in said.stdout and fault in said.stderr
    assert fault in daemon.restart().findings()["backup_had_faults"]["message"]

    if fault == "jobs.json":
        jobs.write_text('{"jobs": []}')
    elif fault == "executions.db":
        assert daemon.findings()["store_damaged"]["subject"] == "cron/executions.db"
        daemon.ctl("sessions", "repair", status=None)
    else:
        assert "is being rebuilt" in daemon.log
        wait_for(lambda: not {"fts_index", "fts_rebuilding"} & {f["id"] for f in daemon.json("doctor")["findings"]})
    assert "verified" in daemon.ctl("backup", "create").stdout
    assert "backup_had_faults" not in daemon.restart().findings()
    assert_sound(daemon.db)
