"""The clock, with real Hermes in runner processes and no gateway."""

import fcntl
import json
import os
import signal
import time
from itertools import pairwise

import pytest
from cron_support import HANG, every, job, runs, save, save_text, saved, stamps, start, wait_for_runs

from harness import query, wait_for
from harness.hermes import VERSIONS, hermes

HOUR = 3600


@pytest.fixture
def daemon(stopped, home):
    yield start(stopped, hermes())
    if (home / "scripts").exists():
        (home / "scripts/release").touch()


@pytest.mark.parametrize("version", VERSIONS)
def test_a_hermes_without_the_bridge_runs_jobs(stopped, home, version):
    save(home, job(home, "good", 0), job(home, "bad", 0, every(HOUR), script="echo out of luck >&2; exit 3"))
    daemon = start(stopped, hermes(version))
    (good,), (bad,) = wait_for_runs(daemon, "good", "completed"), wait_for_runs(daemon, "bad", "failed")
    assert "stamped by good.sh" in daemon.rpc("Cron/GetRun", run_id=good["id"])["output"]
    assert "out of luck" in bad["error"]
    wait_for(lambda: all(record.get("last_status") for record in saved(home).values()))
    after = {
        name: (record["last_status"], record.get("state"), record["repeat"]["completed"])
        for name, record in saved(home).items()
    }
    assert after == {"good": ("ok", "completed", 1), "bad": ("error", None, 1)}


def test_a_ledger_that_hermes_began_is_carried_on(stopped, home):
    save(home, job(home, "a", 0, every(HOUR)))
    hermes().run(home, "cron", "tick")
    save(home, job(home, "a", 0, every(HOUR)))
    daemon = start(stopped, hermes())
    assert [run["source"] for run in wait_for_runs(daemon, "a", "completed", 2)] == ["builtin", "hermesd"]
    daemon.stop()
    assert hermes().run(home, "cron", "runs").stdout.count("completed") == 2


def test_an_interval_keeps_its_step_past_a_hung_job_and_held_locks(daemon, home):
    def steps():
        return [later["scheduled_at"] - run["scheduled_at"] for run, later in pairwise(runs(daemon, "steady"))]

    # The held locks make each claim half a second late, and one that is half a period late starts the count afresh.
    save(home, job(home, "hung", 0, every(1), script=HANG), job(home, "steady", 0.5, every(4)))
    with open(home / "cron/.tick.lock", "a") as tick, open(home / "cron/.jobs.lock", "a") as edits:
        fcntl.flock(tick, fcntl.LOCK_EX)
        fcntl.flock(edits, fcntl.LOCK_EX)
        wait_for_runs(daemon, "steady", "completed", 2)
        wait_for(lambda: stamps(home, "hung"))
        wait_for(lambda: pytest.approx(4, abs=1e-5) in steps())
    assert "has not ended" in wait_for_runs(daemon, "hung", "skipped")[0]["error"]
    wait_for(lambda: any("hung" in finding["message"] for finding in daemon.rpc("Daemon/ListFindings")["findings"]))

    (hung,) = [run for run in daemon.rpc("Cron/GetCronStatus")["running"] if run["job_id"] == "hung"]
    os.kill(hung["pid"], signal.SIGKILL)
    assert wait_for_runs(daemon, "hung", "unknown")[0]["id"] == hung["id"]
    wait_for(lambda: len(stamps(home, "hung")) == 2)


def test_a_run_outlives_a_crash_and_is_not_repeated(daemon, home):
    once = job(home, "once", 0, script=HANG)
    save(home, once)
    wait_for(lambda: stamps(home, "once"))
    daemon.kill()
    # As if the crash had come between the claim in the ledger and the write to the file.
    save(home, once)
    start(daemon, hermes())
    assert [run["job_id"] for run in daemon.rpc("Cron/GetCronStatus")["running"]] == ["once"]
    (home / "scripts/release").touch()
    wait_for(lambda: saved(home)["once"].get("state") == "completed")
    assert [run["status"] for run in runs(daemon)] == ["completed"] and len(stamps(home, "once")) == 1


def test_a_result_that_arrives_while_the_daemon_is_down_is_kept(daemon, home):
    save(home, job(home, "slow", 0, every(HOUR), script=HANG))
    wait_for(lambda: stamps(home, "slow"))
    daemon.stop()
    (home / "scripts/release").touch()
    wait_for(lambda: list(home.glob("cron/*/*.result")))
    start(daemon, hermes())
    wait_for(lambda: saved(home)["slow"].get("last_status") == "ok")
    assert [run["status"] for run in runs(daemon)] == ["completed"]


def test_an_outage_is_caught_up_once_as_soon_as_hermes_is_set_up(stopped, home):
    save(home, job(home, "hourly", -4.3 * HOUR, every(HOUR)))
    daemon = start(stopped)
    wait_for(lambda: "cron_not_firing" in daemon.findings())
    (home / "hermesd/setup.json").write_text(json.dumps({"root": str(home), "python": str(hermes().executable)}))
    wait_for_runs(daemon, "hourly", "completed")
    assert "4 due times" in runs(daemon, "hourly", "skipped")[0]["error"]
    assert len(runs(daemon)) == 2 and len(stamps(home, "hourly")) == 1
    assert "cron_not_firing" not in daemon.findings()
    table = daemon.ctl("cron", "history", "hourly").stdout
    assert "completed" in table and "skipped" in table


