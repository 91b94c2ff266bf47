"""Deleting and pruning, and what a crash in the middle of long work leaves."""

import base64
import random

import pytest
from session_rows import alter, assert_sound, count, jsonl, listed, load, session, stored_ids

from harness import query, wait_for
from harness.daemon import RpcError


def chain(name, *days_ago, ended=True, texts=("a",)):
    """Sessions `name0`, `name1`, … of one conversation."""
    lines = [session(f"{name}{index}", *texts, days_ago=days, ended=ended) for index, days in enumerate(days_ago)]
    for parent, child in zip(lines, lines[1:], strict=False):
        parent.update(ended_at=child["started_at"], end_reason="compression")
        child["parent_session_id"] = parent["id"]
    return lines


def test_delete_takes_the_conversation_its_subagents_and_its_files(stopped, history):
    history("0.19.0")
    # SQLite's versions index a multimodal message differently, and each calls the other's index malformed.
    alter(stopped, "DELETE FROM messages WHERE content < ' '")
    files = stopped.home / "sessions"
    files.mkdir()
    kept = {"sessions.json", "plain.json", "request_dump_chain1_b_1.json"}
    for name in {*kept, "chain1.jsonl", "session_chain2.json", "request_dump_chain1_9.json"}:
        (files / name).touch()
    daemon = stopped.start()
    stray = session("stray", "x", model_config={"_delegate_from": "helper"})
    load(daemon, stray, session("chain1_b"), session("../config"), session("sessions"))
    (daemon.home / "config.json").touch()

    assert "--yes" in daemon.ctl("sessions", "delete", "chain3", status=1).stderr
    removed = daemon.json("sessions", "delete", "chain3", "--yes")["removed"]
    assert removed == {"conversations": 1, "sessions": 5, "messages": 9}
    daemon.ctl("sessions", "delete", "--yes", "trunk", "../config", "sessions")
    assert stored_ids(daemon) == {"plain", "twig", "chat", "tooling", "empty", "chain1_b"}
    assert "twig" in listed(daemon)
    assert {file.name for file in files.iterdir()} == kept and (daemon.home / "config.json").exists()
    assert_sound(daemon)


def test_a_repeated_delete_spares_a_new_session_of_the_same_id(daemon):
    for _ in range(2):
        load(daemon, session("s", "a"))
        assert (
            list(daemon.rpc("Sessions/DeleteSessions", session_ids=["s"], request_id="once"))[-1]["removed"]["messages"]
            == 1
        )
    with pytest.raises(RpcError, match="changed"):
        list(daemon.rpc("Sessions/DeleteSessions", session_ids=["s"], expected_messages=2))
    assert stored_ids(daemon) == {"s"}


def test_prune_ages_a_conversation_by_its_last_activity(daemon):
    revived = session("revived", "a")
    revived["messages"] += session("", "b", days_ago=1)["messages"]
    branch = [{**line, "model_config": {"_branched_from": "gone"}} for line in chain("branch", 300, 1)]
    load(
        daemon,
        *chain("old", 300, 200, 100),
        *chain("fresh", 300, 2),
        *chain("open", 300, 200, ended=False),
        *branch,
        revived,
        session("shelved", archived=1),
        session("stuck", "a", source="cron", ended=False),
        session("running", "a", source="cron", ended=False, days_ago=0),
    )
    load(daemon, session("attended", "a", source="cron", ended=False))
    daemon.rpc("Leases/AcquireLease", session_id="attended", surface="cli")
    everything = stored_ids(daemon)
    for flags in ([], ["--before", "50d"]):
        assert [found["id"] for found in daemon.json("sessions", "prune", "--dry-run", *flags)["sessions"]] == ["old2"]
    daemon.ctl("sessions", "prune", status=1)
    daemon.ctl("sessions", "prune", "--yes", "--source", "", status=2)
    assert stored_ids(daemon) == everything

    for flags, gone in [
        ([], {"old0", "old1", "old2"}),
        (["--include-archived"], {"shelved"}),
        (["--include-abandoned", "--source", "cron"], {"stuck"}),
        (["--source", "cli"], {"fresh0", "fresh1", "branch0", "branch1", "revived"}),
    ]:
        daemon.ctl("sessions", "prune", "--yes", *flags)
        everything -= gone
        assert stored_ids(daemon) == everything


