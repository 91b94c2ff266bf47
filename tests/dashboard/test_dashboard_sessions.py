"""The Sessions tab, in Chromium."""

import json
import re
from urllib.parse import quote

from playwright.sync_api import expect

from harness import query, wait_for
from harness.dashboard import append, converse, tool_use

MARKUP = "<img src=x onerror='window.ran=1'><script>window.ran=1</script>"
# The page scrolls back to the end if it draws before it has heard of the scroll.
SCROLL_UP_UNLESS_OLDER_CAME = """(scroller, oldest) => {
    if (scroller.querySelector(".message").dataset.id !== oldest) return true;
    scroller.scrollTop = 0;
}"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_list_filters_search_and_bookmarks(daemon, dashboard, page, home):
    (home / "profiles/work").mkdir(parents=True)
    converse(daemon, "w", "quarterly numbers", profile="work")
    names = page.locator(".row .name")
    page.goto(dashboard.url)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    assert dashboard.token not in page.url

    odd_id = "a/b?c#d e+%"
    converse(daemon, odd_id, "where to?", "🙂🙂 the **Lisbon** tram", title="Holiday", source="telegram")
    converse(daemon, "two", "fix the build", source="cli")
    expect(names).to_have_text(["fix the build", "Holiday"])
    page.get_by_label("Source").select_option("telegram")
    expect(names).to_have_text(["Holiday"])

    page.locator("body").press("/")
    page.keyboard.type("lisb")
    expect(page).to_have_url(re.compile("q=lisb"))
    expect(page.locator(".row mark")).to_have_text(re.compile("^Lisb(on)?$"))
    page.keyboard.press("Enter")
    expect(page.locator(".message.target strong").last).to_have_text("Lisbon")
    assert quote(odd_id, safe="") in page.url

    bookmarked = page.context.new_page()
    bookmarked.goto(page.url)
    expect(bookmarked.get_by_role("searchbox")).to_have_value("lisb")
    expect(bookmarked.locator(".message.target")).to_contain_text("tram")
    bookmarked.get_by_role("searchbox").fill("zzzzz")
    expect(bookmarked.get_by_text("Nothing matches")).to_be_visible()

    page.get_by_label("Profile").select_option("work")
    expect(names).to_have_text(["quarterly numbers"])
    converse(daemon, "w2", "payroll", profile="work")
    expect(names).to_have_text(["payroll", "quarterly numbers"])


def test_rename_pin_archive_export_and_delete(daemon, dashboard, page):
    converse(daemon, "s10", "other", title="Taken")
    converse(daemon, "s1", "question", "answer")
    page.goto(dashboard.url)
    expect(page.locator(".row")).to_have_count(2)
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("question")

    page.keyboard.press("r")
    page.keyboard.type("Taken\n")
    expect(page.get_by_role("alert")).to_contain_text("Taken")
    page.get_by_label("Title").fill("Plans / 2")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Plans / 2")

    button(page, "Pin").click()
    expect(page.locator(".list h2")).to_have_text(["Pinned", "Recent"])
    button(page, "Unpin").click()
    expect(page.locator(".list h2")).to_have_count(0)
    button(page, "Archive").click()
    expect(page.locator(".row .name")).to_have_text(["Taken"])
    page.get_by_role("link", name="Archived", exact=True).click()
    expect(page.locator(".row .name")).to_have_text(["Plans / 2"])

    button(page, "Export").click()
    page.get_by_label("JSON Lines").check()
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == "Plans-2.jsonl"
    exported = json.loads(download.value.path().read_text())
    assert [message["content"] for message in exported["messages"]] == ["question", "answer"]

    # A message that arrives after the question was put is not covered by the answer.
    link, dialog = page.url, page.get_by_role("dialog")
    button(page, "Delete").click()
    expect(dialog).to_contain_text("2 messages")
    append(daemon, "s1", "one more")
    button(dialog, "Delete").click()
    expect(page.get_by_role("alert")).to_be_visible()
    button(dialog, "Cancel").click()
    button(page, "Delete").click()
    expect(dialog).to_contain_text("3 messages")
    button(dialog, "Delete").click()
    expect(page.get_by_text("Nothing is archived")).to_be_visible()
    assert query(daemon.db, "SELECT id FROM sessions") == [("s10",)]
    page.goto(link)
    expect(page.get_by_text("This session is not here")).to_be_visible()


def test_markup_stays_text_on_the_page_and_in_the_export(daemon, dashboard, page, tmp_path):
    links = "[a](javascript:window.ran=1) ![b](http://127.0.0.1:1/b.png)\n\n|x|\n|-|\n|y|\n\n```\n<b>code</b>\n```"
    converse(daemon, "s", MARKUP, f"needle {MARKUP}\n\n{links}", title=MARKUP, source="<i>", model="<u>")
    append(daemon, "s", *tool_use(MARKUP, {MARKUP: MARKUP}, MARKUP))
    page.goto(f"{dashboard.url}#/sessions/s?q=needle")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".snippet")).to_contain_text("needle <img")
    expect(page.locator(".markdown td")).to_have_text("y")
    expect(page.locator(".markdown pre")).to_have_text("<b>code</b>")
    expect(page.locator(".fold")).to_have_count(2)
    expect(page.locator(".unfolded")).to_have_count(0)
    for fold in page.locator(".fold summary").all():
        fold.click()
    expect(page.locator(".unfolded pre")).to_have_text([MARKUP, MARKUP])

    button(page, "Export").click()
    with page.expect_download() as download:
        button(page.get_by_role("dialog"), "Export").click()
    download.value.save_as(tmp_path / "export.html")
    saved = page.context.new_page()
    saved.goto((tmp_path / "export.html").as_uri())
    for tab in (page, saved):
        expect(tab.locator("main")).to_contain_text(MARKUP)
        expect(tab.locator("main :is(img, script, i, u, a[href^=javascript])")).to_have_count(0)
        assert tab.evaluate("window.ran") is None


def test_odd_tool_calls_show_what_was_stored(daemon, dashboard, page):
    converse(daemon, "s", "hello")
    append(daemon, "s", *tool_use("send", {"chat": 1234567890123456789}, "{not json"))
    append(daemon, "s", {"role": "assistant", "tool_calls_json": "[null, 7]"})
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator(".gist")).to_have_text(['{"chat": 1234567890123456789}', "{not json", "", "7"])


def test_a_long_transcript_follows_pages_and_stays_small(daemon, dashboard, page):
    ids = converse(daemon, "long", *(f"line {number}." for number in range(2000)))
    messages, scroller = page.locator(".message"), page.locator(".scroller")

    def line(number):
        return scroller.get_by_text(f"line {number}.", exact=True)

    page.goto(f"{dashboard.url}#/sessions/long")
    expect(line(1999)).to_be_in_viewport()
    append(daemon, "long", "line 2000.")
    expect(line(2000)).to_be_in_viewport()
    append(daemon, "long", *(f"line {number}." for number in range(2001, 2500)))
    expect(line(2499)).to_be_in_viewport()

    # Each older page goes above the reader without moving what they see.
    for _ in range(8):
        first = messages.first.get_attribute("data-id")
        oldest = page.locator(f".message[data-id='{first}']")
        wait_for(lambda first=first: scroller.evaluate(SCROLL_UP_UNLESS_OLDER_CAME, first))
        expect(oldest).to_be_in_viewport()
    assert messages.count() <= 300
    append(daemon, "long", "line 2500.")
    expect(page.locator(".conversation > header")).to_contain_text("2,501 messages")
    expect(oldest).to_be_in_viewport()

    page.keyboard.press("Home")
    expect(line(0)).to_be_in_viewport()
    button(page, "Latest").click()
    expect(line(2500)).to_be_in_viewport()
    page.goto(f"{dashboard.origin}/#/sessions/long?m={ids[700]}")
    expect(line(700)).to_be_in_viewport()

    append(daemon, "long", "word " * 20_000 + "the very end")
    page.keyboard.press("End")
    button(page, "Show the whole message").click()
    expect(messages.last).to_contain_text("the very end")


def test_lineage_and_a_compression_while_reading(daemon, dashboard, page):
    converse(daemon, "root", "start", title="Research")
    page.goto(f"{dashboard.url}#/sessions/root")
    expect(page.locator(".message")).to_have_count(1)

    marker = json.dumps({"_delegate_from": "root"})
    converse(daemon, "sub", "look it up", parent_session_id="root", model_config_json=marker)
    daemon.rpc("Sessions/EndSession", session_id="root", end_reason="compression")
    converse(daemon, "tip", "carried on", parent_session_id="root")
    expect(page.locator(".message .body")).to_have_text(["start", "carried on"])
    expect(page.get_by_text("were compacted here")).to_be_visible()
    for place in (".row[aria-current]", ".conversation > header"):
        expect(page.locator(place)).to_contain_text(re.compile("Research.*2 messages"))

    page.get_by_text("1 session started from here").click()
    page.get_by_role("link", name="look it up").click()
    expect(page.locator("h1")).to_have_text("look it up")
    page.get_by_role("link", name="Subagent of another session").click()
    expect(page.locator("h1")).to_have_text("Research")


def test_the_list_grows_as_it_is_scrolled(daemon, dashboard, page):
    for number in range(70):
        converse(daemon, f"s{number}", title=f"Session {number}", started_at=1.7e9 + number)
    page.goto(dashboard.url)
    for count in (40, 60):
        expect(page.locator(".row")).to_have_count(count)
        page.locator(".row").last.scroll_into_view_if_needed()
    expect(page.locator(".row .name").last).to_have_text("Session 0")
