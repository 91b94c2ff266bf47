"""`hermesctl cron` on a machine that has no Hermes."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from unittest.mock import ANY

import pytest
from cron_support import every, iso, job, runs, save, saved, start

from harness import wait_for
from harness.daemon import RpcError


@pytest.fixture
def daemon(stopped):
    return start(stopped)


def test_a_job_from_creation_to_removal(daemon, home, tmp_path):
    (home / "config.yaml").write_text("timezone: Asia/Kolkata\n")
    for skill in "abc":
        (home / "skills" / skill).mkdir(parents=True)
        (home / "skills" / skill / "SKILL.md").touch()
    flags = [
        "--name",
        "News",
        "--skill",
        "a",
        "--skill",
        "b",
        "--repeat",
        5,
        "--deliver",
        "telegram",
        "--workdir",
        tmp_path,
    ]
    created = daemon.ctl("cron", "create", "0 9 * * 1-5", "Read the news \x1b[2J", *flags)
    assert len(re.findall(r"(Mon|Tue|Wed|Thu|Fri) \S+ 09:00:00 IST", created.stdout)) == 3
    assert "\x1b" not in created.stdout
    (record,) = saved(home).values()
    assert record["id"] in created.stdout and record["next_run_at"].endswith("T09:00:00+05:30")
    assert (record["skill"], record["repeat"], record["workdir"]) == ("a", {"times": 5, "completed": 0}, str(tmp_path))
    assert (home / "cron/jobs.json").stat().st_mode & 0o777 == 0o600

    edited = daemon.json(
        "cron", "edit", "news", "--schedule", "every 2h", "--remove-skill", "a", "--add-skill", "c", "--workdir", ""
    )
    assert (edited["schedule"]["minutes"], edited["skills"], edited["workdir"]) == (120, ["b", "c"], None)

    daemon.ctl("cron", "pause", "NEWS")
    assert daemon.json("cron", "list") == []
    assert [listed["state"] for listed in daemon.json("cron", "list", "--all")] == ["paused"]
    resumed = daemon.json("cron", "resume", record["id"])
    assert resumed["enabled"] and len(resumed["next_runs"]) == 3

    (home / "cron/output" / record["id"]).mkdir(parents=True)
    daemon.ctl("cron", "rm", "news", "--yes")
    assert saved(home) == {} and not (home / "cron/output" / record["id"]).exists()


def test_a_one_shot_that_becomes_an_interval_loses_its_limit(daemon):
    assert daemon.json("cron", "add", "in 2h", "p", "--name", "x")["repeat"]["times"] == 1
    assert daemon.json("cron", "edit", "x", "--schedule", "every 1h")["repeat"]["times"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["30s", "p"], "not a schedule"),
        (["0 0 30 2 *", "p"], "never comes"),
        (["2020-01-01T09:00", "p"], "in the past"),
        (["every 1h"], "needs a prompt"),
        (["every 1h", "p", "--no-agent"], "needs a script"),
        (["every 1h", "--script", "../config.yaml"], "not inside"),
        (["every 1h", "p", "--workdir", "here"], "absolute"),
    ],
)
def test_a_bad_job_is_refused_with_the_cause(daemon, home, arguments, cause):
    assert cause in daemon.ctl("cron", "create", *arguments, status=1).stderr
    assert not (home / "cron/jobs.json").exists()


def test_a_shared_name_is_refused_with_both_ids(daemon):
    ids = [daemon.json("cron", "create", "every 1h", "p", "--name", "twin", "--force")["id"] for _ in range(2)]
    refusal = daemon.ctl("cron", "remove", "twin", status=1).stderr
    assert all(job_id in refusal for job_id in ids)


def test_a_retried_request_is_applied_once(daemon, home):
    fields = {"schedule": "every 1h", "prompt": "p"}
    (job_id,) = {daemon.rpc("Cron/CreateJob", request_id="c", fields=fields)["job"]["id"] for _ in range(2)}
    assert list(saved(home)) == [job_id]
    assert [daemon.rpc("Cron/RemoveJob", request_id="r", job=job_id)["job"]["id"] for _ in range(2)] == [job_id] * 2
    with pytest.raises(RpcError, match="no job"):
        daemon.rpc("Cron/RemoveJob", request_id="other", job=job_id)


def test_a_request_id_stands_for_one_request_across_a_crash(daemon, home):
    fields = {"schedule": "every 1h", "prompt": "p", "name": "a"}
    requests = {
        "CreateJob": {"fields": fields},
        "UpdateJob": {"job": "a", "fields": {"name": "b"}},
        "PauseJob": {"job": "b"},
        "ResumeJob": {"job": "b"},
    }
    (job_id,) = {daemon.rpc(f"Cron/{call}", request_id=call, **asked)["job"]["id"] for call, asked in requests.items()}
    gone = daemon.rpc("Cron/CreateJob", fields={**fields, "name": "gone"})["job"]["id"]
    daemon.rpc("Cron/RemoveJob", request_id="RemoveJob", job="gone")
    daemon.kill()
    before = saved(home)
    daemon.start()
    for call in ("CreateJob", "UpdateJob", "PauseJob"):
        assert daemon.rpc(f"Cron/{call}", request_id=call, **requests[call])["job"]["id"] == job_id
    assert daemon.rpc("Cron/RemoveJob", request_id="RemoveJob", job="gone")["job"]["id"] == gone
    others = {
        "CreateJob": {"fields": {**fields, "prompt": "other"}},
        "UpdateJob": {"job": "b", "fields": {"name": "c"}},
        **{call: {"job": job_id} for call in ("PauseJob", "ResumeJob", "RunJob", "RemoveJob")},
    }
    for call, asked in others.items():
        for used in (*requests, "RemoveJob"):
            with pytest.raises(RpcError, match="already used for a different request"):
                daemon.rpc(f"Cron/{call}", request_id=used, **asked)
    assert saved(home) == before


def test_concurrent_edits_lose_nothing_and_survive_a_crash(daemon, home):
    def create_and_pause(number):
        daemon.rpc("Cron/CreateJob", fields={"schedule": "every 1h", "prompt": "p", "name": f"job {number}"})
        daemon.rpc("Cron/PauseJob", job=f"job {number}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create_and_pause, range(24)))
    daemon.kill()
    assert [record["state"] for record in saved(home).values()] == ["paused"] * 24


def test_removals_between_pages_hide_no_job(daemon, home):
    hourly = {"prompt": "p", "schedule": {"kind": "interval", "minutes": 60}}
    dated = [{"id": f"d{9 - day}", "created_at": f"2026-01-0{day}T00:00:00Z", **hourly} for day in range(1, 6)]
    save(home, *dated, *({"id": name, **hourly} for name in "zyxwv"))
    everything = [job["id"] for job in daemon.rpc("Cron/ListJobs")["jobs"]]
    assert everything == list(saved(home))
    seen, cursor = [], None
    while cursor != "":
        page = daemon.rpc("Cron/ListJobs", limit=3, cursor=cursor or "")
        cursor = page["next_cursor"]
        for listed in page["jobs"]:
            seen.append(daemon.rpc("Cron/RemoveJob", job=listed["id"])["job"]["id"])
    assert sorted(seen) == sorted(everything)


def test_profiles_keep_their_jobs_apart(daemon, home):
    (home / "profiles/work").mkdir(parents=True)
    daemon.ctl("-p", "work", "cron", "create", "every 1h", "p")
    assert len(saved(home / "profiles/work")) == 1 and daemon.json("cron", "list") == []


def test_without_hermes_everything_says_so_and_jobs_stay_intact(stopped, home):
    save(home, job(home, "once", -600), job(home, "often", -60, every(60)))
    before = {name: {**record, "hermesd_home": ANY, "hermesd_timed": ANY} for name, record in saved(home).items()}
    before["once"]["hermesd_waiting"] = before["once"]["next_run_at"]
    daemon = start(stopped)
    finding = wait_for(lambda: daemon.findings().get("cron_not_firing"))
    assert "no Hermes was found" in finding["message"]
    status = daemon.json("cron", "status", status=1)
    assert not status["firing"] and status["overdue_since"] == saved(home)["once"]["next_run_at"]
    assert [(late["id"], "no Hermes" in late["cause"]) for late in status["overdue"]] == [
        ("once", True),
        ("often", True),
    ]
    assert "no Hermes was found" in daemon.ctl("cron", "run", "once", status=1).stderr
    assert "not firing (overdue since" in daemon.ctl("cron", "list").stderr
    assert runs(daemon) == [] and saved(home) == before
    assert "not firing (overdue since" in daemon.ctl("cron", "create", "every 1h", "p").stderr


def test_a_new_zone_moves_the_next_run_and_a_restart_keeps_it(daemon, home):
    (home / "config.yaml").write_text("timezone: UTC\n")
    hour = (time.gmtime().tm_hour + 3) % 24
    job_id = daemon.json("cron", "create", f"0 {hour} * * *", "p")["id"]
    (home / "config.yaml").write_text("timezone: Asia/Tokyo\n")
    wait_for(lambda: saved(home)[job_id]["next_run_at"].endswith(f"T{hour:02}:00:00+09:00"))
    moved = saved(home)[job_id]["next_run_at"]
    assert 0 < datetime.fromisoformat(moved).timestamp() - time.time() <= 86400
    daemon.stop()
    assert start(daemon).json("cron", "show", job_id)["next_runs"][0] == moved


def test_the_hosts_zone_applies_when_none_is_configured(stopped):
    daemon = stopped.start(TZ="America/New_York")
    friday = datetime.fromisoformat("2025-03-07T08:00-05:00").timestamp()
    times = daemon.rpc("Cron/PreviewSchedule", schedule="0 9 * * 1-5", after=friday, count=2)["next_runs"]
    assert [iso(at) for at in times] == ["2025-03-07T14:00:00+00:00", "2025-03-10T13:00:00+00:00"]


def test_changes_of_jobs_reach_the_feed_however_they_are_made(daemon, home):
    feed = daemon.rpc("Watch/WatchChanges", topics=["TOPIC_JOB"])
    next(feed)
    changes = ((change["operation"], change["id"]) for reply in feed for change in reply["changes"])
    job_id = daemon.json("cron", "create", "every 1h", "p")["id"]
    assert next(changes) == ("OPERATION_CREATED", job_id)
    save(home, {**saved(home)[job_id], "prompt": "by hand"})
    assert next(changes) == ("OPERATION_UPDATED", job_id)
    daemon.ctl("cron", "remove", job_id, "--yes")
    assert next(changes) == ("OPERATION_DELETED", job_id)


def test_a_field_that_only_hermes_knows_survives(daemon, home):
    extra = {"monitor_state": {"hash": "é", "seen": [1.5, None]}}
    (home / "cron").mkdir()
    (home / "cron/jobs.json").write_text(json.dumps({"version": 9, "jobs": [job(home, "a", 600, **extra)]}))
    daemon.ctl("cron", "edit", "a", "--name", "b")
    assert saved(home)["a"].items() >= extra.items()
    assert json.loads((home / "cron/jobs.json").read_text())["version"] == 9
