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
