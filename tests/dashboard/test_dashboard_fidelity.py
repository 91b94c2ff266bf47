"""The page shows what the store holds."""

from playwright.sync_api import expect

from harness.dashboard import append, converse, tool_use

# What a frame brings when the heading arrives just after the transcript has scrolled to its end.
GROW_HEADING = """() => {
    document.querySelector(".conversation > header").style.paddingBottom = "100px";
    document.querySelector(".scroller").dispatchEvent(new Event("scroll"));
}"""


def test_only_a_models_answer_is_markdown_and_it_has_a_raw_view(daemon, dashboard, page):
    text = "rm *.tmp *.bak 2*3*4 __init__.py\n\n- old\n+ new\n\n    `indented`"
    converse(daemon, "s", text, text)
    append(daemon, "s", {"role": "system", "content": text})
    page.goto(f"{dashboard.url}#/sessions/s")
    page.locator(".fold summary").click()
    expect(page.locator(".markdown")).to_have_count(1)
    expect(page.locator(".agent strong").last).to_have_text("init")
    expect(page.locator(".message .plain")).to_have_count(2)
    assert page.locator(".message .plain").all_inner_texts() == [text] * 2

    page.get_by_role("button", name="Raw").click()
    expect(page.get_by_role("button", name="Raw", pressed=True)).to_be_visible()
    assert page.locator(".agent .body").inner_text() == text
    page.reload()
    assert page.locator(".agent .body").inner_text() == text
    expect(page.locator("h1")).to_be_visible()
    page.keyboard.press("m")
    expect(page.locator(".markdown")).to_have_count(1)


def test_a_hit_opens_at_the_text_that_matched(daemon, dashboard, page):
    def log(lines, word):
        return "\n".join(f"step {line}: {word if line == lines - 50 else f'un{word}ed'}" for line in range(lines))

    converse(daemon, "s", "why did it stop?")
    append(daemon, "s", *tool_use("terminal", {}, log(200, "mount")))
    append(daemon, "s", *tool_use("terminal", {}, log(5000, "lock")))  # past the part that is loaded at first
    append(daemon, "s", log(200, "pack"))
    for word in ("mount", "lock", "pack"):
        page.goto(f"{dashboard.url}#/sessions?q={word}+")
        expect(page.locator(".row mark")).to_have_text(word)
        expect(page.locator(".row .name")).to_have_text("why did it stop?")
        page.locator(".row").click()
        mark = page.locator(".target mark")
        expect(mark).to_have_text(word)
        expect(mark).to_be_in_viewport()
        assert mark.evaluate("mark => mark.previousSibling.data").endswith("50: ")


def test_a_line_that_looks_like_a_link_definition_is_shown(daemon, dashboard, page):
    converse(daemon, "s")
    append(daemon, "s", "[ERROR]: timeout", "See [the guide][1].\n\n[1]: https://example.org/")
    page.goto(f"{dashboard.url}#/sessions/s")
    expect(page.locator(".message .body")).to_have_text(["[ERROR]: timeout", "See the guide."])


def test_a_short_text_that_stands_for_a_huge_table_is_shown_plain(daemon, dashboard, page):
    converse(daemon, "s")
    append(daemon, "s", *("\n".join(part * size for part in ("a|", "-|", "b|\n")) for size in (40, 400)))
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
