"""Agreement with real Hermes, on the oldest, the released and the newest schema."""

import json

import pytest
from session_rows import alter, assert_sound, contents, count, jsonl, listed, stored_ids

from harness import query
from harness.hermes import VERSIONS, hermes

every_release = pytest.mark.parametrize("version", VERSIONS)


@every_release
def test_lists_and_exports_are_those_of_hermes(stopped, history, version):
    answers = history(version)
    daemon = stopped.start()
    for flags, rows in answers["lists"].items():
        assert daemon.json("sessions", "list", *flags.split()) == rows, flags
    exported = [json.loads(line) for line in daemon.ctl("sessions", "export", "-").stdout.splitlines()]
    for line in exported:
        line.pop("_model_usage", None)
    assert exported == answers["export"]
    again = daemon.json("sessions", "import", "-", input=jsonl(*answers["export"]))
    assert (again["imported"], again["warnings"]) == (0, [])


@every_release
def test_export_then_import_restores_every_cell(stopped, history, version):
    history(version)
    if version != "0.13.0":
        alter(stopped, "UPDATE messages SET active = 0, compacted = id % 2 WHERE session_id = 'chat'")
    daemon = stopped.start()
    before, export = contents(daemon), daemon.ctl("sessions", "export").stdout
    daemon.ctl("sessions", "delete", "--yes", *stored_ids(daemon))
    assert not any(contents(daemon).values())
    assert_sound(daemon)
    daemon.stop()
    alter(daemon, "DELETE FROM sqlite_sequence")

    assert daemon.start().json("sessions", "import", "-", input=export)["warnings"] == []
    assert contents(daemon) == before
    assert_sound(daemon)
    again = daemon.json("sessions", "import", "-", input=export)
    assert (again["imported"], again["skipped"]) == (0, 10)


@every_release
def test_hermes_reads_and_finds_typed_writes(stopped, history, version):
    history(version)
    daemon = stopped.start()
    daemon.ctl("sessions", "create", "--id", "typed", "--title", "Typed  notes", "--system-prompt", "Be kind.")
    calls = [{"id": "c9", "type": "function", "function": {"name": "grep", "arguments": "{}"}}]
    messages = [
        {"role": "user", "content": "zanzibar 東京都"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "user", "content": [{"type": "text", "text": "é🚀"}]},
        {"role": "user", "content": "\0json:[1]"},
    ]
    daemon.ctl("sessions", "append", "Typed notes", "--jsonl", input=jsonl(*messages))
    daemon.stop()

    code = """
        found = [[hit["session_id"] for hit in db.search_messages(text)] for text in ("zanzibar", "東京都")]
        result = db.get_session("typed"), db.get_messages("typed"), found
    """
    row, read, found = hermes(version).db(daemon.home, code)
    facts = [row[name] for name in ("title", "system_prompt", "message_count", "tool_call_count")]
    assert facts == ["Typed notes", "Be kind.", 4, 1]
    assert [{name: got[name] for name in sent} for got, sent in zip(read, messages, strict=True)] == messages
    assert found == [["typed"], ["typed"]]


def test_an_older_store_says_what_it_cannot_keep(stopped, history, written_by):
    history("0.13.0")
    daemon = stopped.start()
    line = next(line for line in written_by("schema31")[1]["export"] if line["id"] == "chat")
    messages = [line["messages"][0], {**line["messages"][1], "active": 0}]
    text = jsonl({**line, "id": "new", "cwd": "/srv", "pinned": 1, "messages": messages})
    assert "--allow-loss" in daemon.ctl("sessions", "import", "-", input=text, status=1).stderr
    warnings = daemon.ctl("sessions", "import", "-", "--allow-loss", input=text)
    assert "sessions.cwd is not kept" in warnings.stderr
    assert "rewound message is left out" in warnings.stderr
    assert query(daemon.db, "SELECT content FROM messages WHERE session_id = 'new'") == [("数据库连接",)]
    assert listed(daemon, "--pinned") == ["new"]
    assert "Update Hermes" in daemon.ctl("sessions", "archive", "plain", status=1).stderr


