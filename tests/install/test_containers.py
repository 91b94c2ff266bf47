"""The daemon as a container's first process, and on a mount that another machine shares."""

import json
import os
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness import BIN, is_fenced, needs_root, query, wait_for
from harness.daemon import Daemon
from harness.disk import FaultyDisk, needs_fuse
from harness.hermes import hermes

CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.fixture
def init(stopped):
    """The pid, as seen from here, of a hermesd that is process 1 of its namespace."""
    stopped.start(prefix=CONTAINER)
    yield children(stopped.pid)[0]
    stopped.kill()


@needs_root
def test_process_1_collects_orphans_reloads_and_stops_cleanly(stopped, init):
    (daemon,) = children(init)
    subprocess.run(["nsenter", "--target", str(init), "--pid", "sh", "-c", "sleep 600 &"], check=True)
    (orphan,) = set(children(init)) - {daemon}
    os.kill(orphan, signal.SIGKILL)
    wait_for(lambda: children(init) == [daemon])

    os.kill(init, signal.SIGHUP)
    wait_for(lambda: "settings reloaded" in stopped.log)
    stopped.rpc("Sessions/CreateSession", session_id="kept", source="cli")
    os.kill(init, signal.SIGTERM)
    assert stopped.process.wait(60) == 0
    assert (stopped.home / "state.db-wal").stat().st_size == 0


@needs_root
def test_process_1_reports_how_the_daemon_died(stopped, init):
    os.kill(children(init)[0], signal.SIGKILL)
    assert stopped.process.wait(60) == 128 + signal.SIGKILL


@needs_root
def test_the_fence_holds_against_a_process_that_the_daemon_says_it_cannot_see(stopped, init):
    with closing(sqlite3.connect(stopped.db, timeout=0)) as outside:
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            outside.execute("BEGIN IMMEDIATE")
        report = stopped.json("doctor")
    assert "pid_namespace" in [finding["id"] for finding in report["findings"]]
    assert [holder["command"] for holder in report["holders"] if holder["pid"]] == [str(BIN / "hermesd")]


def claim(home, host, age=0):
    path = home / "hermesd/owner.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"pid": 4242, "host": host, "root": "/data", "started_at": 1.0}))
    if age:
        os.utime(path, (time.time() - age,) * 2)
    return path


def test_on_a_native_disk_a_record_from_another_host_is_a_copy(stopped, home):
    claim(home, "elsewhere")
    stopped.start()


@needs_fuse
def test_on_a_shared_mount_a_fresh_record_from_another_host_blocks_a_start(home):
    with FaultyDisk(home) as disk, Daemon(home) as daemon:
        claim(disk.backing, "elsewhere")
        second = [BIN / "hermesd", "--home", home]
        refused = subprocess.run(second, env=daemon.env, capture_output=True, text=True, timeout=60)
        assert refused.returncode == 1 and "pid 4242 on elsewhere" in refused.stderr
        assert not (home / "state.db").exists()

        record = claim(disk.backing, "elsewhere", age=60)
        daemon.start()
        first = record.read_text()
        wait_for(lambda: record.read_text() != first)

        # Another host that started while this one was suspended.
        wait_for(lambda: claim(home, "elsewhere") and daemon.process.poll() is not None)
        assert "taken this root over" in daemon.log


@needs_root
@pytest.mark.slow
def test_the_recipe_for_the_official_image():
    """As `compose.official.yaml` has it: user 10000, and a Hermes that is root's and has no bridge."""
    # The capability lets that user read the programs and Hermes wherever they are, and write nothing.
    as_user = ["setpriv", "--reuid=10000", "--regid=10000", "--clear-groups"]
    as_user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    with tempfile.TemporaryDirectory() as volumes:
        home, socket = Path(volumes, "data"), Path(volumes, "run/hermesd.sock")
        for folder in (Path(volumes), home, socket.parent, Path(volumes, "user")):
            folder.mkdir(exist_ok=True)
            os.chown(folder, 10000, 10000)
        with Daemon(home, HERMESD_SOCKET=socket, PATH="/usr/bin:/bin") as daemon:
            daemon.start(prefix=as_user)
            subprocess.run([*as_user, BIN / "hermesctl", "setup", "--service", "external"], env=daemon.env, check=True)
            image = hermes("schema31")
            chat = [*as_user, image.venv / "bin/hermes", "chat", "-Q", "-q", "hello"]
            image.execute(home, *chat, model=True, env={"PYTHONDONTWRITEBYTECODE": "1"})
            assert query(daemon.db, "SELECT content FROM messages") == [("hello",), ("echo: hello",)]
            assert is_fenced(daemon.db) and "outside_writer" not in daemon.log