def test_a_hermes_that_cannot_be_loaded_costs_no_run(stopped, home, tmp_path):
    release = hermes().clone(tmp_path / "venv")
    (release.site_packages / "hermes_logging.py").write_text("raise ImportError('half updated')")
    save(home, job(home, "once", 0))
    daemon = start(stopped, release)
    wait_for(lambda: "half updated" in daemon.rpc("Cron/GetCronStatus")["health"]["cause"])
    daemon.kill()
    start(daemon, hermes())
    wait_for_runs(daemon, "once", "completed")
    assert len(runs(daemon)) == len(stamps(home, "once")) == 1


def test_a_busy_job_does_not_push_a_rare_one_out_of_the_ledger(daemon, home):
    (home / "config.yaml").write_text("cron:\n  catch_up_missed: false\n")
    save(home, job(home, "weekly", -9 * HOUR, every(168 * HOUR)))
    wait_for_runs(daemon, "weekly", "skipped")
    many = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
              INSERT INTO executions (id, job_id, source, process_id, pid, status, claimed_at)
              SELECT i, 'busy', '', '', 1, 'completed', '' FROM n"""
    ledger = home / "cron/executions.db"
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None).execute(sys.argv[2])"
    hermes().bridged().python(home, code, ledger, many)
    counts = "SELECT job_id, count(*) FROM executions GROUP BY 1"
    wait_for(lambda: query(ledger, counts) == [("busy", 1000), ("weekly", 1)])


def test_what_is_missed_is_recorded_where_hermes_would_drop_it(stopped, home):
    (home / "config.yaml").write_text("cron:\n  catch_up_missed: false\n")
    save(home, job(home, "daily", -4 * HOUR, every(24 * HOUR)), job(home, "once", -HOUR))
    daemon = start(stopped, hermes("schema31"))
    assert "catch_up_missed" in wait_for_runs(daemon, "daily", "skipped")[0]["error"]
    assert "one-shot" in wait_for_runs(daemon, "once", "skipped")[0]["error"]
    assert len(runs(daemon)) == 2 and len(daemon.json("cron", "list", "--all")) == 2


def test_with_the_clock_off_only_a_request_runs_a_job(stopped, home):
    (home / "hermesd").mkdir()
    (home / "hermesd/config.toml").write_text("[cron]\nclock = false\n")
    save(home, job(home, "due", -600, every(HOUR)), job(home, "paused", HOUR, every(HOUR), enabled=False))
    daemon = start(stopped, hermes())
    assert "stamped by paused.sh" in daemon.ctl("cron", "run", "paused").stdout
    assert "clock is turned off" in daemon.json("cron", "status", status=1)["overdue"][0]["cause"]
    assert runs(daemon, "due") == [] and not saved(home)["paused"]["enabled"]
    assert [run["status"] for run in daemon.json("cron", "tick")] == ["completed"]


def test_bad_entries_are_named_and_kept_while_good_jobs_fire(daemon, home):
    nameless, unreadable = job(home, "no-id", 0), job(home, "bad-time", 0, every(HOUR), next_run_at="soon")
    del nameless["id"]
    text = json.dumps([nameless, job(home, "good", 0), unreadable], indent=2)
    save_text(home, "\ufeff" + text.replace("\n", "\r\n"))
    wait_for_runs(daemon, "good", "completed")
    first, second = daemon.json("cron", "status", status=1)["problems"]
    assert "entry 1" in first and "no-id" in first and "entry 3" in second and "next_run_at" in second
    assert (saved(home)[None], saved(home)["bad-time"]) == (nameless, unreadable)
    assert "cron_job_invalid" in daemon.findings()
    daemon.ctl("cron", "resume", "bad-time")
    daemon.ctl("cron", "edit", "no-id", "--schedule", "every 1h")
    wait_for(lambda: "cron_job_invalid" not in daemon.findings())


def test_a_broken_file_is_left_alone_and_stops_no_other_job(stopped, home):
    whole = json.dumps({"jobs": [job(home, "typo", HOUR), job(home, "good", 0, every(HOUR))]}, indent=2)
    broken = whole.replace('"typo.sh",', '"typo.sh"')
    save_text(home, broken)
    daemon = start(stopped, hermes())
    wait_for_runs(daemon, "good", "completed")
    assert "line 7 column 7" in daemon.findings()["cron_file_broken"]["message"]
    assert "line 7 column 7" in daemon.ctl("cron", "create", "every 1h", "p", status=1).stderr
    wait_for(lambda: daemon.json("cron", "show", "good").get("last_status"))
    assert (home / "cron/jobs.json").read_text() == broken

    save_text(home, whole)
    wait_for(lambda: saved(home)["good"]["repeat"]["completed"] == 1)
    wait_for(lambda: "cron_file_broken" not in daemon.findings())
    assert list(saved(home)) == ["typo", "good"] and len(runs(daemon)) == 1


def test_a_schedule_edited_by_hand_takes_effect(daemon, home):
    record = job(home, "a", 24 * HOUR, every(24 * HOUR))
    save(home, record)
    daemon.ctl("cron", "list")
    save(home, {**record, "schedule": every(HOUR)})
    wait_for(lambda: daemon.rpc("Cron/GetJob", job="a")["job"].get("next_run_at", 2e9) < time.time() + HOUR)


@pytest.mark.slow
def test_three_thousand_jobs(daemon, home):
    waiting = job(home, "waiting", HOUR, {"kind": "cron", "expr": "0 0 1 1 *"}, prompt="x" * 500)
    due = [job(home, f"due{number}", 0, every(HOUR)) for number in range(40)]
    save(home, *({**waiting, "id": f"w{number}"} for number in range(2960)), *due)
    daemon.ctl("cron", "create", "every 1h", "one more")
    wait_for_runs(daemon, "", "completed", 40)
    assert all(len(stamps(home, record["id"])) == 1 for record in due)
    assert len({listed["id"] for listed in daemon.json("cron", "list")}) == len(saved(home)) == 3001
