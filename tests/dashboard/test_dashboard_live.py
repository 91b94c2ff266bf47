"""The page is pushed to, rests while hidden, and outlasts the daemon and its own server."""

import re

from playwright.sync_api import expect

from harness import wait_for
from harness.dashboard import Dashboard, append, converse

# Headless Chromium never hides a tab.
SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_it_never_polls_and_a_hidden_tab_holds_no_subscription(daemon, dashboard, page):
    converse(daemon, "s", "first")
    requests, ended = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("requestfinished", "requestfailed"):
        page.on(event, lambda request: ended.append(request.url))
    page.clock.install()
    page.goto(f"{dashboard.url}#/sessions/s")
    for selector in (".message", ".row", "h1", "option[value=cli]"):
        expect(page.locator(selector)).to_have_count(1)

    def asks_nothing_for_ten_minutes():
        before, only_the_subscription_is_open = len(requests), len(requests) == len(ended) + 1
        page.clock.run_for("10:00")
        return only_the_subscription_is_open and len(requests) == before

    wait_for(asks_nothing_for_ten_minutes)
    expect(page.locator(".row time")).to_have_text(re.compile(r"^(\d\d min|\d+ h) ago$"))
    requests.clear()

    with page.expect_event("requestfailed", lambda request: "WatchChanges" in request.url):
        page.evaluate(SET_HIDDEN, True)
    append(daemon, "s", "while hidden")
    converse(daemon, "t", "another")
    page.clock.run_for("10:00")
    assert requests == []

    page.evaluate(SET_HIDDEN, False)
    expect(page.locator(".message .body")).to_have_text(["first", "while hidden"])
    expect(page.locator(".row")).to_have_count(2)


def test_it_says_when_the_daemon_is_away_and_recovers(daemon, dashboard, page):
    converse(daemon, "s", "before")
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator(".message .body")).to_have_text(["before"])
    daemon.kill()
    expect(page.locator(".banner")).to_contain_text("The daemon is away")
    expect(page.locator(".message .body")).to_have_text(["before"])
    opened_meanwhile = page.context.new_page()
    opened_meanwhile.goto(page.url)
    expect(opened_meanwhile.locator(".banner")).to_contain_text("The daemon is away")

    append(daemon.start(), "s", "after")
    for tab in (page, opened_meanwhile):
        expect(tab.locator(".message .body")).to_have_text(["before", "after"])
        expect(tab.locator(".banner")).to_be_hidden()


def test_an_open_tab_carries_on_with_the_next_dashboards_token(daemon, dashboard, page):
    converse(daemon, "s", "hello")
    locked = page.get_by_text("This browser needs the dashboard’s link")
    page.goto(dashboard.origin)
    expect(locked).to_be_visible()
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator(".message")).to_have_count(1)

    dashboard.stop()
    expect(page.locator(".banner")).to_contain_text("The dashboard has stopped")
    with Dashboard(daemon, port=dashboard.port) as successor:
        expect(locked).to_be_visible()
        other = page.context.new_page()
        other.goto(successor.url)
        expect(page.locator(".message .body")).to_have_text(["hello"])
        # A link with the old token does not lock the browser out.
        other.goto(dashboard.url)
        expect(other.locator(".row")).to_have_count(1)
