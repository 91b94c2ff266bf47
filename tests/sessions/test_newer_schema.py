"""On a schema newer than it knows, the daemon removes and rewrites nothing by its own rules."""

import json

from session_rows import alter, count, jsonl, session, stored_ids

from harness import query, wait_for


def set_version(daemon, version):
    daemon.ctl("sql", "--write", f"UPDATE schema_version SET version = {version}")


def test_upkeep_waits_and_turns_are_saved(stopped, store):
    store.session("old")
    store.session("abandoned", source="cron", ended_at=None)
    store.session("parked", parent_session_id="parked")
    store.insert("state_meta", key="hermesd.pending.parked", value="a job that crashed")
    store.insert("state_meta", key="fts_stale", value="1")
    alter(stopped, "UPDATE schema_version SET version = 34")
    (stopped.home / "config.yaml").write_text("sessions:\n  auto_prune: true\n")
    (stopped.home / "hermesd").mkdir()
    (stopped.home / "hermesd/config.toml").write_text("[upkeep.retention_days]\ncron = 1\n")
    schema = query(stopped.db, "SELECT * FROM sqlite_master")

    daemon = stopped.start()
    assert "schema 34" in wait_for(lambda: daemon.findings().get("schema_newer"))["message"]
    daemon.ctl("sessions", "create", "--id", "new")
    daemon.ctl("sessions", "append", "new", "still saved")
    daemon.ctl("backup", "create")
    for command in (["delete", "old", "--yes"], ["prune", "--yes"], ["import", "-"]):
        refused = daemon.ctl("sessions", *command, input=jsonl(session("more", "text")), status=1)
        assert "knows up to 33" in refused.stderr
    assert "upkeep_failing" not in daemon.findings()
    daemon.stop()
    assert (stored_ids(daemon), count(daemon)) == ({"old", "abandoned", "parked", "new"}, 4)
    assert query(daemon.db, "SELECT * FROM sqlite_master") == schema
    assert store.meta("fts_stale") == {"": 1}

    # The same store and settings at a known version.
    alter(daemon, "UPDATE schema_version SET version = 33")
    daemon.start()
    wait_for(lambda: stored_ids(daemon) == {"new"} and not store.meta("fts_stale"))
    assert "schema_newer" not in daemon.findings()


def test_a_damaged_index_is_rebuilt_only_when_asked(stopped, store):
    store.session("s")
    alter(stopped, "UPDATE schema_version SET version = 34; UPDATE messages_fts_data SET block = x'ffffffffffff'")
    daemon = stopped.start()
    daemon.ctl("sessions", "append", "s", "refused", status=1)
    assert "doctor --fix" in daemon.findings()["fts_index"]["remedy"]
    daemon.ctl("doctor", "--fix", status=None)
    daemon.ctl("sessions", "append", "s", "saved")
    assert "fts_index" not in daemon.findings()


def test_rotation_keeps_the_last_backup_of_each_older_schema(stopped, store):
    store.session("s")
    (stopped.home / "hermesd").mkdir()
    (stopped.home / "hermesd/config.toml").write_text("[backup]\nkeep = 1\n")
    daemon = stopped.start()
    for version in (33, 34, 34, 35, 35):
        set_version(daemon, version)
        daemon.ctl("backup", "create")
    manifests = [json.loads(path.read_text()) for path in daemon.home.glob("hermesd/backups/default/*.json")]
    assert sorted(it["schema_version"] for it in manifests if it["kind"] == "manual") == [33, 34, 35]
