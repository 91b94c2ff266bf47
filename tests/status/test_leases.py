import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from status_support import (
    AUDIT,
    BRIDGED,
    NEW_PID_NAMESPACE,
    in_container,
    needs_pid_namespaces,
    read,
    replace,
    stat,
    watch,
)

from harness import wait_for
from harness.daemon import RpcError
from harness.hermes import hermes

TAKE = """
from hermes_cli import active_sessions as leases
def take(session, limit=9):
    global lease
    lease, refusal = leases.try_acquire_active_session(
        session_id=session, surface="cli", config={"max_concurrent_sessions": limit})
    return refusal
"""


def acquire(daemon, session, **fields):
    return daemon.rpc("Leases/AcquireLease", session_id=session, **fields)["lease"]


def refusal(daemon, session, **fields):
    try:
        acquire(daemon, session, **fields)
    except RpcError as error:
        return error.reason


def listed(daemon):
    return [lease["session_id"] for lease in daemon.rpc("Leases/ListLeases")["leases"]]


def lease_file(daemon):
    return daemon.home / "runtime/active_sessions.json"


def on_disk(daemon):
    return [entry["session_id"] for entry in read(lease_file(daemon)).get("entries", [])]


def test_acquire_list_and_release(daemon):
    changes = watch(daemon, "TOPIC_LEASE")
    lease_id = daemon.ctl("leases", "acquire", "one", "--surface", "script").stdout.strip()
    assert on_disk(daemon) == ["one"]
    [lease] = daemon.json("leases")
    assert (lease["lease_id"], lease["pid"], lease["liveness"]) == (lease_id, os.getpid(), "alive")
    assert f"script (pid {os.getpid()})" in daemon.ctl("leases", "list").stdout
    daemon.ctl("leases", "release", lease_id[:8])
    assert on_disk(daemon) == listed(daemon) == []
    assert [(change["operation"], change["id"], change["parent_id"]) for change in (next(changes), next(changes))] == [
        ("OPERATION_CREATED", lease_id, "one"),
        ("OPERATION_DELETED", lease_id, "one"),
    ]
    assert "no lease" in daemon.ctl("leases", "release", lease_id, status=1).stderr


def test_the_limit_and_each_session_have_exactly_their_winners(daemon):
    (daemon.home / "config.yaml").write_text("gateway:\r\n  max_concurrent_sessions: '3'\r\n")
    with ThreadPoolExecutor(12) as pool:
        same = list(pool.map(lambda _: refusal(daemon, "contended"), range(12)))
        others = list(pool.map(lambda number: refusal(daemon, f"s{number}"), range(12)))
    assert (same.count(None), set(same)) == (1, {None, "SESSION_NOT_OWNED"})
    assert (others.count(None), set(others)) == (2, {None, "MAX_CONCURRENT_SESSIONS"})
    assert len(on_disk(daemon)) == 3


def test_a_retry_gets_the_same_lease(daemon):
    assert acquire(daemon, "one", request_id="r") == acquire(daemon, "one", request_id="r")
    with pytest.raises(RpcError, match="already used for a different request"):
        acquire(daemon, "two", request_id="r")
    assert len(on_disk(daemon)) == 1


@pytest.mark.parametrize("fields", [{"session_id": " "}, {"metadata_json": "[]"}, {"pid": 2**22 + 1}])
def test_a_bad_request_takes_nothing(daemon, fields):
    with pytest.raises(RpcError) as refused:
        daemon.rpc("Leases/AcquireLease", **{"session_id": "one", **fields})
    assert (refused.value.reason, on_disk(daemon)) == ("INVALID_ARGUMENT", [])


def test_a_lease_outlives_the_daemon_but_not_its_process(daemon, sleeper):
    first, second = sleeper(), sleeper()
    acquire(daemon, "first", pid=first.pid)
    acquire(daemon, "second", pid=second.pid)
    daemon.kill()
    first.kill()
    first.wait()
    daemon.start()
    assert listed(daemon) == ["second"]
    wait_for(lambda: on_disk(daemon) == ["second"])
    second.kill()
    wait_for(lambda: on_disk(daemon) == [])


