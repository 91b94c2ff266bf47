"""Unusual sources, stores and folders."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from stores import add_session, append, configure, edit, history, junk, overwrite, pages, seed

from harness import BIN, query


def hermesd(daemon, option):
    return subprocess.run([BIN / "hermesd", option], env=daemon.env, capture_output=True, text=True)


def test_ids_are_not_reused_after_restoring_a_backup_without_messages(daemon):
    add_session(daemon, "chat")
    daemon.ctl("backup", "create")
    before = append(daemon, "chat", "one", "two")
    daemon.ctl("backup", "restore", "--yes")
    assert append(daemon, "chat", "three")[0] > max(before)


def test_nor_after_restoring_over_a_damaged_store(stopped, home):
    database = seed(home, "schema31")
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    before = append(daemon, "s00", "one", "two")
    daemon.stop()
    edit(database, "INSERT OR REPLACE INTO state_meta (key, value) VALUES ('store_instance_id', 'this one')")
    overwrite(database, pages(database, "messages")[3], junk())
    assert daemon.start().json("backup", "restore", "--yes")["kept_damaged"]
    assert append(daemon, "s00", "three")[0] > max(before)
    assert query(database, "SELECT value FROM state_meta WHERE key = 'store_instance_id'") == [("this one",)]


def test_a_linked_database_is_restored_with_its_wal(daemon, tmp_path):
    target, link = seed(tmp_path / "drive"), tmp_path / "state.db"
    link.symlink_to(target)
    with closing(sqlite3.connect(target, isolation_level=None)) as conn:
        conn.execute("UPDATE sessions SET title = 'only in the WAL' WHERE id = 's00'")
        daemon.ctl("backup", "restore", link, "--yes")
    assert history(daemon.db) == history(target)


def test_a_damaged_ledger_in_a_copy_of_a_home_does_not_keep_its_sessions_back(daemon, tmp_path):
    copy = tmp_path / "copy"
    wanted = history(seed(copy))
    (copy / "cron").mkdir()
    (copy / "cron/executions.db").write_bytes(junk())
    assert "cron/executions.db" in daemon.ctl("backup", "restore", copy, "--yes", status=1).stderr
    daemon.ctl("backup", "restore", copy, "--only", "sessions", "--yes")
    assert history(daemon.db) == wanted


def test_a_session_comes_back_with_its_prompt_from_a_schema_without_tool_names(stopped, home, tmp_path):
    seed(home, "schema31")
    older = seed(tmp_path / "older", "schema31")
    edit(
        older,
        """INSERT INTO system_prompts (hash, prompt) VALUES ('h', 'be kind');
           UPDATE sessions SET system_prompt_hash = 'h' WHERE id = 's01';
           ALTER TABLE sessions RENAME COLUMN tool_names TO other""",
    )
    stopped.start().ctl("backup", "restore", older, "--session", "s01", "--yes")
    prompt = "SELECT prompt FROM system_prompts JOIN sessions ON hash = system_prompt_hash WHERE id = 's01'"
    assert query(stopped.db, prompt) == [("be kind",)]


def test_an_interrupted_restore_is_kept_while_its_plan_cannot_be_read(stopped, home):
    pending = home / "hermesd/backups/.pending/default"
    new = seed(pending / "new")
    wanted = history(new)
    (pending / "plan.json").symlink_to("plan.json")
    daemon = stopped.start()
    assert "plan.json" in daemon.findings()["restore_interrupted"]["message"]
    (pending / "plan.json").unlink()
    edit(new, "PRAGMA journal_mode = DELETE")
    (pending / "plan.json").write_text(json.dumps({"purpose": "restoring", "to_do": ["state"], "begun": True}))
    daemon.ctl("sessions", "repair")
    assert history(daemon.db) == wanted and "restore_interrupted" not in daemon.findings()


def test_holders_are_listed_once_and_only_for_profiles(stopped, home):
    for folder in ("", "profiles/default", "profiles/work", "profiles/work (copy)"):
        seed(home / folder)
    listed = json.loads(hermesd(stopped, "--holders").stdout)
    assert [database["name"] for database in listed] == ["state.db", "profiles/work/state.db"]


def test_a_damaged_schema_does_not_reach_the_terminal_raw(stopped, home):
    edit(seed(home), "INSERT INTO sqlite_master VALUES ('table', char(27) || '[2J', 't', 0, 'CREATE junk')")
    done = hermesd(stopped, "--backup")
    for said in (done.stdout, done.stderr):
        assert "[2J" in said and "\x1b" not in said


def test_a_dump_leaves_out_a_password_with_an_at_sign(stopped, home, tmp_path):
    configure(home, f'target = "{tmp_path}/smb://me:hunter@2nd@nas/backups"')
    said = stopped.start().ctl("dump").stdout
    assert "@nas/backups" in said and "2nd" not in said


@pytest.mark.parametrize(
    ("path", "table"),
    [
        ("cron/executions.db", "executions"),
        ("state.db", "messages"),
        ("shared-state.db", "hosted_rooms"),
    ],
)
def test_the_database_of_another_program_is_not_restored(daemon, tmp_path, path, table):
    add_session(daemon, "mine", "hello")
    before, file = history(daemon.db), tmp_path / "other" / path
    file.parent.mkdir(parents=True)
    edit(file, f"CREATE TABLE sessions (id); CREATE TABLE {table} (id, status, price)")
    assert "holds no sessions" in daemon.ctl("backup", "restore", file, "--yes", status=1).stderr
    assert path in daemon.ctl("backup", "restore", tmp_path / "other", "--yes", status=1).stderr
    assert history(daemon.db) == before and daemon.json("backup", "list") == []


def test_the_ledger_of_hermes_is_restored_from_a_lone_file(daemon, tmp_path):
    columns = "id TEXT PRIMARY KEY, job_id, source, process_id, pid, process_started_at, status, claimed_at"
    edit(tmp_path / "runs.db", f"CREATE TABLE executions ({columns}, started_at, finished_at, error)")
    assert daemon.json("backup", "restore", tmp_path / "runs.db", "--yes")["files"] == ["cron/executions.db"]


def test_only_a_restore_of_the_same_files_takes_the_place_of_an_unfinished_one(stopped, home):
    seed(home)
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    daemon.stop()
    pending = home / "hermesd/backups/.pending/default"
    pending.mkdir(parents=True)
    # It cannot be finished, since the file that it was to put in is missing.
    (pending / "plan.json").write_text(json.dumps({"purpose": "restoring x", "to_do": ["jobs"], "begun": True}))
    daemon.start()
    for scope in (["--session", "s01"], ["--only", "sessions"]):
        assert "restoring x is unfinished" in daemon.ctl("backup", "restore", *scope, "--yes", status=1).stderr
        assert "restore_interrupted" in daemon.findings() and (pending / "plan.json").exists()
    assert "restoring x" in " ".join(daemon.json("backup", "restore", "--yes")["notes"])
    assert "restore_interrupted" not in daemon.findings()
