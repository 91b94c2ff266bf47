"""Jobs that fail are named, and a job does not follow a new default model unasked."""

import os
import re
import sqlite3
import time
from contextlib import closing

from cron_support import every, iso, job, runs, save, start, wait_for_runs

from harness import wait_for
from harness.hermes import hermes

HOUR = 3600
FAILS = '[ -e "${0%/*}/mended" ] && exit 0\necho private words >&2\nexit 7\n'


def about(daemon, finding_id):
    found = daemon.rpc("Daemon/ListFindings")["findings"]
    return {finding["subject"].split("/")[1]: finding for finding in found if finding["id"] == finding_id}


def test_three_failures_running_are_a_finding_until_the_job_succeeds_or_is_put_away(stopped, home):
    release = hermes().bridged()
    save(
        home,
        job(home, "exits", HOUR, every(HOUR), script=FAILS),
        *(job(home, name, HOUR, every(HOUR)) for name in ("undelivered", "refused", "recovers")),
    )
    daemon = start(stopped, release)
    code = """
        from cron.jobs import mark_job_run
        for turn in range(3):
            mark_job_run("undelivered", True, None, delivery_error="chat not found")
            mark_job_run("refused", False, "HTTP 401: bad key sk-" + "a1" * 20)
            mark_job_run("recovers", turn == 1, "timeout")
            if turn:
                mark_job_run("exits", False, "earlier")
    """
    release.python(home, code)
    wait_for(lambda: set(about(daemon, "cron_job_failing")) == {"undelivered", "refused"})
    daemon.ctl("cron", "run", "exits", status=1)
    wait_for(lambda: "exits" in about(daemon, "cron_job_failing"))
    assert daemon.log.count("a cron job failed") == 11
    assert 'hermesd_cron_failures_total{profile="default"} 11\n' in daemon.ctl("daemon", "metrics").stdout

    daemon.kill()
    start(daemon, release)
    failing = wait_for(lambda: len(found := about(daemon, "cron_job_failing")) == 3 and found)
    assert {finding["severity"] for finding in failing.values()} == {"SEVERITY_ERROR"}
    assert failing["exits"]["message"].endswith("exits) has failed 3 times running: Script exited with code 7")
    assert failing["undelivered"]["message"].endswith("its result was not delivered: chat not found")
    assert "HTTP 401" in failing["refused"]["message"]
    assert daemon.log.count("a cron job failed") == 11 and not re.search("private words|(a1){10}", daemon.log)
    status = daemon.ctl("cron", "status", status=1).stdout
    assert "Jobs are firing" not in status and "exits (exits), 3 times running" in status
    assert "3 failing" in daemon.ctl("doctor", status=1).stdout

    (home / "scripts/mended").touch()
    daemon.ctl("cron", "run", "exits")
    daemon.ctl("cron", "pause", "refused")
    daemon.ctl("cron", "remove", "undelivered", "--yes")
    wait_for(lambda: not about(daemon, "cron_job_failing"))
    assert "Jobs are firing." in daemon.ctl("cron", "status").stdout


def test_a_one_shot_that_fails_or_dies_stays_a_finding_until_dismissed(stopped, home):
    release = hermes().bridged()
    save(
        home,
        job(home, "fails", 0, script=FAILS),
        job(home, "dies", 0, script="kill -9 $PPID\n"),
        job(home, "undelivered", HOUR),
        job(home, "fine", HOUR),
    )
    daemon = start(stopped, release)
    code = """
        from cron.jobs import mark_job_run
        mark_job_run("undelivered", True, None, delivery_error="chat not found")
        mark_job_run("fine", True)
    """
    release.python(home, code)
    wait_for(lambda: len(about(daemon, "cron_job_lost")) == 3)
    wait_for_runs(daemon, "fails", "failed")
    daemon.restart()
    lost = about(daemon, "cron_job_lost")
    assert "code 7" in lost["fails"]["message"] and "without a result" in lost["dies"]["message"]
    assert "chat not found" in lost["undelivered"]["message"]
    daemon.ctl(*re.search("`hermesctl (.*?)`", lost["fails"]["remedy"])[1].split())
    daemon.ctl("dismiss", "cron_job_lost")
    daemon.restart().ctl("cron", "list")
    assert about(daemon, "cron_job_lost") == {}


