"""Choosing what to restore, and being told what that was: sessions by title, all profiles, cron jobs."""

import json
import shlex

from stores import MESSAGES_EACH, add_session, append, backups, configure, history, seed

from harness import query
from harness.daemon import Daemon
from harness.hermes import hermes


def delete(daemon, *sessions):
    list(daemon.rpc("Sessions/DeleteSessions", session_ids=sessions))


def test_sessions_come_back_by_title_or_id_each_from_the_newest_backup_that_has_it(stopped, home):
    whole = history(seed(home))
    daemon = stopped.start()
    oldest = daemon.json("backup", "create")["id"]
    delete(daemon, "s01")
    broken, newest = (daemon.json("backup", "create") for _ in range(2))
    with open(broken["location"], "r+b") as archive:
        archive.truncate(broken["size_bytes"] // 2)
    delete(daemon, "s02")
    without = history(daemon.db)
    wanted = ("--session", "Title 1", "--session", "s02", "--session", "Title 2")

    assert "no session Title 1" in daemon.ctl("backup", "restore", newest["id"], *wanted, status=1).stderr
    assert "session nosuch" in daemon.ctl("backup", "restore", *wanted, "--session", "nosuch", status=1).stderr
    plan = daemon.ctl("backup", "restore", *wanted, "--dry-run").stdout
    assert f"s01  Title 1 ({MESSAGES_EACH} messages, from {oldest})" in plan
    assert history(daemon.db) == without

    result = daemon.json("backup", "restore", *wanted)
    assert result["sessions"] == [
        {"id": "s02", "title": "Title 2", "messages": MESSAGES_EACH, "source": newest["id"], "replaces": False},
        {"id": "s01", "title": "Title 1", "messages": MESSAGES_EACH, "source": oldest, "replaces": False},
    ]
    assert broken["id"] in result["notes"][0]
    assert history(daemon.db) == whole


def test_a_session_that_a_restore_replaced_is_found_in_the_copy_from_before_it(daemon):
    add_session(daemon, "early", "hello")
    daemon.ctl("backup", "create")
    add_session(daemon, "late", "after the backup")
    kept = daemon.json("backup", "restore", "--yes")["kept_backup"]
    assert daemon.json("backup", "restore", "--session", "late")["source"] == kept
    assert query(daemon.db, "SELECT content FROM messages ORDER BY id") == [("hello",), ("after the backup",)]


def test_the_printed_undo_of_a_session_restore_touches_only_that_session(daemon):
    add_session(daemon, "-it's", "hello")
    daemon.ctl("backup", "create")
    append(daemon, "-it's", "after the backup")
    said = daemon.ctl("backup", "restore", "--session=-it's", "--yes").stdout
    add_session(daemon, "later", "unrelated")
    daemon.ctl(*shlex.split(said.split("To undo: hermesctl ")[1]), "--yes")
    contents = [text for (text,) in query(daemon.db, "SELECT content FROM messages")]
    assert sorted(contents) == ["after the backup", "hello", "unrelated"]


def test_a_new_machine_gets_one_profile_or_all_from_a_target(stopped, home, tmp_path):
    folders = {"default": "", "lab": "profiles/lab", "work": "profiles/work"}
    for folder in folders.values():
        seed(home / folder)
    configure(home, f'target = "{tmp_path}/drive"')
    old, target = stopped.start(), ("--target", tmp_path / "drive")
    for name in folders:
        add_session(old, f"of {name}", "hello", profile=name)
    old.ctl("backup", "create", "--all-profiles")

    (tmp_path / "new").mkdir()
    with Daemon(tmp_path / "new") as new:
        new.start()
        assert [backup["profile"] for backup in new.json("backup", "list", "--all-profiles", *target)] == [*folders]
        assert [each["ok"] for each in new.json("backup", "verify", "--all-profiles", *target)["profiles"]] == [
            True
        ] * 3
        assert "no profile named wrok" in new.ctl("-p", "wrok", "backup", "list", *target, status=1).stderr
        new.ctl("-p", "wrok", "backup", "restore", *target, "--yes", status=1)
        assert "creates it" in new.ctl("-p", "work", "backup", "restore", *target, status=1).stderr
        assert not list(new.home.glob("profiles/w*"))

        assert new.json("-p", "work", "backup", "restore", *target, "--yes")["creates_profile"]
        results = new.json("backup", "restore", "--all-profiles", *target, "--yes")["profiles"]
        assert [each["profile"] for each in results if each["creates_profile"]] == ["lab"]
        for folder in folders.values():
            assert history(new.home / folder / "state.db") == history(home / folder / "state.db")


def test_a_restore_names_the_jobs_that_start_or_stop_running(daemon):
    def create(name, *options):
        daemon.ctl("cron", "create", "every 2h", "water the plants", "--name", name, *options)

    for name in ("same", "since edited", "since paused", "since removed"):
        create(name)
    create("since resumed", "--paused")
    daemon.ctl("backup", "create")
    daemon.ctl("cron", "pause", "since paused")
    daemon.ctl("cron", "remove", "since removed", "--yes")
    daemon.ctl("cron", "resume", "since resumed")
    daemon.ctl("cron", "edit", "since edited", "--schedule", "every 3h")
    create("since added")

    question = daemon.ctl("backup", "restore", status=1).stderr
    assert "since paused: was paused or finished, and runs again" in question and "same" not in question
    changes = daemon.json("backup", "restore", "--yes")["cron_changes"]
    assert {job["name"]: job["change"] for job in changes} == {
        "since edited": "edited",
        "since paused": "resumed",
        "since removed": "added",
        "since resumed": "paused",
        "since added": "removed",
    }
    jobs = json.loads((daemon.home / "cron/jobs.json").read_text())["jobs"]
    assert [job["name"] for job in jobs if job["enabled"]] == ["same", "since edited", "since paused", "since removed"]


def test_jobs_that_a_failed_restore_replaced_are_kept(daemon):
    def names():
        return [job["name"] for job in json.loads((daemon.home / "cron/jobs.json").read_text())["jobs"]]

    daemon.ctl("cron", "create", "every 2h", "water the plants", "--name", "old")
    daemon.ctl("backup", "create")
    daemon.ctl("cron", "create", "every 2h", "feed the cat", "--name", "new")
    # The restore fails when it ends a waiting run, which is after the jobs are in.
    ledger = ("sql", "--database", "cron", "--write")
    hermes().bridged().python(daemon.home, "from cron import executions; executions.create_execution('j', source='x')")
    daemon.ctl(
        *ledger,
        "UPDATE executions SET status = 'claimed', process_id = 'hermesd';"
        "CREATE TRIGGER refuse BEFORE UPDATE ON executions BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    assert "only part" in daemon.ctl("backup", "restore", "--only", "cron", "--yes", status=1).stderr
    assert names() == ["old"] and "restore_interrupted" in daemon.findings()

    daemon.ctl(*ledger, "DROP TRIGGER refuse")
    daemon.ctl("sessions", "repair")
    copies = [backup["id"] for backup in daemon.json("backup", "list") if backup["kind"] == "pre-restore"]
    daemon.ctl("backup", "restore", copies[-1], "--only", "cron", "--yes")
    assert names() == ["old", "new"]


def test_backups_are_deleted_by_id_after_a_question(daemon):
    add_session(daemon, "chat", "hello")
    first, second, third = (daemon.json("backup", "create")["id"] for _ in range(3))
    assert "--yes" in daemon.ctl("backup", "delete", first, status=1).stderr
    assert "Would delete 1 backup" in daemon.ctl("backup", "delete", first, "--dry-run").stdout
    assert "no backup nosuch" in daemon.ctl("backup", "delete", first, "nosuch", "--yes", status=1).stderr
    assert "several backups" in daemon.ctl("backup", "delete", "2", "--yes", status=1).stderr
    assert daemon.json("backup", "delete", "--orphaned", "--yes")["deleted"] == []
    assert backups(daemon) == [third, second, first]
    deleted = daemon.json("backup", "delete", first, third, "--yes")["deleted"]
    assert [backup["id"] for backup in deleted] == [third, first]
    assert {path.name.partition(".")[0] for path in (daemon.home / "hermesd/backups/default").iterdir()} == {second}
