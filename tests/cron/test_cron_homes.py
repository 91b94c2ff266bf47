"""A job runs in one home: clones, copies, moves and renames."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from cron_support import every, iso, job, runs, save, saved, stamps, start, wait_for_runs

from harness import wait_for
from harness.daemon import Daemon
from harness.disk import FaultyDisk, needs_fuse
from harness.hermes import NO_NETWORK, hermes

HOUR = 3600


def states(daemon, profile="default"):
    return {found["id"]: found["state"] for found in daemon.json("-p", profile, "cron", "list", "--all")}


def wait_for_stamps(home):
    wait_for(lambda: all("hermesd_home" in record for record in saved(home).values()))


def new_profile(home, name):
    folder = home / "profiles" / name
    folder.mkdir(parents=True)
    (folder / "SOUL.md").touch()
    return folder


def clone(source, target):
    """As `hermes profile create --clone-all` copies."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("profiles", "state.db*", "hermesd"))
    (target / "SOUL.md").touch()
    return target


def test_hermess_clone_rests_and_its_rename_runs(stopped, home):
    release = hermes().bridged()
    job(home, "mine", 0)
    daemon = start(stopped, release)
    code = """
        from cron import jobs
        from hermes_cli import profiles
        made = jobs.create_job(None, "every 1h", name="mine", script="mine.sh", no_agent=True)
        profiles.create_profile("twin", clone_all=True, no_alias=True)
        jobs.update_job(made["id"], {"name": "renamed"})
        print(made["id"])
    """
    name = release.python(home, code).split()[-1]
    twin = home / "profiles/twin"
    assert (states(daemon), states(daemon, "twin")) == ({name: "scheduled"}, {name: "resting"})
    assert saved(home)[name]["hermesd_home"] == saved(twin)[name]["hermesd_home"]
    finding = wait_for(lambda: daemon.findings().get("cron_jobs_resting"))
    assert (
        finding["profile"] == "twin"
        and f"the profile default, and do not run here: (mine, {name})" in finding["message"]
    )
    assert "`hermesctl -p twin cron adopt --all`" in finding["remedy"]
    status = daemon.ctl("-p", "twin", "cron", "status", status=1).stdout
    assert "Jobs are firing" not in status and f"Resting\n  mine ({name})" in status
    assert "cron adopt --all" in daemon.ctl("-p", "twin", "cron", "show", "mine").stderr

    # Hermes's "run now" runs it once. Neither that nor an edit adopts it, and no ticker finds it due.
    (home / "hermesd/config.toml").write_text("[cron]\nclock = false\n")
    daemon.ctl("daemon", "reload")
    code = """
        import sys
        from cron import jobs
        jobs.pause_job(sys.argv[1])
        jobs.resume_job(sys.argv[1])
        jobs.trigger_job(sys.argv[1])
        assert jobs.get_due_jobs() == [] and len(jobs.list_jobs()) == 1
    """
    release.python(twin, code, name)
    wait_for(lambda: saved(twin)[name]["last_status"] == "ok")
    assert (len(stamps(twin, "mine")), states(daemon, "twin")) == (1, {name: "resting"})

    (home / "hermesd/config.toml").unlink()
    daemon.ctl("daemon", "reload")
    assert [adopted["id"] for adopted in daemon.json("-p", "twin", "cron", "adopt", "mine")["jobs"]] == [name]
    assert daemon.json("-p", "twin", "cron", "adopt", "--all") == {"count": 0, "jobs": []}
    wait_for(lambda: "cron_jobs_resting" not in daemon.findings())
    release.python(home, "from hermes_cli import profiles; profiles.rename_profile('twin', 'other')")
    assert states(daemon, "other") == states(daemon) == {name: "scheduled"}

    daemon.stop()
    stock = "from cron import jobs; print(jobs.pause_job(jobs.list_jobs()[0]['id'])['hermesd_home']['profile'])"
    assert hermes().python(home, stock).strip() == "default"


def test_jobs_without_a_stamp_run_unless_they_are_an_untouched_clone(stopped, home):
    made = {"created_at": iso(time.time() - HOUR)}
    names = ["cloned", "edited", "ran"]
    save(home, *(job(home, name, HOUR, every(HOUR), **made) for name in names))
    work = new_profile(home, "work")
    save(work, job(work, "by-hand", HOUR, every(HOUR)))
    time.sleep(0.05)  # File times are coarse.
    twin, spare = clone(home, home / "profiles/twin"), clone(work, home / "profiles/a-spare")
    jobs = saved(twin)
    save(
        twin,
        jobs["cloned"],
        {**jobs["edited"], "deliver": "telegram"},
        {**jobs["ran"], "last_run_at": iso(time.time())},
    )
    alike = new_profile(home, "alike")
    time.sleep(0.05)
    save(alike, *saved(work).values())

    daemon = start(stopped)
    assert states(daemon) == dict.fromkeys(names, "scheduled")
    assert states(daemon, "twin") == {"cloned": "resting", "edited": "scheduled", "ran": "scheduled"}
    assert [states(daemon, name)["by-hand"] for name in ("work", "a-spare", "alike")] == [
        "scheduled",
        "resting",
        "scheduled",
    ]
    homes = [home, work, twin, spare, alike]
    for folder in homes:
        wait_for_stamps(folder)
    written = [(folder / "cron/jobs.json").stat().st_mtime_ns for folder in homes]
    daemon.restart()
    assert states(daemon, "twin")["cloned"] == "resting"
    daemon.stop()
    assert [(folder / "cron/jobs.json").stat().st_mtime_ns for folder in homes] == written