def test_a_ledger_from_before_counts_and_newer_statuses_keep_their_names(stopped, home):
    last = {"last_run_at": iso(time.time() - 60), "last_status": "error", "last_error": "boom"}
    fine = {"last_run_at": iso(time.time() - 60), "last_status": "ok"}
    recorded = {"old": last, "twice": last, "died": {}, "recovered": fine}
    save(home, *(job(home, name, HOUR, every(HOUR), **fields) for name, fields in recorded.items()))
    history = {
        "old": ["completed", "failed", "cancelled", "unknown", "missed", "failed"],
        "twice": ["failed", "completed", "missed", "cancelled", "failed", "failed"],
        "died": ["unknown"] * 3,
        "recovered": ["failed"] * 3,
    }
    with closing(sqlite3.connect(home / "cron/executions.db")) as ledger, ledger:
        columns = "id, job_id, source, process_id, pid, process_started_at, status, claimed_at, finished_at, error"
        ledger.execute(f"CREATE TABLE executions ({columns})")
        for name, statuses in history.items():
            rows = [(f"{name}{n}", name, status, iso(n), iso(n)) for n, status in enumerate(statuses)]
            ledger.executemany("INSERT INTO executions VALUES (?, ?, 'builtin', 'p', 1, 1, ?, ?, ?, NULL)", rows)
    daemon = start(stopped)
    assert [run["status"] for run in runs(daemon, "old")] == history["old"]
    assert [failing["id"] for failing in daemon.json("cron", "status", status=1)["failing"]] == ["old", "died"]


def test_doctor_is_not_content_while_no_job_could_start(stopped, home):
    save(home, job(home, "later", HOUR, every(HOUR)))
    daemon = start(stopped)
    wait_for(lambda: "cron_not_firing" in daemon.findings())
    assert not daemon.json("doctor", status=1)["healthy"]


def test_a_job_that_is_stuck_or_cannot_run_is_an_error(stopped, home):
    # For how long each job's run has been claimed, and for how long running.
    ages = {"hung": (3, 3), "overlong": (0.5, 0.5), "daily": (3, 3), "started-late": (3, 0), "queued": (3, None)}
    jobs = [job(home, name, HOUR, every(24 * HOUR if name == "daily" else 600)) for name in ages]
    save(home, *jobs, job(home, "invalid", HOUR, {"kind": "cron", "expr": "soon"}), {"enabled": False})
    (home / "config.yaml").write_text("cron:\n  max_parallel_jobs: 1\n")
    with closing(sqlite3.connect(home / "cron/executions.db")) as ledger, ledger:
        columns = "id, job_id, source, process_id, pid, status, claimed_at, started_at"
        ledger.execute(f"CREATE TABLE executions ({columns}, process_started_at, finished_at, error)")
        for name, hours in ages.items():
            times = [None if age is None else iso(time.time() - age * HOUR) for age in hours]
            owner, status = ("hermesd", "claimed") if name == "queued" else ("runner", "running")
            row = (name, name, "hermesd", owner, os.getpid(), status, *times)
            ledger.execute(f"INSERT INTO executions ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    daemon = start(stopped, hermes())
    wait_for(lambda: {"cron_job_invalid", "cron_overdue", "cron_run_stuck"} <= set(daemon.findings()))
    diagnosis = daemon.json("doctor", status=1)
    graded = {(one["id"], one["subject"]): one["severity"] for one in diagnosis["findings"] if "cron" in one["id"]}
    assert not diagnosis["healthy"] and graded == {
        ("cron_run_stuck", "default/hung"): "error",
        ("cron_run_stuck", "default/overlong"): "warning",
        ("cron_run_stuck", "default/daily"): "warning",
        ("cron_overdue", "default"): "error",
        ("cron_job_invalid", "default/1"): "error",
        ("cron_job_invalid", "default/2"): "warning",
    }


def test_a_new_job_records_the_default_model_as_hermes_does(stopped, home):
    def configure(model):
        settings = f"model:\n  provider: custom\n  base_url: http://127.0.0.1:9/v1\n  default: {model}\n"
        (home / "config.yaml").write_text(settings)

    def snapshots(*args):
        record = daemon.json("cron", *args)
        return record.get("provider_snapshot"), record.get("model_snapshot")

    configure("${CHEAP}")
    (home / ".env").write_text("CHEAP=small\n")
    daemon = start(stopped, hermes().bridged())
    assert snapshots("create", "every 1h", "p", "--name", "follows") == ("custom", "small")
    assert snapshots("create", "every 1h", "p", "--name", "pinned", "--model", "mine") == ("custom", None)
    assert snapshots("create", "every 1h", "--script", "x.sh", "--no-agent") == (None, None)

    configure("costly")
    assert snapshots("edit", "follows", "--prompt", "other") == ("custom", "small")
    assert "Skipped to prevent unintended spend" in daemon.json("cron", "run", "follows", status=1)["error"]
    assert snapshots("edit", "follows", "--provider", "custom", "--model", "costly") == (None, None)
    assert snapshots("edit", "pinned", "--model", "") == ("custom", "costly")
