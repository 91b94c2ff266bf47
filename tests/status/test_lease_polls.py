"""What Hermes's polling of the leases asks of the daemon."""

from status_support import replace

COUNTING = """
from hermes_cli import active_sessions
from hermesd.hooks import leases
leases._ANSWER_LIFE = 3600
calls, ask = [], leases._held_ids
leases._held_ids = lambda *args, **options: calls.append(1) or ask(*args, **options)
def poll():
    return [entry["session_id"] for entry in active_sessions.active_session_registry_snapshot()]
"""


def test_a_poll_asks_the_daemon_only_about_entries_that_are_new_to_it(daemon, python, sleeper):
    chat, holder, file = python("schema31"), sleeper(), daemon.home / "runtime/active_sessions.json"
    chat(COUNTING)
    replace(file, {"entries": []})
    assert chat("poll(), len(calls)") == [[], 0]

    daemon.rpc("Leases/AcquireLease", session_id="one", pid=holder.pid)
    assert chat("poll(), poll(), len(calls)") == [["one"], ["one"], 1]
    file.touch()
    assert chat("poll(), len(calls)") == [["one"], 1]
    chat("leases._ANSWER_LIFE = 0")
    assert chat("poll(), len(calls)") == [["one"], 1]


def test_an_answer_does_not_outlive_both_the_daemon_and_the_holder(daemon, python, sleeper):
    chat, holder = python("schema31"), sleeper()
    chat(COUNTING)
    daemon.rpc("Leases/AcquireLease", session_id="one", pid=holder.pid)
    assert chat("poll()") == ["one"]
    daemon.kill()
    holder.kill()
    holder.wait()
    chat("leases._ANSWER_LIFE = 0")
    assert chat("poll()") == []