@pytest.mark.slow
def test_held_leases_wake_no_thread(stopped, sleeper, tmp_path_factory):
    # In the usual folder, the coming and going of other tests' sockets would wake it.
    daemon = stopped.start("--socket", tmp_path_factory.mktemp("s") / "s")
    for number in range(8):
        acquire(daemon, f"s{number}", pid=sleeper().pid)

    def wakeups():
        counts = {}
        for status in Path(f"/proc/{daemon.pid}/task").glob("*/status"):
            with suppress(OSError):
                counts[status] = [line for line in status.read_text().splitlines() if "ctxt_switches" in line]
        return counts

    def sleeps_through_a_second():
        before = wakeups()
        time.sleep(1.2)
        return wakeups().items() <= before.items()

    wait_for(sleeps_through_a_second)


def test_a_recycled_pid_keeps_nothing_and_unknown_fields_stay(daemon):
    entry = {"surface": "cli", "pid": float(os.getpid())}
    recycled = {**entry, "lease_id": "a", "session_id": "recycled", "process_start_time": 1e9}
    unchecked = {**entry, "lease_id": "b", "session_id": "kept", "process_start_time": None, "colour": "red"}
    replace(lease_file(daemon), {"entries": [recycled, unchecked], "format": 2})
    wait_for(lambda: on_disk(daemon) == ["kept"])
    assert read(lease_file(daemon)) == {"entries": [unchecked], "format": 2}


def test_a_start_time_that_the_clock_has_shifted_by_a_second_is_the_same_process(daemon):
    acquire(daemon, "one")
    (entry,) = read(lease_file(daemon))["entries"]
    shifted = {"lease_id": "a", "session_id": "two", "pid": os.getpid()}
    replace(lease_file(daemon), {"entries": [{**shifted, "process_start_time": entry["process_start_time"] + 1}]})
    assert refusal(daemon, "two") == "SESSION_NOT_OWNED"


def test_an_entry_is_judged_anew_when_its_start_time_changes(daemon):
    acquire(daemon, "one")
    [entry] = read(lease_file(daemon))["entries"]
    replace(lease_file(daemon), {"entries": [{**entry, "process_start_time": entry["process_start_time"] - 60}]})
    assert listed(daemon) == []


def test_a_lease_survives_the_clock_being_set(stopped):
    # Setting the clock moves the start time in seconds that every process is given.
    note = {"pid": os.getpid(), "seen_pid": os.getpid(), "process_start_time": 1e9}
    note["start_ticks"] = int(stat(os.getpid())[22])
    entry = {"lease_id": "a", "session_id": "one", "pid": os.getpid(), "process_start_time": 1e9}
    replace(lease_file(stopped), {"entries": [{**entry, "hermesd_holder": note}]})
    assert listed(stopped.start()) == ["one"]


def test_a_broken_file_is_named_and_left_alone(daemon):
    acquire(daemon, "one")
    lease_file(daemon).write_text('{"entries": [{')
    assert refusal(daemon, "two") == "SESSION_COORDINATION_UNAVAILABLE"
    assert "active_sessions.json" in daemon.findings()["leases_unreadable"]["message"]
    assert "Leases    unknown" in daemon.ctl("status").stdout
    assert lease_file(daemon).read_text() == '{"entries": [{'
    lease_file(daemon).write_text('\ufeff{"entries": []}\r\n')
    wait_for(lambda: "leases_unreadable" not in daemon.findings())


def test_a_caller_that_gives_up_waiting_takes_nothing(daemon):
    acquire(daemon, "first")
    with lease_file(daemon).with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(RpcError):
            acquire(daemon, "late", timeout=0.3)
        assert listed(daemon) == ["first"]
        time.sleep(0.3)
    acquire(daemon, "last")
    daemon.stop()  # which waits for the abandoned call to end
    assert on_disk(daemon) == ["first", "last"]


