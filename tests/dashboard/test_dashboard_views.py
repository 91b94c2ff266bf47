"""The Cron, Insights and Health tabs, and the look of all four."""

import sqlite3
import time
from contextlib import closing

from playwright.sync_api import expect

from harness.dashboard import converse
from harness.hermes import NO_NETWORK, hermes

FITS = """[...document.querySelectorAll("html, .scrolls, .scroller, .list")]
    .every(pane => pane.scrollWidth <= pane.clientWidth)"""
SMALL_BUTTONS = """[...document.querySelectorAll("button")]
    .filter(button => button.offsetParent && Math.min(button.offsetWidth, button.offsetHeight) < 44)
    .map(button => button.outerHTML)"""


def test_cron_pauses_resumes_runs_and_shows_output(daemon, dashboard, page, home):
    daemon.stop()
    daemon.start(prefix=NO_NETWORK, PATH=f"{hermes().bridged().venv}/bin:/usr/bin:/bin")
    page.goto(f"{dashboard.url}#/cron")
    expect(page.get_by_text("No scheduled jobs")).to_be_visible()
    (home / "scripts").mkdir(exist_ok=True)
    (home / "scripts/disk.sh").write_text("echo 'Disk is **fine** <script>x</script>'\n")
    for name, schedule in [("Later", "every 5h"), ("Sooner", "every 2h")]:
        daemon.rpc("Cron/CreateJob", fields={"name": name, "schedule": schedule, "script": "disk.sh", "no_agent": True})
    expect(page.locator(".row .name")).to_have_text(["Sooner", "Later"])
    expect(page.locator(".row time")).to_have_text(["in 2 h", "in 5 h"])

    page.keyboard.press("j")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".row[aria-current]")).to_contain_text("Paused")
    assert not daemon.rpc("Cron/GetJob", job="Sooner")["job"]["enabled"]
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".properties time")).to_have_text(["in 2 h", "in 4 h", "in 6 h"])

    page.get_by_role("button", name="Run now").click()
    expect(page.locator(".runs .badge")).to_have_text("completed", timeout=120_000)
    expect(page.locator(".output")).to_contain_text("Disk is **fine** <script>x</script>")


def test_insights_add_up_by_day_model_and_source(daemon, dashboard, page):
    page.goto(f"{dashboard.url}#/insights")
    expect(page.get_by_text("No sessions in the last 30 days")).to_be_visible()
    now = time.time()
    converse(daemon, "a", "1", "2", "3", model="large", source="cli", started_at=now)
    converse(daemon, "b", "1", "2", model="small", source="cli", started_at=now)
    converse(daemon, "c", "1", "2", "3", "4", model="small", source="telegram", started_at=now - 10 * 86400)
    daemon.stop()
    with closing(sqlite3.connect(daemon.db)) as conn, conn:
        conn.execute("UPDATE sessions SET input_tokens = 1000, output_tokens = 500, estimated_cost_usd = 0.25")
    daemon.start()

    expect(page.locator(".tile b")).to_have_text(["9", "4,500", "$0.75", "3"])
    by_model, by_source = (page.get_by_role("region", name=f"By {name}", exact=True) for name in ("model", "source"))
    expect(by_model.locator("td")).to_have_text(["small", "2", "3,000", "$0.50", "large", "1", "1,500", "$0.25"])
    expect(by_source.locator("td")).to_have_text(["cli", "5", "3,000", "$0.50", "telegram", "4", "1,500", "$0.25"])
    heights = page.locator(".bar span").evaluate_all("all => all.map(piece => piece.getBoundingClientRect().height)")
    assert [round(4 * height / heights[0]) for height in heights] == [4, 2, 3]

    page.locator(".bar:has(span)").first.hover()
    expect(page.locator(".legend .key")).to_have_text(["small4", "large0"])
    page.locator(".tile", has_text="Cost").click()
    page.get_by_role("link", name="Source", exact=True).click()
    page.get_by_role("link", name="7 days").click()
    page.reload()
    expect(page.locator(".legend .key")).to_have_text(["cli$0.50"])


