"""A gesture, a printed command and a bookmark each act on what the user meant."""

import subprocess

from playwright.sync_api import expect

from harness import BIN
from harness.daemon import Daemon
from harness.dashboard import Dashboard, converse

# The page's own listener runs first, and lets through only the clicks that count.
COUNT_CLICKS = """() => {
    window.clicks = [];
    document.addEventListener("click", ({ target }) => clicks.push(target.closest("button")?.textContent), true);
}"""
TAP_TWICE = """button => {
    const taps = [1, 2].map(() => new MouseEvent("click", { detail: 1, bubbles: true, cancelable: true }));
    for (const tap of taps) {
        button.dispatchEvent(new PointerEvent("pointerdown", { pointerType: "touch", bubbles: true }));
        button.dispatchEvent(tap);
    }
}"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_double_click_or_a_held_key_counts_once(daemon, dashboard, page):
    converse(daemon, "s", "hello")
    job = daemon.rpc("Cron/CreateJob", fields={"schedule": "every 2h", "prompt": "p"})["job"]
    page.goto(f"{dashboard.url}#/cron/{job['id']}")
    page.evaluate(COUNT_CLICKS)
    button(page, "Pause").click()
    # The second half of the double click lands on what the first half has put there.
    button(page, "Resume").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)

    page.goto(f"{dashboard.origin}/#/sessions/s")
    expect(button(page, "Pin")).to_be_visible()
    page.keyboard.down("p")
    expect(button(page, "Unpin")).to_be_visible()
    page.keyboard.down("p")
    page.keyboard.up("p")

    button(page, "Archive").focus()
    page.keyboard.down("Enter")
    expect(button(page, "Unarchive")).to_be_focused()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")

    button(page, "Delete").evaluate(TAP_TWICE)
    expect(page.get_by_role("dialog")).to_contain_text("hello, which is pinned, goes to the trash")
    assert page.evaluate("clicks") == ["Pause", "Pin", "Archive", "Delete"]
    assert not daemon.rpc("Cron/GetJob", job=job["id"])["job"]["enabled"]


def test_a_printed_command_acts_on_the_open_profile_in_any_terminal(browser, tmp_path):
    home = tmp_path / "Zoë's home"
    (home / "profiles/work").mkdir(parents=True)
    with Daemon(home) as daemon, Dashboard(daemon.start()) as dashboard, browser.new_page() as page:

        def paste(command):
            env = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": daemon.env["HOME"]}
            subprocess.run(command, shell=True, env=env, check=True, capture_output=True)

        for shown, usual in [("work", "default"), ("default", "work")]:
            page.goto(f"{dashboard.url}#/cron?profile={shown}")
            expect(page.locator(".command code")).to_contain_text(f"-p {shown} cron create")
            (home / "active_profile").write_text(usual)
            paste(page.locator(".command code").inner_text())
            expect(page.locator(".row")).to_have_count(1)

        page.goto(f"{dashboard.origin}/#/sessions?profile=work")
        expect(page.locator(".command code")).to_have_text(
            f"HERMES_HOME='{tmp_path}/Zoë'\\''s home' hermes -p work chat"
        )
        converse(daemon, "w", "hello", profile="work")
        page.get_by_role("link", name="Health").click()
        button(page, "Back up now").click()
        expect(page.get_by_role("region", name="Backups")).to_contain_text("-p work backup restore")


def test_a_bookmark_keeps_its_profile_and_the_usual_home_is_not_named(browser, tmp_path):
    home = tmp_path / ".hermes"
    (home / "profiles/work").mkdir(parents=True)
    with Daemon(home, HOME=tmp_path) as daemon, browser.new_page() as page:
        converse(daemon.start(), "s", "hello")
        with Dashboard(daemon) as first:
            page.goto(first.url)
            page.locator(".row").click()
            expect(page.locator("h1")).to_have_text("hello")
            bookmark = page.url.split("#")[1]
        page.goto("about:blank")
        (home / "active_profile").write_text("work")
        with Dashboard(daemon) as second:
            page.goto(second.url)
            expect(page.locator(".command code")).to_have_text("hermes -p work chat")
            page.goto(f"{second.origin}/#{bookmark}")
            expect(page.locator("h1")).to_have_text("hello")
