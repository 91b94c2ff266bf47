"""Undo after a delete, and the Trash tab."""

from playwright.sync_api import expect

from harness import query
from harness.dashboard import converse


def test_undo_restore_and_delete_for_good(daemon, dashboard, page):
    converse(daemon, "s1", "question", "answer", title="<b>Plans</b>")
    page.goto(f"{dashboard.url}#/sessions/s1")
    page.get_by_role("button", name="Delete", exact=True).click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("goes to the trash")
    dialog.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".row .name")).to_have_text(["<b>Plans</b>"])

    page.get_by_role("link", name="Trash").click()
    expect(page.get_by_text("The trash is empty")).to_be_visible()
    converse(daemon, "s2", "untitled")
    daemon.ctl("sessions", "delete", "s1", "s2", "--yes")
    page.get_by_role("row").filter(has_text="<b>Plans</b>").get_by_role("button", name="Restore").click()
    expect(page.get_by_role("heading", name="1 session")).to_be_visible()
    page.get_by_role("button", name="Empty the trash").click()
    dialog.get_by_role("button", name="Delete for good").click()
    expect(page.get_by_text("The trash is empty")).to_be_visible()
    assert query(daemon.db, "SELECT content FROM messages") == [("question",), ("answer",)]
