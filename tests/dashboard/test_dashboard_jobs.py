"""Jobs that rest or keep failing, in the Cron tab."""

import json

from playwright.sync_api import expect


def test_a_failing_job_shows_its_error_and_a_resting_one_can_be_adopted(daemon, dashboard, page, home):
    hourly = {"prompt": "p", "schedule": {"kind": "interval", "minutes": 60}}
    ran = "2026-01-01T00:00:00+00:00"
    failed = {"last_run_at": ran, "last_status": "error", "last_error": "HTTP 401 for `a` <b>"}
    jobs = [
        {"id": "failing", "name": "Failing", **hourly, **failed, "hermesd_failures": {"count": 4, "last_run_at": ran}},
        {"id": "copied", "name": "Copied", **hourly, "hermesd_home": {"profile": "default", "path": "elsewhere"}},
    ]
    (home / "cron").mkdir(exist_ok=True)
    (home / "cron/jobs.json").write_text(json.dumps({"jobs": jobs}))
    page.goto(f"{dashboard.url}#/cron/failing")
    expect(page.locator(".row .badge")).to_have_text(["Failed 4 times", "Resting"])
    expect(page.locator(".detail")).to_contain_text("HTTP 401 for `a` <b>")
    expect(page.locator(".list")).to_contain_text("hermesctl cron adopt --all")

    page.locator("a[data-job=copied]").click()
    page.get_by_role("button", name="Adopt").click()
    expect(page.locator(".row .badge")).to_have_text(["Failed 4 times"])
    assert daemon.rpc("Cron/GetJob", job="copied")["job"]["state"] == "scheduled"