def test_health_shows_findings_holders_bytes_and_backups(daemon, dashboard, page):
    converse(daemon, "s", "hello")
    daemon.stop()
    # A writer that has the file open before the daemon starts keeps it from taking over.
    with closing(sqlite3.connect(daemon.db)) as outsider:
        outsider.execute("SELECT count(*) FROM sessions").fetchall()
        daemon.start()
        page.goto(f"{dashboard.url}#/health")
        finding = page.locator(".findings li", has_text="store_shared")
        remedy = daemon.findings()["store_shared"]["remedy"].replace("`", "")
        expect(finding).to_contain_text(remedy.replace("hermesctl ", f"hermesctl --home {daemon.home} "))
        expect(page.locator(".database tr", has_text="outside")).to_contain_text("python")
    expect(finding).to_have_count(0)
    expect(page.locator(".database tr", has_text=str(daemon.pid))).not_to_have_count(0)

    backups = page.get_by_role("region", name="Backups")
    backups.get_by_role("button", name="Back up now").click()
    expect(backups.locator("tr", has_text="manual")).to_have_count(1)
    expect(backups).not_to_contain_text("had faults")
    (daemon.home / "cron").mkdir(exist_ok=True)
    (daemon.home / "cron/jobs.json").write_text('{"jobs": [] "updated_at": null}')
    backups.get_by_role("button", name="Back up now").click()
    expect(page.locator(".toast")).to_contain_text("Backed up, with faults")
    expect(backups.locator("tr", has_text="had faults")).to_have_count(1)
    expect(backups.locator(".notice")).to_contain_text("jobs.json could not be understood")
    storage = page.get_by_role("region", name="Where the bytes are")
    expect(storage).to_contain_text("Search index")
    storage.get_by_role("link", name="s", exact=True).click()
    expect(page.locator(".message .body")).to_have_text(["hello"])


def test_a_finding_about_a_loss_is_dismissed_from_the_page(daemon, dashboard, page):
    converse(daemon, "s", "hello")
    daemon.stop()
    for file in daemon.home.glob("state.db*"):
        file.unlink()
    converse(daemon.start(), "s", "again")
    page.goto(f"{dashboard.url}#/health")
    finding = page.locator(".findings li", has_text="store_started_empty")
    finding.get_by_role("button", name="Dismiss").click()
    expect(finding).to_have_count(0)
    assert "store_started_empty" not in daemon.findings()


def test_every_view_fits_a_phone_and_both_themes_apply(daemon, dashboard, page):
    long = "x" * 90
    converse(daemon, long, long, f"```\n{long}\n```\n\n|{long}|\n|-|", title=long, model=long, source=long)
    job = daemon.rpc("Cron/CreateJob", fields={"schedule": "every 2h", "prompt": long, "name": long})["job"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(dashboard.url)
    for route, ready in [
        ("sessions", ".row"),
        (f"sessions/{long}", ".markdown table"),
        ("cron", "a[data-job]"),
        (f"cron/{job['id']}", ".prompt"),
        ("insights", ".chart"),
        ("health", ".database"),
    ]:
        page.goto(f"{dashboard.origin}/#/{route}")
        expect(page.locator(ready).first).to_be_visible()
        assert page.evaluate(FITS), route
        assert page.evaluate(SMALL_BUTTONS) == [], route
    page.goto(f"{dashboard.origin}/#/sessions/{long}")
    expect(page.locator(".actions span")).to_have_text(
        ["Rename", "Pin", "Archive", "Export", "Raw", "Copy id", "Delete"]
    )
    assert all(label.bounding_box()["width"] > 10 for label in page.locator(".actions span").all())

    light, dark = "rgb(247, 246, 243)", "rgb(20, 22, 23)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
