"""Reading every hit of a common word."""

import pytest

from harness.daemon import RpcError


def test_a_page_may_be_as_long_as_all_before_it(daemon):
    daemon.rpc("Sessions/CreateSession", session_id="s")
    messages = [{"role": "user", "content": f"ox {number}"} for number in range(4100)]
    ids = daemon.rpc("Sessions/AppendMessages", session_id="s", messages=messages)["message_ids"]

    cursor = daemon.rpc("Sessions/SearchMessages", query="ox", offset=1000, limit=1000)["next_cursor"]
    assert len(daemon.rpc("Sessions/SearchMessages", query="ox", cursor=cursor, limit=2000)["hits"]) == 2000
    with pytest.raises(RpcError, match="at most 2000"):
        daemon.rpc("Sessions/SearchMessages", query="ox", cursor=cursor, limit=2001)
    hits = daemon.json("sessions", "search", "ox", "--limit", 0, "--sort", "oldest")
    assert [hit["id"] for hit in hits] == ids


def test_a_deletion_between_pages_hides_no_hit(daemon):
    for session in "abcdef":
        daemon.rpc("Sessions/CreateSession", session_id=session)
        daemon.rpc("Sessions/AppendMessages", session_id=session, messages=[{"role": "user", "content": "ox"}])

    def page(cursor=""):
        reply = daemon.rpc("Sessions/SearchMessages", query="ox", limit=2, cursor=cursor)
        return [hit["session_id"] for hit in reply["hits"]], reply.get("next_cursor")

    first, cursor = page()
    daemon.ctl("sessions", "delete", *first, "--yes")
    second, cursor = page(cursor)
    third, end = page(cursor)
    assert sorted(first + second + third) == list("abcdef") and not end
    daemon.ctl("sessions", "delete", second[1], third[0], "--yes")
    with pytest.raises(RpcError, match="are gone"):
        page(cursor)
