"""Titles as other programs write them."""

from session_rows import load, session


def test_an_empty_title_is_no_title_and_is_never_in_use(daemon):
    result = load(daemon, session("a", title=""), session("b", title=""), session("c", title="Notes"))
    assert result["warnings"] == []
    assert daemon.json("sessions", "rename", "c", "")["title"] is None
    assert not any(row["title"] for row in daemon.json("sessions", "list"))
