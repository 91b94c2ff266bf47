"""A session that a running Hermes has open would come back as a fragment, so it is not deleted."""

import json
import subprocess

from session_rows import load, session, stored_ids

from harness import query, wait_for
from harness.hermes import hermes

GATEWAY = """
from hermes_state import SessionDB
db = SessionDB()
for name, source, roles in [("idle", "telegram", 2), ("busy", "telegram", 1), ("terminal", "cli", 2)]:
    db.create_session(name, source)
    for role in ("user", "assistant")[:roles]:
        db.append_message(name, role, "text")
print("ready", flush=True)
input()
"""


def refusal(daemon, session_id):
    return daemon.ctl("sessions", "delete", session_id, "--yes", status=1).stderr


def test_a_delete_waits_for_the_tool_that_hermes_is_running(daemon, tmp_path):
    started, finish = tmp_path / "started", tmp_path / "finish"
    command = json.dumps({"command": f"touch {started}; until test -e {finish}; do sleep 0.1; done"})
    release = hermes("0.19.0").bridged()
    chat = (release.venv / "bin/hermes", "chat", "-Q", "--yolo", "-q", f"[[tool:terminal {command}]]")
    with release.popen(daemon.home, *chat, model=True, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(started.exists)
            [session_id] = stored_ids(daemon)
            assert "a running Hermes has it open" in refusal(daemon, session_id)
        finally:
            finish.touch()
        assert process.wait(120) == 0
    assert query(daemon.db, "SELECT group_concat(role) FROM messages") == [("user,assistant,tool,assistant",)]
    daemon.ctl("sessions", "delete", session_id, "--yes")
    assert stored_ids(daemon) == set()


def test_a_gateways_idle_chat_can_go_and_so_can_one_that_was_ended(daemon):
    release, pipes = hermes("0.19.0").bridged(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with release.popen(daemon.home, release.executable, "-c", GATEWAY, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        load(daemon, session("leased", "a", ended=False))
        daemon.rpc("Leases/AcquireLease", session_id="leased")
        daemon.ctl("sessions", "delete", "idle", "--yes")
        for name in ("busy", "terminal", "leased"):
            assert "sessions end" in refusal(daemon, name)
            daemon.ctl("sessions", "end", name)
            daemon.ctl("sessions", "delete", name, "--yes")
        process.communicate("\n")
    assert stored_ids(daemon) == set()
