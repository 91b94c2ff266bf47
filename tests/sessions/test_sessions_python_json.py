"""Python's JSON has NaN, Infinity and halves of surrogate pairs. Hermes stores and exports all of them."""

import json

from session_rows import jsonl, load, session

from harness import query

KEY = "ghp_" + "b" * 36
PARTS = [{"type": "text", "text": f"lighthouse \ud83d\n{KEY}"}]
CALLS = [{"id": "c", "function": {"name": "plot", "arguments": '{"x": "cut \ud83d"}'}, "scale": [float("nan"), -1e999]}]


def test_such_values_are_imported_shown_found_masked_and_exported_again(daemon):
    messages = [
        {"role": "user", "content": PARTS},
        {"role": "assistant", "content": "half \ud83d, NaN", "tool_calls": CALLS},
    ]
    # Enough of them that some lie across the end of a read.
    config = json.dumps({"limits": [float("inf")] * 3000})
    line = jsonl(session("s", messages=messages, estimated_cost_usd=float("nan"), model_config=json.loads(config)))
    assert daemon.json("sessions", "import", "-", input=line)["messages"] == 2
    stored = [("\0json:" + json.dumps(PARTS), None), ("half \ufffd, NaN", json.dumps(CALLS))]
    assert query(daemon.db, "SELECT content, tool_calls FROM messages") == stored
    assert query(daemon.db, "SELECT model_config, estimated_cost_usd FROM sessions") == [(config, None)]

    shown = daemon.ctl("sessions", "show", "s")
    assert "\nlighthouse \ufffd\n" in shown.stdout and '→ plot {"x": "cut \ufffd"}' in shown.stdout
    assert shown.stderr == ""
    assert daemon.json("sessions", "search", "lighthouse")[0]["snippet"].startswith("lighthouse \ufffd")
    assert [tool["tool"] for tool in daemon.json("insights", "--days", 999)["tools"]] == ["plot"]
    assert KEY not in daemon.ctl("sessions", "export", "--redact").stdout

    # What we export is JSON for any parser, and still brings back the same cells.
    exported = json.loads(daemon.ctl("sessions", "export").stdout, parse_constant=int)
    daemon.ctl("sessions", "delete", "s", "--yes")
    load(daemon, exported)
    assert query(daemon.db, "SELECT content, tool_calls FROM messages") == stored


def test_an_append_keeps_them(daemon):
    load(daemon, session("s"))
    message = {"role": "assistant", "tool_calls_json": json.dumps(CALLS)}
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[message])
    assert query(daemon.db, "SELECT tool_calls FROM messages") == [(json.dumps(CALLS),)]
    assert query(daemon.db, "SELECT tool_call_count FROM sessions") == [(1,)]
