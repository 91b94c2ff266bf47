"""Import files that other programs wrote."""

import json

from harness import query


def load(daemon, *sessions):
    return daemon.ctl("sessions", "import", "-", input="\n".join(map(json.dumps, sessions)))


def test_times_in_milliseconds_keep_their_dates(daemon):
    messages = [{"role": "user", "content": "hello", "timestamp": "1750000001000"}]
    done = load(daemon, {"id": "s", "started_at": 1750000000500, "messages": messages})
    assert query(daemon.db, "SELECT started_at, timestamp FROM sessions, messages") == [(1750000000.5, 1750000001)]
    assert "warning" not in done.stderr


def test_empty_titles_do_not_clash(daemon):
    load(daemon, {"id": "a", "title": ""}, {"id": "b", "title": ""})
    assert query(daemon.db, "SELECT title FROM sessions") == [(None,), (None,)]
