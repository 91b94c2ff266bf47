"""Compression chains that are very long, or that grew after they were marked."""

from session_rows import alter, listed, load, session


def test_a_list_by_activity_walks_a_long_chain_once(daemon):
    # Walking to the root from each of its sessions would take 200 million lookups.
    length = 20_000
    load(daemon, session("other", days_ago=1))
    daemon.stop()
    alter(
        daemon,
        f"""
        WITH RECURSIVE part(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM part WHERE n < {length})
        INSERT INTO sessions (id, source, started_at, parent_session_id, end_reason)
        SELECT 'part' || n, 'cli', n, 'part' || nullif(n - 1, 0), iif(n < {length}, 'compression', NULL) FROM part
        """,
    )
    assert listed(daemon.start(), "--recent") == ["other", f"part{length}"]


def test_show_has_the_marks_that_the_list_has(daemon):
    root = session("root", "a", end_reason="compression", pinned=1, archived=1)
    load(daemon, root, session("tip", "b", parent_session_id="root"))
    assert listed(daemon, "--pinned", "--archived") == ["tip"]
    assert "archived, pinned" in daemon.ctl("sessions", "show", "tip").stdout


def test_a_long_transcript_pages_across_its_sessions(daemon):
    root = session("root", "a", "b", end_reason="compression", message_count=5000)
    load(daemon, root, session("between", "x", days_ago=100), session("tip", "c", parent_session_id="root"))
    request = {"session_id": "tip", "whole_conversation": True, "from_end": True, "limit": 2}
    page = daemon.rpc("Sessions/ListMessages", **request)
    assert ([message["content"] for message in page["messages"]], page["has_more"]) == (["b", "c"], True)


def test_an_append_behind_the_tip_of_a_compressed_branch_is_refused(daemon):
    marker = '{"_branched_from": "trunk"}'
    branch = session("branch", "b", parent_session_id="trunk", model_config=marker, end_reason="compression")
    load(daemon, session("trunk", "a"), branch, session("tip", "c", parent_session_id="branch", model_config=marker))
    assert "tip" in daemon.ctl("sessions", "append", "branch", "too late", status=1).stderr
