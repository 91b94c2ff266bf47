"""Import of files as people save them, and the export formats."""

import base64
import hashlib
import json
import re
from html.parser import HTMLParser

import pytest
from session_rows import assert_sound, count, jsonl, listed, load, session, stored_ids

from harness import query
from harness.daemon import RpcError

GOOD = jsonl(session("good", "kept"))
HOSTILE = "a <script>alert(1)</script> <img src=x onerror=y> [a](javascript:b) ![c](https://example.com/d)\n```\nopen"


def test_a_bad_line_is_named_and_nothing_is_stored(daemon):
    whole = jsonl(session("bad", "one", "two"))
    for line, cause in {
        whole[:-30]: "cut short",
        whole[:-1] + " x": "trailing",
        whole.replace('"role": "user", "content": "two"', '"content": "two"'): "message 2: `role` is missing",
        '{"id": "bad", "messages": ["secret"]}': "array of objects",
        '{"id": "bad", "input_tokens": "lots"}': "`input_tokens` must be a number",
        '{"id": "bad", "title": None}': "not valid JSON",
        '{"messages": []}': "no `id`",
        '[{"id": "bad"}]': "JSON array",
        GOOD: "also on line 1",
    }.items():
        said = daemon.ctl("sessions", "import", "-", input=f"{GOOD}\n{line}", status=1).stderr
        assert "line 3" in said and cause in said and "secret" not in said
    with pytest.raises(RpcError, match="broke off"):
        list(daemon.rpc("Sessions/ImportSessions", requests=[{"jsonl": base64.b64encode(GOOD.encode()).decode()}]))
    assert "cannot read" in daemon.ctl("sessions", "import", daemon.home, status=1).stderr
    assert daemon.json("sessions", "import", "-", "--dry-run", input=GOOD)["imported"] == 1
    assert (stored_ids(daemon), count(daemon)) == (set(), 0)

    result = daemon.json("sessions", "import", "-", "--skip-bad-lines", input=whole[:-30] + "\n" + GOOD)
    assert (result["bad_lines"], stored_ids(daemon), count(daemon)) == (1, {"good"}, 1)


def test_a_file_saved_on_windows_or_written_by_hand_imports(daemon, tmp_path):
    by_hand = {
        "id": 7,
        "started_at": "2026-01-02 03:04:05+01:00",
        "archived": False,
        "messages": [{"id": "m", "role": "user"}],
    }
    file = tmp_path / "export.jsonl"
    file.write_bytes(f"\ufeff{GOOD}  \n\ufeff{json.dumps(by_hand)}".replace("\n", "\r\n").encode())
    assert daemon.json("sessions", "import", file)["warnings"] == []
    assert query(daemon.db, "SELECT started_at, message_count FROM sessions WHERE id = '7'") == [(1767319445.0, 1)]
    file.write_text(GOOD, encoding="utf-16")
    assert "UTF-16" in daemon.ctl("sessions", "import", file, status=1).stderr


def test_clashing_titles_and_impossible_parents_are_mended_and_reported(daemon):
    load(daemon, session("first", "a", title="Notes"))
    warnings = load(
        daemon,
        session("second", "b", title="Notes", parent_session_id="absent"),
        session("hen", parent_session_id="egg", end_reason="compression"),
        session("egg", parent_session_id="hen", end_reason="compression"),
    )["warnings"]
    assert any("title is in use" in warning for warning in warnings)
    assert any("parent" in warning and "2 times" in warning for warning in warnings)
    assert daemon.json("sessions", "show", "second")["title"] == "Notes (imported)"
    assert len(listed(daemon)) == 3
    assert_sound(daemon)


