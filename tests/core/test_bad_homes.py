"""Files and disks that cannot be used get a clear error and stay as they were."""

import subprocess

import pytest

from harness import BIN, needs_root, wait_for
from harness.daemon import RpcError
from harness.disk import FaultyDisk, fill, needs_fuse, small_disk
from harness.writes import Writers, append, check_store, contents, create


@pytest.mark.parametrize("junk", [b"dear diary\n" * 500, bytes(8192), b"SQLite format 3\0" + b"\xff" * 5000])
def test_a_file_that_is_not_a_database(stopped, junk):
    stopped.db.write_bytes(junk)
    daemon = stopped.start()
    for command in ("list", "create"):
        error = daemon.ctl("sessions", command, status=1).stderr
        assert "state.db: file is not a database" in error and "hermesctl sessions repair" in error
    assert daemon.store()["state"] == "STORE_STATE_DAMAGED"
    assert daemon.findings()["store_damaged"]["severity"] == "SEVERITY_ERROR"
    daemon.stop()
    assert daemon.db.read_bytes() == junk
    assert [path.name for path in daemon.home.glob("state.db*")] == ["state.db"]


def test_an_emptied_store_is_not_taken_for_a_new_one(daemon):
    create(daemon)
    daemon.stop()
    sound = daemon.db.read_bytes()
    daemon.db.write_bytes(b"")
    assert "held history" in daemon.start().ctl("sessions", "list", status=1).stderr
    assert daemon.db.read_bytes() == b""

    daemon.db.write_bytes(sound)
    wait_for(lambda: daemon.store()["state"] == "STORE_STATE_OWNED")
    assert [row["id"] for row in daemon.json("sessions", "list")] == ["s"]


def test_a_store_deleted_while_the_daemon_was_down_is_reported(daemon):
    daemon.stop()
    daemon.db.unlink()
    assert "backup list" in daemon.start().findings()["store_started_empty"]["remedy"]


@needs_root
def test_a_read_only_home(stopped):
    with small_disk(stopped.home, "8m"):
        create(stopped.start())
        stopped.stop()
        subprocess.run(["mount", "-o", "remount,ro", stopped.home], check=True)
        refused = subprocess.run([BIN / "hermesd"], env=stopped.env, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1
    assert "Read-only file system" in refused.stderr and "writable" in refused.stderr


@needs_root
def test_a_full_disk_refuses_writes_until_there_is_room(stopped):
    with small_disk(stopped.home, "16m"):
        daemon = stopped.start()
        create(daemon)
        append(daemon, "before")
        fill(daemon.home / "filler")
        with pytest.raises(RpcError, match="disk is full") as refusal:
            append(daemon, "one", "two " * 50_000)
        assert refusal.value.reason == "DISK_FULL"
        assert "disk_full" in daemon.findings()
        assert daemon.store()["state"] == "STORE_STATE_OWNED"
        assert contents(daemon.db) == ["before"]

        (daemon.home / "filler").unlink()
        append(daemon, "after")
        assert contents(daemon.db) == ["before", "after"]
        wait_for(lambda: daemon.findings()["disk_full"]["severity"] == "SEVERITY_WARNING")

        with Writers(daemon, padding=5000) as writers:
            writers.wait_for_more()
            fill(daemon.home / "filler")
            wait_for(lambda: len(writers.errors) > 10)
            (daemon.home / "filler").unlink()
            writers.wait_for_more()
        assert {error.reason for error in writers.errors} == {"DISK_FULL"}
        daemon.stop()
        check_store(daemon.db, writers.acknowledged)


@needs_root
def test_a_daemon_started_on_a_full_disk_recovers(stopped):
    with small_disk(stopped.home, "4m"):
        fill(stopped.home / "filler")
        stopped.process = subprocess.Popen([BIN / "hermesd"], env=stopped.env, stderr=subprocess.DEVNULL)
        wait_for(lambda: stopped.ctl("profiles", status=None).returncode == 0)
        assert "disk is full" in stopped.ctl("sessions", "create", status=1).stderr
        assert not stopped.db.exists()
        (stopped.home / "filler").unlink()
        stopped.ctl("sessions", "create")
        stopped.stop()


@needs_fuse
def test_a_new_store_on_an_unsafe_filesystem_uses_the_rollback_journal(stopped):
    with FaultyDisk(stopped.home):
        create(stopped.start())
        assert (stopped.store()["journal_mode"], stopped.store()["state"]) == ("delete", "STORE_STATE_OWNED")
        assert "fuse" in stopped.findings()["rollback_journal"]["message"]
        stopped.stop()
    assert stopped.log.count("state.db: it is on fuse") == 1


@needs_fuse
def test_wal_on_an_unsafe_filesystem_is_one_error_with_both_remedies(daemon):
    daemon.stop()
    with FaultyDisk(daemon.home):
        create(daemon.start())
        remedy = daemon.findings()["wal_on_unsafe_filesystem"]["remedy"]
        assert "db journal-mode delete" in remedy and "database.journal_mode: delete" in remedy and "native" in remedy
        assert daemon.store()["journal_mode"] == "wal"
        daemon.stop()
    assert len([line for line in daemon.log.splitlines() if "ERROR" in line and "WAL mode" in line]) == 1


@needs_fuse
def test_a_write_error_leaves_nothing_and_passes(daemon):
    create(daemon)
    daemon.stop()
    with FaultyDisk(daemon.home) as disk:
        daemon.start()
        with disk.fault("fail-write"), pytest.raises(RpcError) as refusal:
            append(daemon, "refused")
        assert refusal.value.reason == "IO"
        append(daemon, "stored")
        assert contents(daemon.db) == ["stored"]
        daemon.stop()


@needs_fuse
def test_a_failed_sync_is_an_unknown_outcome_and_is_never_retried(daemon):
    create(daemon)
    daemon.stop()
    with FaultyDisk(daemon.home) as disk:
        append(daemon.start(), "before")
        with disk.fault("fail-sync"), pytest.raises(RpcError) as failure:
            append(daemon, "unsure", request_id="r")
        assert failure.value.reason == "OUTCOME_UNKNOWN"
        with pytest.raises(RpcError, match="sync") as refusal:
            append(daemon, "refused")
        assert refusal.value.reason == "STORE_DAMAGED"

        append(daemon.restart(), "unsure", request_id="r")
        assert contents(daemon.db) == ["before", "unsure"]
        daemon.stop()