def test_a_copied_home_rests_until_one_command_adopts_it(stopped, home, tmp_path):
    work = new_profile(home, "work")
    save(home, job(home, "late", 0, every(HOUR)), job(home, "off", 0, every(HOUR), enabled=False))
    save(work, job(work, "theirs", HOUR, every(HOUR)))
    daemon = start(stopped)
    wait_for_stamps(home), wait_for_stamps(work)
    clone(work, home / "profiles/twin")
    archive = daemon.json("backup", "create")["location"]
    daemon.stop()

    copy = tmp_path / "copy"
    shutil.copytree(home, copy, ignore=shutil.ignore_patterns("owner.json"))
    with Daemon(copy) as second:
        start(second, hermes())
        assert states(second) == {"late": "resting", "off": "paused"}
        assert second.json("cron", "tick") == []
        wait_for(lambda: "cron_jobs_resting" in second.findings())
        diagnosis = second.json("doctor", status=1)
        assert any("`hermesctl cron adopt --all-profiles`" in found["remedy"] for found in diagnosis["findings"])
        second.ctl("cron", "adopt", "late", "nosuch", status=None)
        assert states(second)["late"] == "resting" and runs(second) == []

        adopted = second.json("cron", "adopt", "--all-profiles")["jobs"]
        assert [(one["profile"], one["id"]) for one in adopted] == [
            ("default", "late"),
            ("default", "off"),
            ("work", "theirs"),
        ]
        assert states(second, "twin") == {"theirs": "resting"}
        wait_for_runs(second, "late", "completed")

        restored = second.ctl("backup", "restore", archive, "--only", "cron", "--yes")
        assert "`hermesctl cron adopt --all`" in restored.stdout + restored.stderr
        assert "belongs to another home, and does not run here" in restored.stdout and "and runs" not in restored.stdout
        assert states(second)["late"] == "resting"

    start(daemon).ctl("backup", "restore", archive, "--only", "cron", "--yes")
    assert states(daemon)["late"] == "scheduled"


def test_a_run_that_was_waiting_in_the_copied_ledger_is_not_started(stopped, home):
    save(home, job(home, "due", HOUR, every(HOUR)))
    daemon = start(stopped, hermes())
    daemon.ctl("cron", "run", "due")
    daemon.stop()
    twin = clone(home, home / "profiles/twin")
    waiting = "status = 'claimed', process_id = 'hermesd', finished_at = NULL, scheduled_instant = claimed_at"
    with closing(sqlite3.connect(twin / "cron/executions.db")) as ledger, ledger:
        ledger.execute(f"UPDATE executions SET {waiting}")
    start(daemon, hermes())
    wait_for(lambda: daemon.json("-p", "twin", "cron", "history")[0]["status"] == "skipped")
    assert len(stamps(twin, "due")) == 1


@pytest.mark.skipif(os.geteuid() != 0 or not os.path.exists("/etc/machine-id"), reason="mounts over /etc/machine-id")
def test_what_the_machine_id_decides(stopped, home, tmp_path):
    def state_on(machine_id, **env):
        (tmp_path / "machine-id").write_text(machine_id)
        mount = f'mount --bind {tmp_path}/machine-id /etc/machine-id && exec "$@"'
        stopped.start(prefix=[*NO_NETWORK, "--mount", "sh", "-c", mount, "sh"], PATH="/usr/bin:/bin", **env)
        state = states(stopped)["job"]
        wait_for_stamps(home)
        stopped.stop()
        return state

    def put_a_copy_in_its_place():
        old = home.rename(tmp_path / f"old-{time.time_ns()}")
        shutil.copytree(old, home)

    save(home, job(home, "job", HOUR, every(HOUR)))
    # A container that keeps its volume.
    assert [state_on(machine_id) for machine_id in ("first\n", "", "second\n")] == ["scheduled"] * 3
    put_a_copy_in_its_place()
    assert [state_on(machine_id) for machine_id in ("other\n", "", "second\n")] == ["resting", "resting", "scheduled"]
    assert state_on("third\n", HERMESD_MACHINE="one") == "scheduled"
    assert state_on("third\n", HERMESD_MACHINE="two") == "resting"
    assert state_on("third\n", HERMESD_MACHINE="two", HERMES_INTERACTIVE="1") == "resting", "started by a chat"
    put_a_copy_in_its_place()
    assert state_on("fourth\n", HERMESD_MACHINE="one") == "scheduled"


@needs_fuse
@pytest.mark.parametrize(("mount", "state"), [("virtiofs", "scheduled"), ("gocryptfs", "resting")])
def test_a_folder_shared_with_a_new_container_is_known_by_its_path(stopped, home, mount, state):
    save(home, job(home, "job", HOUR, every(HOUR)))
    start(stopped)
    wait_for_stamps(home)
    stopped.stop()
    record = saved(home)["job"]
    record["hermesd_home"]["machine"] = "that of the last container"
    save(home, record)
    with FaultyDisk(home, mount):
        assert states(start(stopped)) == {"job": state}
        stopped.stop()
