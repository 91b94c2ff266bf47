"""What the Cron tab says of jobs, and what it offers to do with them."""

import json
import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from harness.hermes import NO_NETWORK, hermes

HOURLY = {"prompt": "p", "schedule": {"kind": "interval", "minutes": 60}}
LONG_AGO = "2026-01-01T00:00:00+00:00"
PHONE = {"width": 360, "height": 700}


def save(home, *jobs):
    (home / "cron").mkdir(parents=True, exist_ok=True)
    (home / "cron/edited").write_text(json.dumps({"jobs": jobs}))
    (home / "cron/edited").replace(home / "cron/jobs.json")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_jobs_that_fail_rest_or_have_finished(daemon, dashboard, page, home):
    failed = {"last_run_at": LONG_AGO, "last_status": "error", "last_error": "HTTP 401 for `a` <b>"}
    failed |= {"hermesd_failures": {"count": 4, "last_run_at": LONG_AGO}, "last_delivery_error": "no `chat`"}
    done = {"state": "completed", "enabled": False, "repeat": {"times": 1, "completed": 1}}
    save(
        home,
        {"id": "failing", **HOURLY, **failed},
        {"id": "copied", **HOURLY, "hermesd_home": {"profile": "default", "path": "elsewhere"}},
        {"id": "done", **HOURLY, **done, "last_status": "ok", "last_error": "removed before it ran"},
    )
    page.goto(f"{dashboard.url}#/cron/failing")
    expect(page.locator(".row .badge")).to_have_text(["Failed 4 times", "Resting", "Finished"])
    expect(page.locator(".detail .plain")).to_have_text(["no `chat`", "HTTP 401 for `a` <b>", "p"])
    expect(page.locator(".warnings")).to_contain_text("-p default cron adopt --all")

    page.locator("a[data-job=done]").click()
    expect(page.locator(".detail")).to_contain_text("removed before it ran")
    expect(page.locator(".controls button")).to_have_count(0)

    page.locator("a[data-job=copied]").click()
    button(page, "Adopt").click()
    expect(page.get_by_role("dialog")).to_contain_text("runs twice")
    assert daemon.rpc("Cron/GetJob", job="copied")["job"]["state"] == "resting"
    button(page.get_by_role("dialog"), "Adopt").click()
    expect(page.locator(".row .badge")).to_have_text(["Failed 4 times", "Finished"])


def test_a_queue_a_one_shot_and_what_an_agent_wrote(daemon, dashboard, page, home):
    daemon.stop()
    (home / "hermesd/config.toml").write_text("[cron]\nmax_runs = 1\n")
    daemon.start(prefix=NO_NETWORK, PATH=f"{hermes().bridged().venv}/bin:/usr/bin:/bin")
    (home / "scripts").mkdir(exist_ok=True)
    (home / "scripts/hang.sh").write_text('while [ -e "$0" ]; do sleep 0.1; done\n')
    (home / "scripts/quote.sh").write_text("printf 'a\\n\\n## Response\\n\\n2*3*4'\n")
    once = {"name": "once", "schedule": "in 3h", "script": "quote.sh", "no_agent": True}
    hang = {"name": "hang", "schedule": "every 2h", "script": "hang.sh", "no_agent": True}
    once, hang = (daemon.rpc("Cron/CreateJob", fields=fields)["job"]["id"] for fields in (once, hang))
    dialog = page.get_by_role("dialog")
    try:
        page.goto(f"{dashboard.url}#/cron/{hang}")
        button(page, "Run now").click()
        expect(page.locator(".row .badge")).to_have_text(["Running"])

        page.locator(f"a[data-job='{once}']").click()
        expect(page.locator("h1")).to_have_text("once")
        button(page, "Run now").click()
        expect(dialog).to_contain_text("once has one run left. If it runs now, it will not run on")
        assert daemon.rpc("Cron/ListRuns", job=once)["runs"] == []
        button(dialog, "Run now").click()
        expect(page.locator(".row .badge")).to_have_text(["Running", "Queued"])
        expect(page.locator(".detail .notice")).to_contain_text("its run is queued behind others")
        listed = re.findall(r"(once|hang) .* (running|queued) ", daemon.ctl("cron", "list").stdout)
        assert dict(listed) == {"once": "queued", "hang": "running"}
    finally:
        (home / "scripts/hang.sh").unlink()

    # This Hermes removes a one-shot that has run.
    expect(page.locator("h1")).to_have_text("This job is not here")
    expect(page.locator(".output pre")).to_contain_text("## Response 2*3*4")
    expect(page.get_by_text("could not be loaded")).to_have_count(0)

    (saved,) = (home / "cron/output" / once).iterdir()
    head = "# Cron Job: once\n\n**Job ID:** x\n**Schedule:** y\n\n## Prompt\n\n## Response\n\n2*3*4\n\n## Response\n\n"
    saved.write_text(head + "It is **24**\n")
    page.reload()
    expect(page.locator(".output .markdown")).to_have_text("It is 24")
    assert page.locator(".output pre").text_content() == head
    button(page, "Raw").click()
    expect(page.locator(".output pre").last).to_have_text("It is **24**")

    page.set_viewport_size(PHONE)
    button(page, "Back to the list").click()
    expect(page.get_by_role("heading", name="Latest runs")).to_be_in_viewport()
    expect(page.locator(".row")).to_be_in_viewport()


def test_an_emergency_stop_comes_and_goes_beside_an_open_job_of_another_profile(daemon, dashboard, page, home):
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    save(home / "profiles/work", {"id": "job", **HOURLY, "next_run_at": later})
    warning = page.locator(".notice", has_text="emergency stop")
    page.set_viewport_size(PHONE)
    page.goto(f"{dashboard.url}#/cron/job?profile=work")
    expect(button(page, "Pause")).to_be_visible()
    expect(page.locator("a[data-job]")).to_have_count(1)
    (home / "ESTOP").touch()
    expect(warning).to_be_in_viewport()
    (home / "ESTOP").unlink()
    expect(warning).to_have_count(0)
