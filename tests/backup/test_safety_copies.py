"""The backups that come unasked, before a migration and before a rule deletes conversations."""

import fcntl
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from bench.upgrade import upgrade
from stores import MESSAGES_EACH, PAGE, SESSIONS, edit, history, overwrite, pages, seed

from harness import needs_root, query, wait_for
from harness.disk import small_disk
from harness.hermes import hermes

ALTER = "ALTER TABLE sessions ADD COLUMN added"
PRUNE = "result = db.maybe_auto_prune_and_vacuum(retention_days=%d, vacuum=False)['pruned']"


def kinds(daemon):
    return [backup["kind"] for backup in daemon.json("backup", "list")]


def configure(daemon, text):
    (daemon.home / "hermesd").mkdir(exist_ok=True)
    (daemon.home / "hermesd/config.toml").write_text(text)


def sessions(daemon):
    return query(daemon.db, "SELECT count(*) FROM sessions")[0][0]


def add_session(daemon, name, days_old, messages=1):
    then = time.time() - days_old * 86400
    session = {"id": name, "source": "cli", "started_at": then, "ended_at": then}
    session["messages"] = [{"role": "user", "content": name, "timestamp": then}] * messages
    daemon.ctl("sessions", "import", "-", input=json.dumps(session))


@contextmanager
def backups_held_up(daemon):
    """As by another backup that is running."""
    folder = daemon.home / "hermesd/backups"
    folder.mkdir(exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(lock)


def test_an_upgrade_is_backed_up_once_and_its_first_prune_is_reported(stopped):
    before = history(seed(stopped.home))
    daemon = stopped.start()
    assert "retention  off" in daemon.ctl("doctor", status=None).stdout
    summary = upgrade(daemon, "0.19.0", "schema31")
    assert summary["pruned_messages"] == SESSIONS * MESSAGES_EACH
    # Setup never saw this Hermes.
    assert "deletes all after 90 days (the default of" in daemon.ctl("doctor", status=None).stdout

    for version in ("0.19.0", "schema31"):
        hermes(version).bridged().db(daemon.home, "")
    assert kinds(daemon) == ["pre-migration"]

    configure(daemon, "[backup]\nkeep = 1\nmax_size_mb = 0\n")
    daemon.restart()
    for _ in range(2):
        daemon.ctl("backup", "create")
    assert kinds(daemon) == ["manual", "pre-migration"]
    assert f"backup restore {summary['backup']}" in daemon.findings()["retention_deleted"]["remedy"]
    daemon.ctl("backup", "restore", summary["backup"], "--yes")
    restored = history(daemon.db)
    assert all(row in restored[table] for table in (0, 1) for row in before[table])


@pytest.mark.parametrize("begin", ["pass", "conn.execute('BEGIN IMMEDIATE')"])
def test_others_write_while_the_client_waits_and_is_told_why(stopped, begin):
    seed(stopped.home)
    daemon, release = stopped.start(), hermes().bridged()
    code = f"import sqlite3\nconn = sqlite3.connect('{daemon.db}')\n{begin}\nconn.execute('{ALTER}')\nconn.commit()"
    columns = "SELECT 1 FROM pragma_table_info('sessions') WHERE name = 'added'"
    with backups_held_up(daemon):
        client = release.popen(daemon.home, release.executable, "-c", code, stderr=subprocess.PIPE)
        assert client.stderr.readline().startswith("hermesd: state.db: taking a backup")
        add_session(daemon, "meanwhile", 0)
        assert not query(daemon.db, columns)
    assert client.communicate() == (None, "") and client.returncode == 0
    assert query(daemon.db, columns)
    [backup] = daemon.json("backup", "list")
    assert (backup["kind"], backup["sessions"]) == ("pre-migration", SESSIONS + 1)
    assert "backing_up_first" not in daemon.findings()


def test_others_wait_between_the_steps_of_a_migration(stopped):
    seed(stopped.home)
    daemon, release = stopped.start(), hermes().bridged()
    code = f"""
import sqlite3, sys
conn = sqlite3.connect('{daemon.db}')
conn.execute('{ALTER}')
conn.execute("CREATE TRIGGER halfway BEFORE INSERT ON messages BEGIN SELECT raise(ABORT, 'not now'); END")
input('halfway\\n')
conn.execute('DROP TRIGGER halfway')
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with release.popen(daemon.home, release.executable, "-c", code, **pipes) as client, ThreadPoolExecutor() as pool:
        assert client.stdout.readline() == "halfway\n"
        messages = [{"role": "user", "content": "meanwhile"}]
        append = pool.submit(daemon.rpc, "Sessions/AppendMessages", session_id="s00", messages=messages)
        wait_for(lambda: append.done() or daemon.store()["queue_depth"])
        print(file=client.stdin, flush=True)
        # The client is still connected, but has fallen silent.
        append.result()
        client.communicate("\n")
    assert query(daemon.db, "SELECT count(*) FROM messages WHERE content = 'meanwhile'") == [(1,)]


def test_an_upgrade_without_the_bridge_can_be_undone(stopped):
    before = history(seed(stopped.home))
    daemon = stopped.start()
    # The copy is made only after Hermes has changed everything.
    with backups_held_up(daemon):
        hermes("schema31").chat(daemon.home, "hello")
        assert query(daemon.db, "SELECT version FROM schema_version") == [(31,)]
    [backup] = wait_for(lambda: daemon.json("backup", "list"))
    assert backup["kind"] == "pre-migration"
    wait_for(lambda: "store_shared" not in daemon.findings())
    daemon.ctl("backup", "restore", backup["id"], "--yes")
    assert history(daemon.db) == before


def test_damage_met_on_the_way_to_a_backup_does_not_hang_a_transaction(stopped):
    ledger = stopped.home / "cron/executions.db"
    ledger.parent.mkdir(parents=True)
    edit(ledger, "CREATE TABLE hurt (a); CREATE TABLE sound (a); PRAGMA journal_mode = WAL")
    overwrite(ledger, pages(ledger, "hurt")[0], bytes(PAGE))
    daemon = stopped.start()
    script = "BEGIN; INSERT INTO sound VALUES (1); ALTER TABLE sound ADD COLUMN b; COMMIT"
    hermes().bridged().python(daemon.home, f"import sqlite3; sqlite3.connect('{ledger}').executescript('{script}')")
    assert query(ledger, "SELECT * FROM sound") == [(1, None)]


def test_a_new_ledger_is_migrated_without_another_copy_of_the_sessions(daemon):
    daemon.ctl("sessions", "create")
    daemon.ctl("backup", "create")
    (daemon.home / "cron").mkdir(exist_ok=True)
    ledger = daemon.home / "cron/executions.db"
    script = "CREATE TABLE runs (a); INSERT INTO runs VALUES (1); ALTER TABLE runs ADD COLUMN b"
    hermes().bridged().python(daemon.home, f"import sqlite3; sqlite3.connect('{ledger}').executescript('{script}')")
    assert [backup["kind"] for backup in daemon.json("backup", "list")] == ["manual"]


def test_what_counts_as_a_migration(daemon):
    daemon.ctl("sql", "--write", ALTER)
    add_session(daemon, "first", 0)
    for harmless in (
        "CREATE TABLE IF NOT EXISTS schema_version (version); CREATE TABLE IF NOT EXISTS sessions (id)",
        "DROP TABLE IF EXISTS absent; CREATE TEMP TABLE t (a); DROP TABLE t",
        "CREATE TABLE of_a_feature (a); CREATE INDEX i ON sessions (added); DROP INDEX i",
    ):
        daemon.ctl("sql", "--write", harmless)
    assert kinds(daemon) == []
    # Neither a target that is down nor `enabled` nor the limit on size stands in the way.
    configure(daemon, f'[backup]\nenabled = false\nmax_size_mb = 0\ntarget = "{daemon.home}/no/such/drive"\n')
    daemon.restart().ctl("sql", "--write", "BEGIN; DELETE FROM of_a_feature; DROP TABLE of_a_feature; COMMIT")
    daemon.restart().ctl("sql", "--write", f"UPDATE schema_version SET version = 23; {ALTER}2")
    assert kinds(daemon) == ["pre-migration"]
    daemon.ctl("sql", "--write", "CREATE TABLE IF NOT EXISTS schema_version (version); CREATE TABLE newer (a)")
    assert [backup["label"][-9:] for backup in daemon.json("backup", "list")] == ["schema 23", "schema 22"]


@needs_root
def test_without_room_for_a_backup_hermes_goes_on_and_the_daemons_rule_waits(stopped):
    seed(stopped.home)
    configure(stopped, "[upkeep.retention_days]\ncli = 30\n")
    (stopped.home / "hermesd/backups").mkdir()
    with small_disk(stopped.home / "hermesd/backups", "64k"):
        daemon = stopped.start()
        assert "until it has a backup" in wait_for(lambda: daemon.findings().get("upkeep_failing"))["message"]
        assert sessions(daemon) == SESSIONS
        turn = "db.create_session('new', 'cli'); db.append_message('new', 'user', 'saved')\n"
        assert hermes("schema31").bridged().db(daemon.home, turn + PRUNE % 90) == SESSIONS
        assert query(daemon.db, "SELECT content FROM messages") == [("saved",)]
        assert "disk_full" not in daemon.findings()
    findings = daemon.restart().findings()
    for name in ("migrated_without_backup", "retention_deleted"):
        assert "not enough disk space" in findings[name]["message"]


def test_a_rule_relies_on_a_recent_backup_only_if_that_has_what_it_deletes(daemon):
    add_session(daemon, "recent", 0, messages=9)
    add_session(daemon, "old", 40)
    daemon.ctl("backup", "create")
    configure(daemon, "[upkeep.retention_days]\ncli = 30\n")
    daemon.ctl("daemon", "reload")
    wait_for(lambda: sessions(daemon) == 1)
    assert kinds(daemon) == ["manual"]

    add_session(daemon, "imported", 40)
    daemon.ctl("daemon", "reload")
    wait_for(lambda: sessions(daemon) == 1)
    assert kinds(daemon) == ["pre-delete", "manual"]
    assert "retention_deleted" not in daemon.findings()
    configure(daemon, "")
    daemon.restart().ctl("backup", "restore", "--session", "imported", "--yes")
    assert sessions(daemon) == 2


def test_hermes_prunes_after_a_backup_even_by_settings_that_the_daemon_cannot_see(daemon):
    release = hermes().bridged()
    add_session(daemon, "recent", 0, messages=9)
    add_session(daemon, "old", 40)
    assert release.db(daemon.home, PRUNE % 30) == 1
    [backup] = daemon.json("backup", "list")
    assert (backup["kind"], backup["sessions"]) == ("pre-delete", 2)
    assert backup["id"] in daemon.findings()["retention_deleted"]["message"]

    # Only the first time is news.
    daemon.ctl("dismiss", "retention_deleted")
    add_session(daemon, "older", 100)
    assert release.db(daemon.home, "db.set_meta('last_auto_prune', '0')\n" + PRUNE % 90) == 1
    assert kinds(daemon) == ["pre-delete"] * 2
    assert "retention_deleted" not in daemon.findings()


def test_safety_copies_can_be_turned_off(stopped):
    seed(stopped.home)
    configure(stopped, "[backup]\nsafety_copies = false\n[upkeep.retention_days]\ncli = 30\n")
    daemon = stopped.start()
    assert "safety_copies is off" in wait_for(lambda: daemon.findings().get("retention_deleted"))["message"]
    add_session(daemon, "new", 0)
    daemon.ctl("sql", "--write", ALTER)
    assert "safety_copies is off" in daemon.findings()["migrated_without_backup"]["message"]
    assert (kinds(daemon), sessions(daemon)) == ([], 1)


@pytest.mark.parametrize(
    ("version", "config", "stated"),
    [
        ("0.13.0", "", "off"),
        ("0.19.0", "retention_days: 5", "off"),
        ("schema31", "", "deletes all after 90 days (the default of the Hermes in"),
        ("schema31", "retention_days: 7", "deletes all after 7 days"),
        ("schema31", "auto_prune: false", "off"),
        ("0.19.0", "auto_prune: 'true'", "deletes all after 90 days (Hermes's auto_prune)"),
        ("0.19.0", "auto_prune: 'false'", "deletes all after 90 days (Hermes takes"),
    ],
)
def test_doctor_states_the_retention_of_the_installed_hermes(daemon, version, config, stated):
    (daemon.home / "config.yaml").write_text(f"sessions:\n  {config}\n")
    setup = {"root": str(daemon.home), "python": str(hermes(version).executable)}
    (daemon.home / "hermesd/setup.json").write_text(json.dumps(setup))
    assert f"retention  {stated}" in daemon.ctl("doctor", status=None).stdout


def test_doctor_reads_the_defaults_of_a_hermes_on_path_that_has_never_run(daemon):
    release = hermes("schema31").bridged()
    report = daemon.ctl("doctor", env=release.env(daemon.home), status=None).stdout
    assert f"deletes all after 90 days (the default of the Hermes in {release.venv}" in report