def test_a_pin_on_an_older_store_holds_and_newer_hermes_takes_it_over(stopped, history):
    history("0.19.0")
    daemon = stopped.start()
    daemon.ctl("sessions", "unpin", "plain")
    daemon.ctl("sessions", "pin", "plain")
    assert daemon.json("sessions", "prune", "--dry-run")["spared"] == [{"id": "plain", "reason": "pinned"}]
    daemon.stop()
    for version in ("0.19.0", "schema31"):
        code = f"db.create_session('{version}', 'cli'); result = db.get_session('plain')['pinned']"
        assert hermes(version).db(daemon.home, code) == 1


def test_pins_leases_and_the_gateway_ledger_protect_sessions(stopped, history):
    history("schema31")
    alter(
        stopped,
        """
        INSERT INTO session_turn_leases VALUES ('trunk', 'pid=1', 0, 4e9), ('twig', 'pid=1', 0, 1);
        CREATE TABLE worker_executions (session_id TEXT REFERENCES sessions(id) ON DELETE RESTRICT, status TEXT);
        INSERT INTO worker_executions VALUES ('empty', 'running');
        """,
    )
    daemon = stopped.start()
    daemon.ctl("sessions", "pin", "Docker")
    assert listed(daemon, "--pinned") == ["plain"]
    spared = {session["id"]: session["reason"] for session in daemon.json("sessions", "prune", "--yes")["spared"]}
    assert spared == {"plain": "pinned", "trunk": "in_use", "empty": "gateway_history"}
    assert stored_ids(daemon) == {"plain", "trunk", "empty", "chat", "chain1", "chain2", "chain3"}

    before = count(daemon)
    assert "working in it" in daemon.ctl("sessions", "delete", "--yes", "plain", "trunk", status=1).stderr
    assert count(daemon) == before
    daemon.ctl("sessions", "unpin", "plain")
    assert daemon.json("sessions", "prune", "--yes")["removed"]["sessions"] == 1
    assert_sound(daemon)


def test_damaged_values_are_flagged_kept_and_never_pruned_on(stopped, history):
    history("0.19.0")
    alter(
        stopped,
        """
        UPDATE sessions SET started_at = 'yesterday' WHERE id = 'empty';
        UPDATE messages SET timestamp = 1e250 WHERE session_id = 'twig';
        UPDATE sessions SET model_config = '{broken', system_prompt = CAST(x'6162e4b8' AS TEXT),
            title = x'ff00', message_count = 'many', actual_cost_usd = 9e999 WHERE id = 'chat';
        UPDATE messages SET tool_calls = '[{' WHERE tool_calls IS NOT NULL;
        """,
    )
    daemon = stopped.start()
    before = contents(daemon)
    for order in ([], ["--recent"]):
        done = daemon.ctl("sessions", "list", *order)
        assert done.stdout.split()[-2:] == ["?", "empty"]
        assert all(f"session {name} has unreadable" in done.stderr for name in ("empty", "twig", "chat"))
    for name in ("empty", "twig", "chat", "plain"):
        assert "unreadable" in daemon.ctl("sessions", "show", name).stderr
        assert daemon.json("sessions", "show", name)["id"] == name
    assert "数据库连接" in daemon.ctl("sessions", "export", "--format", "html").stdout
    export = daemon.ctl("sessions", "export").stdout
    assert contents(daemon) == before

    daemon.ctl("sessions", "prune", "--yes")
    assert stored_ids(daemon) == {"empty", "twig", "chat", "chain1", "chain2", "chain3"}
    daemon.ctl("sessions", "delete", "--yes", *stored_ids(daemon))
    daemon.stop()
    alter(daemon, "DELETE FROM sqlite_sequence")
    daemon.start().ctl("sessions", "import", "-", input=export)
    assert contents(daemon) == before
