"""The change feed."""

import json
import subprocess

import pytest

from harness.daemon import RpcError
from harness.hermes import hermes
from harness.writes import append, create

ROWS = ["TOPIC_SESSION", "TOPIC_MESSAGE"]


def watch(daemon, **fields):
    replies = daemon.rpc("Watch/WatchChanges", **fields)
    return replies, next(replies)


def changes_until(replies, last_id):
    """(topic, operation, id, parent) of every change to a row before the one to `last_id`."""
    seen = []
    for reply in replies:
        for change in reply["changes"]:
            if change["id"] == last_id:
                return seen
            if change["topic"] in ROWS:
                words = (change[key].split("_")[1].lower() for key in ("topic", "operation"))
                seen.append((*words, change["id"], change["parent_id"]))


def test_typed_writes_appear_once_committed(daemon):
    (daemon.home / "profiles/work").mkdir(parents=True)
    replies, _ = watch(daemon)
    create(daemon)
    create(daemon, "elsewhere", profile="work")
    [message] = append(daemon, "hello")
    with pytest.raises(RpcError):
        create(daemon)
    daemon.ctl("sessions", "delete", "s", "--yes")
    create(daemon, "end")
    seen = changes_until(replies, "end")
    assert seen[:3] == [
        ("session", "created", "s", ""),
        ("message", "created", str(message), "s"),
        ("session", "updated", "s", ""),
    ]
    assert seen[-2:] == [("message", "deleted", str(message), "s"), ("session", "deleted", "s", "")]
    assert "elsewhere" not in str(seen)


def test_sql_writes_appear_but_rolled_back_ones_do_not(daemon):
    replies, _ = watch(daemon)
    script = """
        import contextlib, os, sqlite3
        conn = sqlite3.connect(os.environ["HERMES_HOME"] + "/state.db", isolation_level=None)
        def add(*names):
            rows = ",".join(["(?, 'cli', 1)"] * len(names))
            conn.execute(f"INSERT INTO sessions (id, source, started_at) VALUES {rows}", names)
        conn.execute("BEGIN"); add("rolled back"); conn.execute("ROLLBACK")
        conn.execute("BEGIN"); add("kept"); conn.execute("SAVEPOINT a"); add("undone"); conn.execute("ROLLBACK TO a")
        with contextlib.suppress(sqlite3.IntegrityError):
            add("half a statement", "kept")
        conn.execute("COMMIT")
        conn.execute("DELETE FROM sessions")
        add("end")
    """
    hermes().bridged().python(daemon.home, script)
    assert changes_until(replies, "end") == [("session", "created", "kept", ""), ("session", "deleted", "kept", "")]


def test_a_reconnect_resumes_or_says_resync(daemon):
    replies, first = watch(daemon, topics=["TOPIC_SESSION"])
    replies.cancel()
    create(daemon, "missed")
    append(daemon, "another topic", session="missed")
    _, resumed = watch(daemon, topics=["TOPIC_SESSION"], after=first["position"])
    assert not resumed["resync"] and {change["id"] for change in resumed["changes"]} == {"missed"}

    _, after_restart = watch(daemon.restart(), after=resumed["position"])
    assert after_restart["resync"] and after_restart["position"]["epoch"] != resumed["position"]["epoch"]


def test_a_watcher_that_never_reads_delays_nobody_and_is_told_to_resync(daemon):
    create(daemon)
    _, first = watch(daemon)
    for _ in range(9):
        append(daemon, *["x"] * 1000)
    assert watch(daemon, after=first["position"])[1]["resync"]


def test_the_command_follows_a_restart(daemon):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(daemon.command("watch", "sessions", "--json"), env=daemon.env, **pipes) as watcher:
        try:
            assert "Watching" in watcher.stderr.readline()
            lines = (line for line in map(json.loads, watcher.stdout) if line.get("topic") != "store")
            create(daemon, "one")
            assert next(lines).items() >= {"topic": "session", "operation": "created", "id": "one"}.items()
            daemon.restart()
            assert next(lines)["resync"]
            create(daemon, "two")
            assert next(lines)["id"] == "two"
        finally:
            watcher.kill()
