"""Taking a store offline while something else has it."""

import json
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
from upkeep_stores import append, assert_whole

from harness import query, wait_for
from harness.daemon import RpcError
from harness.writes import Writers, check_store, contents, create, set_journal_mode


def assert_fenced(daemon):
    assert daemon.store()["state"] == "STORE_STATE_OWNED"
    write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    assert b"locked" in subprocess.run([sys.executable, "-c", write, daemon.db], capture_output=True).stderr


def test_a_change_of_journal_mode_waits_for_other_upkeep(store):
    daemon = store().start()
    steps = iter(daemon.rpc("Maintenance/OptimizeIndex", rebuild=True))
    next(steps)
    assert daemon.json("db", "journal-mode", "delete")["mode"] == "delete"
    assert list(steps)[-1]["result"]["rebuilt"]
    assert_fenced(daemon)
    assert_whole(daemon)


def test_a_change_of_journal_mode_waits_for_an_export_and_writes_go_on(daemon):
    create(daemon)
    texts = [f"{number} " + "lorem ipsum " * 20_000 for number in range(60)]
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "tool", "content": it} for it in texts])
    export = subprocess.Popen(daemon.command("sessions", "export", "-"), env=daemon.env, stdout=subprocess.PIPE)
    with export, ThreadPoolExecutor() as pool:
        # Nobody reads the rest yet, so the export stays in the middle of the session.
        start = export.stdout.read(1)
        change = pool.submit(daemon.json, "db", "journal-mode", "delete")
        assert not wait([change], timeout=1).done
        create(daemon, "meanwhile")
        exported = json.loads((start + export.stdout.read()).splitlines()[0])
    assert export.returncode == 0 and [message["content"] for message in exported["messages"]] == texts
    assert change.result()["mode"] == "delete"


def test_a_change_of_journal_mode_whose_caller_has_given_up_is_not_made(daemon):
    create(daemon)
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "tool", "content": "ab " * 80_000}] * 60)
    export = subprocess.Popen(daemon.command("sessions", "export", "-"), env=daemon.env, stdout=subprocess.PIPE)
    with export:
        export.stdout.read(1)
        with pytest.raises(RpcError):
            daemon.rpc("Maintenance/SetJournalMode", mode="delete", timeout=1)
        # A call that the daemon answers after it has heard of the cancellation.
        create(daemon, "meanwhile")
        export.stdout.read()
    # This waits for any change of mode that is still under way.
    daemon.ctl("sessions", "optimize")
    assert daemon.store()["journal_mode"] == "wal"


def is_stored(daemon, name):
    return bool(query(daemon.db, "SELECT 1 FROM state_meta WHERE key = ?", name))


@contextmanager
def holding_the_write_slot(daemon):
    """It keeps a statement running, so that it is not evicted."""
    requests = queue.Queue()
    replies = daemon.rpc("Sql/RunSql", iter(requests.get, None))
    try:
        for request in ({"open": {}}, {"script": "BEGIN IMMEDIATE"}):
            requests.put(request)
            next(replies)
        requests.put({"script": "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"})
        yield
    finally:
        replies.cancel()
        requests.put(None)


def change_of_mode_right_after(daemon, sql, mode):
    """Queue the SQL and then the change, let both go, and give the outcome of the SQL."""
    with ThreadPoolExecutor() as pool:
        with holding_the_write_slot(daemon):
            write = pool.submit(daemon.ctl, "sql", "--write", sql, status=None)
            wait_for(lambda: daemon.store()["queue_depth"] == 1)
            change = pool.submit(daemon.ctl, "db", "journal-mode", mode)
            wait_for(lambda: daemon.store()["queue_depth"] == 2)
        change.result()
        return write.result()


def test_sql_that_commits_just_before_the_store_is_reopened_says_so(daemon):
    for number, mode in enumerate(["delete", "wal"] * 3):
        done = change_of_mode_right_after(daemon, f"INSERT INTO state_meta VALUES ('k{number}', '')", mode)
        assert (done.returncode, done.stdout) == (0, "1 row changed\n"), done.stderr
    script = "INSERT INTO state_meta VALUES ('first', ''); INSERT INTO state_meta VALUES ('second', '')"
    done = change_of_mode_right_after(daemon, script, "delete")
    assert done.returncode and "had been committed" in done.stderr and "Try again" not in done.stderr
    assert is_stored(daemon, "first") and not is_stored(daemon, "second")
    assert_fenced(daemon)


def test_work_that_waits_behind_a_change_of_journal_mode_goes_on(daemon):
    def behind_a_change_to(mode, *command):
        with ThreadPoolExecutor() as pool, holding_the_write_slot(daemon):
            change = pool.submit(daemon.json, "db", "journal-mode", mode)
            wait_for(lambda: daemon.store()["queue_depth"] == 1)
            work = pool.submit(daemon.ctl, *command)
            wait_for(lambda: daemon.store()["queue_depth"] == 2)
        assert change.result()["mode"] == mode
        return work.result().stdout

    create(daemon)
    daemon.ctl("backup", "create")
    create(daemon, "later")
    behind_a_change_to("delete", "backup", "restore", "--yes")
    assert query(daemon.db, "SELECT id FROM sessions") == [("s",)]
    assert "state.db" in behind_a_change_to("wal", "db", "usage")


def test_a_write_whose_caller_has_given_up_is_not_made(daemon):
    create(daemon)
    with holding_the_write_slot(daemon):
        for _ in range(3):
            with pytest.raises(RpcError):
                daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "user"}], timeout=0.3)
        wait_for(lambda: daemon.store()["queue_depth"] == 0)
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "user", "content": "wanted"}])
    assert contents(daemon.db) == ["wanted"]


def test_the_daemons_own_commits_are_never_taken_for_another_process(stopped):
    set_journal_mode(stopped, "delete")
    daemon = stopped.start()
    with Writers(daemon, count=2) as writers:
        for _ in range(5):
            writers.wait_for_more(2)
            assert "gives no pid" not in str(daemon.rpc("Doctor/GetDiagnosis")["diagnosis"]["holders"])
            for mode in ("wal", "delete"):
                assert daemon.json("db", "journal-mode", mode)["mode"] == mode
    assert not writers.errors
    assert_fenced(daemon)
    assert daemon.stop() == 0
    check_store(daemon.db, writers.acknowledged)
    assert "ERROR" not in daemon.log


@pytest.mark.slow
def test_a_read_that_cannot_be_stopped_keeps_the_store_from_being_opened_again(store):
    daemon = store().start()
    # SQLite cannot interrupt one call of a function, and this one takes a quadratic time.
    search = "SELECT instr(printf('%.*c', 2 * {0}, 'a'), printf('%.*c', {0}, 'a') || 'b')".format
    began = time.monotonic()
    daemon.ctl("sql", search(150_000))
    endless = search(int(150_000 * (30 / (time.monotonic() - began)) ** 0.5))
    with subprocess.Popen(daemon.command("sql", endless), env=daemon.env, stderr=subprocess.DEVNULL):
        time.sleep(2)
        assert "did not stop" in daemon.ctl("db", "journal-mode", "delete", status=1).stderr
    wait_for(lambda: daemon.ctl("sessions", "list", status=None).returncode == 0, timeout=120)
    append(daemon)
    assert_fenced(daemon)
    assert_whole(daemon)