def test_filters_export_open_sessions_and_whole_chains(stopped, history, tmp_path):
    history("0.19.0")
    daemon = stopped.start()

    def exported(*flags):
        return [json.loads(line) for line in daemon.ctl("sessions", "export", "-", *flags).stdout.splitlines()]

    assert [line["id"] for line in exported("--title", "#3")] == ["chain1", "chain2", "chain3"]
    assert [line["id"] for line in exported("--session-id", "chain2")] == ["chain2"]
    assert len(exported("--session-id", "chain2", "--lineage", "logical")) == 3
    assert exported("--source", "nowhere") == []
    prompts = exported("--session-id", "plain", "--only", "user-prompts")
    assert [(prompt["index"], prompt["text"][:6]) for prompt in prompts] == [(1, "How do"), (2, "これは何 🚀")]
    turns = exported("--session-id", "plain", "--format", "trace")
    assert [turn["parentUuid"] for turn in turns[1:]] == [turn["uuid"] for turn in turns[:-1]]
    assert turns[2]["message"]["content"] == [
        {"type": "tool_use", "id": "c1", "name": "terminal", "input": {"command": "ls é"}}
    ]

    file = tmp_path / "all.jsonl"
    assert daemon.json("sessions", "export", file)["sessions"] == len(file.read_text().splitlines()) == 10
    assert file.stat().st_mode & 0o777 == 0o600
    for name in ("state.db", "state.db-wal"):
        assert "database" in daemon.ctl("sessions", "export", daemon.home / name, status=2).stderr


def test_markdown_files_have_safe_names_and_true_checksums(daemon):
    load(daemon, session("../../up", HOSTILE, title='A "title"\n---'), session("fine", "hello", title="My Notes"))
    daemon.ctl("sessions", "export", "--format", "md")
    folder = daemon.home / "session-exports"
    manifest = [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]
    assert {entry["sha256"] for entry in manifest} == {
        hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.glob("*.md")
    }
    text = next(folder.glob("up_*-a-title.md")).read_text()
    assert 'title: "A \\"title\\"\\n---"\n' in text and f"````\n{HOSTILE}\n````" in text
    digest = re.search(r"`([0-9a-f]{64})`", text)[1]
    assert hashlib.sha256(text.replace(digest, "pending").encode()).hexdigest() == digest

    again = ["sessions", "export", "--format", "md", "--session-id", "fine"]
    assert "fine-my-notes.md exists" in daemon.ctl(*again, status=1).stderr
    daemon.ctl(*again, "--force")


def test_delete_after_verified_writes_everything_that_it_deletes(stopped, history, tmp_path):
    history("0.19.0")
    daemon = stopped.start()
    command = [
        "sessions",
        "export",
        tmp_path / "out",
        "--format",
        "qmd",
        "--session-id",
        "chain2",
        "--delete-after-verified",
    ]
    daemon.ctl(*command, status=1)
    assert daemon.json(*command, "--yes")["removed"]["sessions"] == 4
    text = (tmp_path / "out/chain3-plan-3.qmd").read_text()
    assert all(words in text for words in ("first part", "second part", "and later", "delegated", "message_count: 8"))
    assert not stored_ids(daemon) & {"chain1", "chain2", "chain3", "helper"}


def test_html_keeps_text_as_text(daemon):
    line = session("<b>", HOSTILE, HOSTILE, HOSTILE, title="</title><script>")
    line["messages"][1]["role"], line["messages"][2]["role"] = "assistant", '"><script>'
    load(daemon, line, session("other"))
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed(daemon.ctl("sessions", "export", "--format", "html").stdout)
    assert not {name for name, _ in tags} & {"script", "img", "b"}
    assert {dict(attributes)["href"] for name, attributes in tags if name == "a"} == {
        "#s0",
        "#s1",
        "https://example.com/d",
    }
    assert "".join(text).count("<script>alert(1)</script>") == 3


def test_redaction_reaches_every_format_and_column(daemon):
    key = "ghp_" + "q7" * 15
    line = session("s", f"use {key}", [{"type": "text", "text": f"line\n{key}"}], title=key, system_prompt=key)
    line["messages"][0] |= {
        "reasoning": key,
        "tool_calls": [{"function": {"arguments": json.dumps({"x": f"\n{key}"})}}],
    }
    load(daemon, line)
    for flags in (
        "--redact",
        "--redact --format md",
        "--redact --format html",
        "--format trace",
        "--redact --only user-prompts",
    ):
        printed = daemon.ctl("sessions", "export", "-", "--session-id", "s", *flags.split()).stdout
        assert "q7q7" not in printed and "use [REDACTED]" in printed, flags
    assert "q7q7" not in daemon.json("sessions", "export", "--format", "md", "--redact")["files"][0]
