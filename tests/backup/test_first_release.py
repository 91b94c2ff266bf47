"""A home and backups that the first release wrote open whole. `make_first_release.py` tells how they were made."""

import json
import subprocess
from pathlib import Path

import pytest
from stores import assert_sound, history

from harness import query, wait_for
from harness.hermes import NO_NETWORK


@pytest.fixture
def expected(tmp_path, home):
    subprocess.run(["tar", "-xof", Path(__file__).with_name("first_release.tar.xz"), "-C", tmp_path], check=True)
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def daemon(expected, stopped):
    return stopped.start(prefix=NO_NETWORK)


def database(daemon, profile):
    return daemon.db if profile == "default" else daemon.home / f"profiles/{profile}/state.db"


def rows(daemon, profile):
    return json.loads(json.dumps(history(database(daemon, profile))))


def jobs(daemon, profile):
    saved = json.loads(database(daemon, profile).with_name("cron").joinpath("jobs.json").read_text())["jobs"]
    return [job["name"] for job in saved]


def test_the_home_opens_whole_and_its_unfinished_work_is_finished(daemon, expected):
    unfinished = "SELECT key FROM state_meta WHERE key LIKE 'hermesd.pending.%' OR key LIKE 'hermesd.fts_rebuild%'"
    for wanted in expected["profiles"]:
        profile = wanted["profile"]
        store = database(daemon, profile)
        wait_for(lambda store=store: not query(store, unfinished))
        assert rows(daemon, profile) == wanted["history"]
        assert_sound(store)
        assert "über the meadow" in daemon.ctl("-p", profile, "sessions", "show", "Spring plans").stdout
        listed = daemon.rpc("Cron/ListJobs", profile=profile, include_disabled=True)["jobs"]
        states = {"far off": "scheduled", "report": "paused"}
        assert {job["name"]: job["state"] for job in listed} == {name: states[name] for name in wanted["jobs"]}
    indexed = "SELECT count(*) FROM messages_fts WHERE messages_fts MATCH 'pepper'"
    assert [query(database(daemon, name), indexed) for name in ("default", "work")] == [[(0,)], [(4000,)]]
    assert [run["id"] for run in daemon.rpc("Cron/ListRuns")["runs"]] == expected["runs"]

    daemon.ctl("sessions", "append", "plans", "said once", "--request-id", "once")
    assert query(daemon.db, "SELECT count(*) FROM messages WHERE content = 'said once'") == [(1,)]
    report = daemon.ctl("doctor", status=None).stdout
    assert "the schedule is off" in report and "deletes cron after 36500 days" in report


def test_each_backup_is_listed_and_restored(daemon, expected, tmp_path):
    backups = expected["backups"]
    assert {backup["kind"] for backup in backups.values()} == {"setup", "scheduled", "manual", "pre-restore"}
    listed = [backup for name in ("default", "work") for backup in daemon.json("-p", name, "backup", "list")]
    described = ("profile", "kind", "encrypted")
    assert {backup["id"]: [backup[key] for key in described] for backup in listed} == {
        id: [backup[key] for key in described] for id, backup in backups.items()
    }
    # They are the profile's own, so the newest needs no id.
    [encrypted] = [id for id, backup in backups.items() if backup["encrypted"]]
    key = ("--identity", tmp_path / "key.txt")
    assert daemon.json("backup", "verify", *key)["source"] == encrypted

    for id, wanted in backups.items():
        profile = wanted["profile"]
        daemon.ctl("-p", profile, "backup", "restore", id, *key, "--yes")
        assert rows(daemon, profile) == wanted["history"], wanted["kind"]
        assert_sound(database(daemon, profile))
        # The backups of setup are from before there were jobs, and leave the present ones alone.
        assert wanted["kind"] == "setup" or jobs(daemon, profile) == wanted["jobs"]
