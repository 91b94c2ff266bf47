"""A compacted conversation reads once, with one count and one name wherever it is shown."""

import pytest
from session_rows import load, session

from harness import query
from harness.hermes import hermes

SUMMARY = "[CONTEXT SUMMARY]: so far"

# The release's own compressor chooses what to keep. Only the model's summary is replaced.
COMPACT_TWICE = """
from agent.context_compressor import ContextCompressor, SUMMARY_PREFIX
ContextCompressor._generate_summary = lambda *args, **options: SUMMARY_PREFIX + " so far"
compressor = ContextCompressor("mock", quiet_mode=True, config_context_length=64000)
db.create_session("s", "cli")
live = []
for turn in range(40):
    for role in ("user", "assistant"):
        live.append({"role": role, "content": f"{role}{turn:02} " + "filler " * 400})
        db.append_message("s", role, live[-1]["content"])
    if turn in (19, 38):
        live = compressor.compress(live, current_tokens=60000, force=True)
        db.archive_and_compact("s", live)
"""


def transcript(daemon, session_id, **fields):
    scope = {"whole_conversation": True, "include_compacted": True, "as_transcript": True, "limit": 1000}
    return daemon.rpc("Sessions/ListMessages", session_id=session_id, **{**scope, **fields})


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_what_hermes_kept_is_shown_and_counted_once(stopped, version):
    hermes(version).db(stopped.home, COMPACT_TWICE)
    daemon = stopped.start()
    messages = transcript(daemon, "s")["messages"]
    said = [message["content"].split()[0] for message in messages if not message["after_compaction"]]
    assert said == [f"{role}{turn:02}" for turn in range(40) for role in ("user", "assistant")]
    assert ["so far" in message["content"] for message in messages if message["after_compaction"]] == [True, True]
    [(stored,)] = query(daemon.db, "SELECT count(*) FROM messages")
    assert stored > len(messages) == 82

    [row] = daemon.rpc("Sessions/ListSessions", include_totals=True)["sessions"]
    heading = daemon.rpc("Sessions/GetSession", session="s", include_totals=True)["session"]
    assert row["totals"] == heading["totals"]
    assert (row["totals"]["message_count"], row["totals"]["compactions"]) == (82, 2)
    assert "82 messages" in daemon.ctl("sessions", "show", "s").stdout
    assert f"82 messages, and {stored - 82} more" in daemon.ctl("sessions", "delete", "s", "--dry-run").stdout
    for form in ("md", "html"):
        text = daemon.ctl("sessions", "export", "-", "--format", form, "--session-id", "s").stdout
        assert (text.count("assistant38 "), text.count("were compacted here")) == (1, 2)

    [hit] = daemon.rpc("Sessions/SearchMessages", query="assistant38")["hits"]
    [shown] = [message for message in messages if message["content"].startswith("assistant38")]
    assert transcript(daemon, "s", locate_id=hit["id"], limit=1)["located_id"] == shown["id"] != hit["id"]
    assert shown["state"] == "MESSAGE_STATE_LIVE"


def test_a_renamed_chain_has_one_name_and_keeps_what_was_really_said_twice(daemon):
    first = session("first", "hello", "again", "middle", "again", end_reason="compression", title="Old", days_ago=3)
    second = session("second", "hello", SUMMARY, "again", "again", "last", parent_session_id="first", days_ago=2)
    load(daemon, first, second, session("plain", "hello there", "hello there"))
    daemon.ctl("sessions", "rename", "first", "New")
    texts = [message["content"] for message in transcript(daemon, "first")["messages"]]
    assert texts == ["hello", "again", "middle", "again", SUMMARY, "again", "last"]
    rows = daemon.rpc("Sessions/ListSessions", include_totals=True)["sessions"]
    assert [(row["conversation_name"], row["totals"]["message_count"]) for row in rows] == [
        ("New", 7),
        ("hello there", 2),
    ]
    hits = daemon.json("sessions", "search", "middle OR there")
    assert {hit["conversation_name"] for hit in hits} == {"New", "hello there"}

    export = ("sessions", "export", "-", "--session-id", "second", "--format")
    page = daemon.ctl(*export, "html", "--lineage", "logical").stdout
    assert "<title>New</title>" in page and "Old" not in page and page.count(">hello<") == 1
    # By itself, the later part needs its copies.
    assert "hello" in daemon.ctl(*export, "md").stdout
