"""Each count, cost and name is the daemon's, and so the same in every view and on the command line."""

import re
import sqlite3
import time
from contextlib import closing

from playwright.sync_api import expect

from harness import query
from harness.dashboard import converse
from harness.hermes import hermes

# Hermes's own compressor chooses what to keep. Only the model's summary is replaced.
COMPACT = """
from agent.context_compressor import ContextCompressor, SUMMARY_PREFIX
ContextCompressor._generate_summary = lambda *args, **options: SUMMARY_PREFIX + " so far"
compressor = ContextCompressor("mock", quiet_mode=True, config_context_length=64000)
db.archive_and_compact("s", compressor.compress(db.get_messages_as_conversation("s"), current_tokens=60000, force=True))
db.append_message("s", "user", "afterwards")
"""


def test_billed_costs_are_the_same_in_every_zone_and_view(daemon, dashboard, browser):
    midnight = (time.time() // 86400 - 3) * 86400
    spending = [("a", 2, "openai/gpt-5", 1, None), ("b", 20, "azure/gpt-5", 4, 5), ("c", 44, "azure/gpt-5", None, 2)]
    for name, hour, model, *_ in spending:
        converse(daemon, name, "hello", model=model, started_at=midnight + hour * 3600)
    daemon.stop()
    with closing(sqlite3.connect(daemon.db)) as conn, conn:
        for name, _, _, estimated, billed in spending:
            costs = "estimated_cost_usd = ?, actual_cost_usd = ?"
            conn.execute(f"UPDATE sessions SET input_tokens = 1001, {costs} WHERE id = ?", (estimated, billed, name))
        conn.execute("UPDATE sessions SET cache_read_tokens = 1234567 WHERE id = 'b'")
    assert "$8.00 ($7.00 billed, $1.00 estimated)" in daemon.start().ctl("insights").stdout

    for zone in ("UTC", "America/New_York"):
        with browser.new_page(locale="en-US", timezone_id=zone) as page:
            page.goto(f"{dashboard.url}#/insights?measure=cost")
            expect(page.locator(".tile b")).to_have_text(["3", "1,237,570", "$8.00", "3"])
            expect(page.locator(".legend .key")).to_have_text(["azure/gpt-5$7.00", "openai/gpt-5$1.00"])
            by_model = page.get_by_role("region", name="By model").locator("td")
            expect(by_model).to_have_text(
                ["azure/gpt-5", "2", "1,236,569", "$7.00", "openai/gpt-5", "1", "1,001", "$1.00"]
            )
            expect(page.locator("main")).to_contain_text("providers billed $7.00 and Hermes estimated $1.00")
            expect(page.locator("tr", has_text="Most tokens")).to_contain_text("1,235,568 tokens")
            page.get_by_role("link", name="Most tokens").click()
            expect(page.locator(".conversation .facts")).to_contain_text("1,235,568 tokens$5.00")


def test_a_compaction_in_an_open_transcript_adds_only_a_divider_and_its_summary(daemon, dashboard, page):
    said = [f"turn{number:02}" for number in range(40)]
    converse(daemon, "s", *(f"{word} {'filler ' * 400}" for word in said))
    page.goto(f"{dashboard.url}#/sessions/s")
    bodies = page.locator(".message .body")
    expect(bodies).to_have_count(40)

    hermes().bridged().db(daemon.home, COMPACT)
    expect(bodies).to_have_text([re.compile(word) for word in (*said, "so far", "afterwards")])
    expect(bodies.last).to_be_in_viewport()
    expect(page.locator(".divider:has-text('compacted here') + .message")).to_contain_text("so far")
    [(stored,)] = query(daemon.db, "SELECT count(*) FROM messages")
    assert stored > 42
    expect(page.locator(".conversation .facts")).to_contain_text("42 messagescompacted 1 time")
    expect(page.locator(".row")).to_contain_text("42 messages")

    # The newest hit is the copy, and the page shows the original.
    page.goto(f"{dashboard.origin}/#/sessions/s?q=turn39&order=newest")
    page.locator(".row", has=page.locator("mark")).first.click()
    expect(page.locator(".target mark")).to_have_text("turn39")
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"42 messages, and {stored - 42} more in copies")
