import time
from datetime import datetime
from zoneinfo import ZoneInfo

from cron_support import save, saved, start

from harness import wait_for
from harness.hermes import hermes


def hours(job, zone):
    return [datetime.fromisoformat(at).astimezone(ZoneInfo(zone)).hour for at in job["next_runs"]]


def test_a_job_keeps_to_its_own_zone(stopped):
    (stopped.home / "config.yaml").write_text("timezone: America/New_York\n")
    daemon = start(stopped)
    job = daemon.json("cron", "create", "0 9 * * *", "news", "--name", "news", "--time-zone", " asia/TOKYO")
    assert (job["timezone"], job["next_run_at"][10:]) == ("Asia/Tokyo", "T09:00:00+09:00")
    assert "0 9 * * * (Asia/Tokyo)" in daemon.ctl("cron", "list").stdout

    hermes().bridged().run(daemon.home, "cron", "edit", job["id"], "--schedule", "0 7 * * *")
    assert hours(daemon.json("cron", "show", "news"), "Asia/Tokyo") == [7] * 3
    assert hours(daemon.json("cron", "edit", "news", "--time-zone", "Europe/Berlin"), "Europe/Berlin") == [7] * 3
    assert hours(daemon.json("cron", "edit", "news", "--time-zone", ""), "America/New_York") == [7] * 3
    assert "Mars/Olympus" in daemon.ctl("cron", "edit", "news", "--time-zone", "Mars/Olympus", status=None).stderr
    assert "timezone" not in saved(daemon.home)[job["id"]]
    once = daemon.json("cron", "create", "2099-01-01T09:00", "party", "--time-zone", "Asia/Kolkata")
    assert once["next_run_at"] == "2099-01-01T09:00:00+05:30"
    moved = daemon.json("cron", "edit", once["id"], "--time-zone", "UTC")
    assert (moved["next_run_at"], moved["schedule_display"]) == (once["next_run_at"], "once at 2099-01-01 03:30")

    # As after an edit by hand.
    save(daemon.home, saved(daemon.home)[job["id"]] | {"timezone": "Asia/Kolkata"})
    wait_for(lambda: saved(daemon.home)[job["id"]]["next_run_at"].endswith("T07:00:00+05:30"))
    save(daemon.home, saved(daemon.home)[job["id"]] | {"timezone": "Tokio"})
    wait_for(lambda: "`Tokio` is not a known time zone" in daemon.ctl("cron", "list").stderr)


def test_a_jobs_cost_includes_its_subagents(stopped):
    daemon = start(stopped)
    job = daemon.json("cron", "create", "every 1d", "news", "--name", "news")["id"]
    first, second = (f"cron_{job}_2026010{day}_090000" for day in (1, 2))
    sessions = [(first, None, 1), (second, None, 2), ("sub", first, 4), ("subsub", "sub", 8)]
    for name, parent, cost in [*sessions, ("cron_gone_20260101_090000", None, 16), ("chat", None, 32)]:
        parent = f"'{parent}'" if parent else "NULL"
        daemon.ctl(
            "sql",
            "--write",
            "INSERT INTO sessions (id, source, parent_session_id, started_at, input_tokens, estimated_cost_usd)"
            f" VALUES ('{name}', 'cron', {parent}, {time.time()}, 100, {cost})",
        )
    rows = [(row["name"], row["runs"], row["total_tokens"], row["cost_usd"]) for row in daemon.json("insights")["jobs"]]
    assert rows == [(None, 1, 100, 16), ("news", 2, 400, 15)]
    table = daemon.ctl("insights", "--by", "job").stdout
    assert table.splitlines()[-1].split() == ["news", f"({job})", "2", "400", "$15.00", "$7.50"]
    assert daemon.json("cron", "show", "news")["usage"] == {"days": 30, "runs": 2, "total_tokens": 400, "cost_usd": 15}
    assert "$15.00 in the last 30 days (2 runs, 400 tokens, $7.50 a run)" in daemon.ctl("cron", "show", "news").stdout