@pytest.mark.parametrize("version", BRIDGED)
def test_a_bridged_hermes_leaves_the_writing_to_the_daemon(daemon, python, sleeper, version):
    chat, other = python(version), sleeper()
    chat(AUDIT + TAKE)
    acquire(daemon, "typed", pid=other.pid)
    assert chat("take('mine')") is None
    assert listed(daemon) == on_disk(daemon) == ["typed", "mine"]
    assert refusal(daemon, "mine") == "SESSION_NOT_OWNED"
    assert chat("leases.transfer_active_session(lease, session_id='moved')")
    snapshot = "[entry['session_id'] for entry in leases.active_session_registry_snapshot()]"
    assert chat(snapshot) == ["typed", "moved"]
    other.kill()
    wait_for(lambda: chat(snapshot) == ["moved"])
    daemon.restart()
    chat("lease.release()")
    assert on_disk(daemon) == []
    assert chat("take('again', 1)") is None
    assert "session limit (1/1)" in chat("take('one too many', 1)")
    assert chat("touched") == []
    chat.process.kill()
    wait_for(lambda: on_disk(daemon) == [])


@pytest.mark.parametrize("version", BRIDGED)
def test_stock_hermes_honours_the_daemons_leases(daemon, version):
    acquire(daemon, "typed")
    assert "session limit (1/1)" in hermes(version).python(daemon.home, TAKE + "print(take('other', 1))")


def test_a_stuck_holder_is_seen_and_can_be_removed(daemon, python):
    stuck = python("schema31")
    stuck(TAKE)
    stuck("""
        from hermes_state import SessionDB
        db, holder = SessionDB(), f"pid={os.getpid()}:turn=1:platform=cli"
        db.create_session("root", "cli")
        db.end_session("root", "compression")
        db.create_session("tip", "cli", parent_session_id="root")
        assert db.try_acquire_session_turn_lease("tip", holder) and db.try_acquire_compression_lock("tip", holder)
        take("tip")
    """)
    leases = daemon.json("leases")
    assert {(lease["kind"], lease["session_id"], lease["pid"], lease["liveness"]) for lease in leases} == {
        (kind, session, stuck.process.pid, "alive")
        for kind, session in [("turn", "root"), ("compression", "tip"), ("session", "tip")]
    }
    assert "--yes" in daemon.ctl("leases", "release", "tip", status=1).stderr
    assert len(daemon.json("leases", "release", "tip", "--yes")["released"]) == 3
    assert not stuck("db.refresh_session_turn_lease('tip', holder)")

    # The loser neither clears the winner's lease nor gets the session that was continued.
    acquire(daemon, "tip")
    stuck("lease.release()")
    assert listed(daemon) == ["tip"]
    assert refusal(daemon, "root") == "SESSION_NOT_OWNED"


@needs_pid_namespaces
def test_a_holder_in_a_container_is_followed_from_the_host(daemon):
    with in_container(daemon.home, TAKE + "assert take('inside') is None"):
        daemon.restart()
        [lease] = daemon.json("leases")
        assert (lease["pid"], lease["liveness"]) == (1, "alive")
    wait_for(lambda: on_disk(daemon) == [])


@needs_pid_namespaces
def test_a_holder_out_of_sight_is_not_guessed_at(stopped, python):
    daemon = stopped.start(prefix=NEW_PID_NAMESPACE)
    try:
        chat = python("schema31")
        chat(TAKE)
        assert chat("take('outside')") is None
        assert [lease["liveness"] for lease in daemon.json("leases")] == ["unknown"]
        assert "another pid namespace" in daemon.findings()["lease_holder_unseen"]["message"]
        # Neither does a Hermes in a third namespace take it for dead.
        with in_container(daemon.home, TAKE + "assert take('outside').reason == 'SESSION_NOT_OWNED'"):
            pass
        chat.process.kill()
        assert "unseen" in daemon.ctl("leases").stdout
        daemon.ctl("leases", "release", "outside", "--yes")
        assert "lease_holder_unseen" not in daemon.findings()
    finally:
        daemon.kill()
