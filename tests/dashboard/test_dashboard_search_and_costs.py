import time

from playwright.sync_api import expect

from harness.dashboard import converse


def test_a_search_shows_each_session_once_with_its_passages(daemon, dashboard, page):
    converse(daemon, "20260105_091500_a1b2c3", "how to deploy?", "deploy at noon", title="Release checklist")
    page.goto(dashboard.url)
    search = page.get_by_role("searchbox")
    search.fill("deploying ")
    expect(page.locator(".row .snippet mark")).to_have_text(["deploy", "deploy"])
    expect(page.locator(".row .name")).to_have_text(["Release checklist"])
    search.fill("chekclist ")
    expect(page.locator(".row .name mark")).to_have_text(["checklist"])
    search.fill("091500_a1b2")
    expect(page.locator(".row .preview")).to_have_text(["how to deploy?"])


def test_a_jobs_cost_and_zone_are_shown(daemon, dashboard, page):
    job = daemon.json("cron", "create", "0 9 * * *", "news", "--name", "Morning news", "--tz", "Asia/Tokyo")["id"]
    daemon.ctl(
        "sql",
        "--write",
        "INSERT INTO sessions (id, source, started_at, input_tokens, estimated_cost_usd)"
        f" VALUES ('cron_{job}_20260101_090000', 'cron', {time.time()}, 100, 1.5)",
    )
    page.goto(dashboard.url)
    page.get_by_role("link", name="Insights").click()
    page.get_by_role("link", name="Morning news").click()
    expect(page.get_by_text("$1.50 in the last 30 days (1 run, 100 tokens)")).to_be_visible()
    expect(page.get_by_text("0 9 * * * (Asia/Tokyo)")).to_be_visible()
