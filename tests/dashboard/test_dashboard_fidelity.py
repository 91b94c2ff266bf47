"""The page shows what the store holds."""

from playwright.sync_api import expect

from harness.dashboard import append, converse

# What a frame brings when the heading arrives just after the transcript has scrolled to its end.
GROW_HEADING = """() => {
    document.querySelector(".conversation > header").style.paddingBottom = "100px";
    document.querySelector(".scroller").dispatchEvent(new Event("scroll"));
}"""


def test_a_line_that_looks_like_a_link_definition_is_shown(daemon, dashboard, page):
    converse(daemon, "s", "[ERROR]: timeout", "See [the guide][1].\n\n[1]: https://example.org/")
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator(".message .body")).to_have_text(["[ERROR]: timeout", "See the guide."])


def test_a_short_text_that_stands_for_a_huge_table_is_shown_plain(daemon, dashboard, page):
    converse(daemon, "s", *("\n".join(part * size for part in ("a|", "-|", "b|\n")) for size in (40, 400)))
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator(".message")).to_have_count(2)
    expect(page.locator(".message table")).to_have_count(1)


def test_a_conversation_compressed_after_it_was_pinned_can_be_unpinned(daemon, dashboard, page):
    converse(daemon, "root", "first")
    daemon.ctl("sessions", "pin", "root")
    daemon.ctl("sessions", "end", "root", "--reason", "compression")
    converse(daemon, "tip", "second", parent_session_id="root")
    page.goto(f"{dashboard.url}#/sessions/tip")
    expect(page.locator(".list h2")).to_have_text(["Pinned"])
    page.get_by_role("button", name="Unpin", exact=True).click()
    expect(page.locator(".list h2")).to_have_count(0)


def test_a_transcript_goes_on_following_when_its_heading_grows(daemon, dashboard, page):
    converse(daemon, "s", *(f"line {number}." for number in range(40)))
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator("h1")).to_have_text("line 0.")
    expect(page.get_by_text("line 39.")).to_be_in_viewport()
    page.evaluate(GROW_HEADING)
    append(daemon, "s", "the newest")
    expect(page.get_by_text("the newest")).to_be_in_viewport()
