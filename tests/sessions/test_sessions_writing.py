"""Creating, appending, renaming and archiving."""

import base64
import json
import random
import time

import pytest
from session_rows import count, listed, load, session

from harness import query
from harness.daemon import RpcError


def append(daemon, *messages, session_id="s", **request):
    return daemon.rpc("Sessions/AppendMessages", session_id=session_id, messages=messages, **request)["message_ids"]


def test_an_append_is_whole_and_happens_once(daemon):
    created = [daemon.json("sessions", "create", "--request-id", "new")["id"] for _ in range(2)]
    assert listed(daemon) == created[:1] == created[1:]
    messages = [{"role": "user", "content": str(number)} for number in range(37)]
    for bad in ({"role": ""}, {"role": "user", "tool_calls_json": "{"}, {"role": "user", "columns_json": '{"no": 1}'}):
        with pytest.raises(RpcError):
            append(daemon, *messages, bad, session_id=created[0])
    assert count(daemon) == 0

    ids = append(daemon, *messages, session_id=created[0], request_id="turn")
    daemon.kill()
    assert append(daemon.start(), *messages, session_id=created[0], request_id="turn") == ids
    assert query(daemon.db, "SELECT id, content FROM messages") == [(id, str(number)) for number, id in enumerate(ids)]
    assert query(daemon.db, "SELECT message_count FROM sessions") == [(37,)]


def test_a_bad_time_becomes_the_current_one(daemon):
    start = time.time()
    daemon.rpc("Sessions/CreateSession", session_id="s", started_at=1e250)
    append(daemon, *({"role": "user", "timestamp": bad} for bad in (-1, 1e13, "NaN", "Infinity")))
    assert "current time" in load(daemon, session("t", started_at="soon"))["warnings"][0]
    times = query(daemon.db, "SELECT started_at FROM sessions UNION ALL SELECT timestamp FROM messages")
    assert len(times) == 6 and all(start <= moment <= time.time() for (moment,) in times)


def test_large_messages_read_back_exactly_and_too_large_ones_are_refused(daemon):
    daemon.rpc("Sessions/CreateSession", session_id="s")
    text = "line of 日本語\n" * 120_000
    image = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(1_300_000)).decode()
    parts = [{"type": "text", "text": "see this"}, {"type": "image_url", "image_url": {"url": image}}]
    append(daemon, {"role": "user", "content_json": json.dumps(parts)})
    assert query(daemon.db, "SELECT total(length(block)) FROM messages_fts_trigram_data")[0][0] < 10_000
    daemon.ctl("sessions", "append", "s", input=text)
    assert [message["content"] for message in daemon.json("sessions", "show", "s")["messages"]] == [parts, text]
    assert daemon.json("sessions", "list")[0]["preview"] == "see this"
    cut = daemon.rpc("Sessions/ListMessages", session_id="s", from_end=True, max_text_bytes=10)["messages"][-1]
    assert (cut["content"], cut["truncated"]) == ("line of ", True)

    with pytest.raises(RpcError, match="80 MiB") as refused:
        append(daemon, {"role": "user", "content": "x" * (81 << 20)})
    assert refused.value.reason == "TOO_LARGE"
    assert count(daemon) == 2


@pytest.mark.slow
def test_a_message_of_64_mib_is_stored(daemon):
    daemon.rpc("Sessions/CreateSession", session_id="s")
    text = "abc " * (16 << 20)
    append(daemon, {"role": "user", "content": text})
    assert daemon.rpc("Sessions/ListMessages", session_id="s")["messages"][0]["content"] == text


def test_a_compressed_session_gets_one_continuation_and_no_more_messages(daemon):
    load(daemon, session("s", "a", end_reason="compression", cwd="/srv", chat_id="7"))
    daemon.ctl("sessions", "create", "--id", "next", "--parent", "s")
    assert "continues in 'next'" in daemon.ctl("sessions", "create", "--parent", "s", status=1).stderr
    assert query(daemon.db, "SELECT cwd, chat_id FROM sessions") == [("/srv", "7")] * 2
    with pytest.raises(RpcError, match="continues in 'next'"):
        append(daemon, {"role": "user"})
    assert daemon.json("sessions", "append", "s", "hello", "--role", "User")["session_id"] == "next"
    assert query(daemon.db, "SELECT role FROM messages WHERE session_id = 'next'") == [("user",)]


def test_titles_are_unique_but_move_along_a_chain(stopped, history):
    history("0.19.0")
    daemon = stopped.start()
    assert "in use by session plain" in daemon.ctl("sessions", "rename", "chat", "Docker", status=1).stderr
    assert "limit is 100" in daemon.ctl("sessions", "rename", "chat", "x" * 101, status=1).stderr
    daemon.ctl("sessions", "rename", "chain1", "Plan")
    daemon.ctl("sessions", "rename", "chat", "two", " words\u200b")
    daemon.ctl("sessions", "rename", "plain", "")
    titles = dict(query(daemon.db, "SELECT id, title FROM sessions WHERE title IS NOT NULL"))
    assert titles == {"chain2": "Plan #2", "chain3": "Plan", "chat": "two words"}


def test_archiving_takes_whole_conversations_and_can_be_undone(stopped, history):
    history("0.19.0")
    daemon = stopped.start()
    everything = listed(daemon)
    daemon.ctl("sessions", "archive", status=2)
    daemon.ctl("sessions", "archive", "--source", "cli", status=1)
    daemon.ctl("sessions", "archive", "--source", "cli", "--dry-run")
    assert listed(daemon) == everything

    assert daemon.json("sessions", "archive", "--source", "cli", "--yes")["changed"] == 4
    assert listed(daemon) == ["chat", "chain3"]
    daemon.ctl("sessions", "archive", "chain2")
    assert query(daemon.db, "SELECT sum(archived) FROM sessions WHERE id LIKE 'chain%'") == [(3,)]
    assert listed(daemon, "--archived") == [name for name in everything if name != "chat"]
    daemon.ctl("sessions", "unarchive", "--source", "cli", "--yes")
    assert listed(daemon) == everything