def test_each_filter_selects_by_its_own_column(daemon):
    marked = {
        "end_reason": "idle", "billing_provider": "Acme", "user_id": "7", "chat_id": "-8", "chat_type": "dm",
        "title": "100% Done", "model": "acme/Large", "git_branch": "fix_it", "cwd": "/srv/a/b",
        "input_tokens": 5, "output_tokens": 5, "estimated_cost_usd": 1, "actual_cost_usd": 3, "tool_call_count": 2,
    }  # fmt: skip
    load(
        daemon,
        session("marked", "a", "b", days_ago=5, **marked),
        session("bare", title="100 done", git_branch="fix-it"),
    )
    selecting = {
        "marked": "--end-reason=idle --provider=acme --user=7 --chat-id=-8 --chat-type=dm --title=0% --model=LARGE "
        "--branch=x_i --cwd=/srv/a --min-messages=2 --min-tokens=10 --min-cost=3 --min-tool-calls=2 "
        "--newer-than=1w --after=6",
        "bare": "--max-messages=1 --max-tokens=9 --max-cost=2 --max-tool-calls=1 --older-than=1w --before=6",
    }
    for expected, flags in selecting.items():
        for flag in flags.split():
            assert [found["id"] for found in daemon.json("sessions", "prune", "--dry-run", flag)["sessions"]] == [
                expected
            ], flag


@pytest.mark.parametrize("sessions", [1500, pytest.param(260_000, marks=pytest.mark.slow)])
def test_any_number_of_sessions_can_be_pruned(daemon, sessions):
    load(daemon, session("kept", "a"))
    daemon.stop()
    alter(
        daemon,
        f"""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {sessions})
        INSERT INTO sessions (id, source, started_at, ended_at) SELECT 's' || i, 'cron', i, i FROM n;
        INSERT INTO messages (session_id, role, content, timestamp)
        SELECT id, 'user', id, 1 FROM sessions WHERE source = 'cron';
        """,
    )
    assert len(listed(daemon.start(), "--limit", "1200", "--recent", "--source", "cron")) == 1200
    assert daemon.json("sessions", "prune", "--source", "cron", "--yes", timeout=280)["removed"]["messages"] == sessions
    assert (stored_ids(daemon), count(daemon)) == ({"kept"}, 1)
    assert_sound(daemon)


def test_long_work_lets_others_write_and_a_crash_leaves_no_half_conversation(stopped, history):
    history("schema31")
    daemon, rng = stopped.start(), random.Random(3)
    before, visible = count(daemon), listed(daemon)
    texts = [base64.b64encode(rng.randbytes(600)).decode() for _ in range(600)]
    export = jsonl(*chain("big", 3, 2, texts=texts))
    whole = before + 2 * len(texts)

    def interrupt(begin):
        """Kill the daemon during the work. Return whether it held some, but not all, of the messages by then."""
        initial, call = count(daemon), begin()
        wait_for(lambda: count(daemon) != initial)
        daemon.rpc("Sessions/RenameSession", session_id="plain", title=str(rng.random()))
        shown = [row["id"] for row in daemon.rpc("Sessions/ListSessions", exclude_sources=["tool"])["sessions"]]
        daemon.kill()
        call.cancel()
        midway = before < count(daemon) < whole
        parked = query(
            daemon.db, "SELECT min(archived), min(parent_session_id = id) FROM sessions WHERE id LIKE 'big%'"
        )
        restarted = listed(daemon.start())
        wait_for(lambda: not count(daemon, "state_meta WHERE key LIKE 'hermesd.pending.%'"))
        if midway:
            assert (shown, parked, restarted) == (visible, [(1, 1)], visible)
            assert count(daemon) == before and not any(name.startswith("big") for name in stored_ids(daemon))
        assert_sound(daemon)
        return midway

    def begin_import():
        request = {"jsonl": base64.b64encode(export.encode()).decode(), "last": True}
        return daemon.rpc("Sessions/ImportSessions", requests=[request])

    def import_is_cut_short():
        if "big1" in stored_ids(daemon):
            daemon.ctl("sessions", "delete", "big1", "--yes")
        return interrupt(begin_import)

    def delete_is_cut_short():
        daemon.ctl("sessions", "import", "-", input=export)
        assert len(daemon.json("sessions", "show", "big0")["messages"]) == 2 * len(texts)
        return interrupt(lambda: daemon.rpc("Sessions/DeleteSessions", session_ids=["big1"]))

    wait_for(import_is_cut_short)
    wait_for(delete_is_cut_short)
