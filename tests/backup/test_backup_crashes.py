"""The daemon is killed at each sync of a backup, a restore and a repair; the next start settles it."""

import itertools
import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from stores import add_session, assert_sound, damaged_copies, history, junk, leftovers, overwrite, seed

from harness import needs, needs_root, wait_for

pytestmark = [needs("strace"), needs_root, pytest.mark.timeout(900)]
strides = pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])


def is_traced(pid):
    with suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
        return all("TracerPid:\t0" not in it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/status"))


def crashes(daemon, stride, *command):
    """Yield the restarted daemon after each crash, beginning each time from the home as it is now."""
    start = shutil.copytree(daemon.home, daemon.home.with_name("start"))
    for nth in itertools.count(1, stride):
        shutil.rmtree(daemon.home)
        shutil.copytree(start, daemon.home)
        daemon.start()
        inject = ["-e", "trace=fsync", "-e", f"inject=fsync:signal=KILL:when={nth}"]
        with subprocess.Popen(["strace", "-f", "-qq", "-o", "/dev/null", *inject, "-p", str(daemon.pid)]) as strace:
            wait_for(lambda: is_traced(daemon.pid))
            finished = daemon.ctl(*command, status=None).returncode == 0
            strace.kill()
        if finished:
            assert nth > 1
            return
        assert daemon.process.wait(60) == -9, daemon.log
        yield daemon.start()
        assert not leftovers(daemon.home)
        assert "restore_interrupted" not in daemon.findings()
        daemon.stop()


def job_names(home):
    return [job["name"] for job in json.loads((home / "cron/jobs.json").read_text())["jobs"]]


@strides
def test_a_backup_exists_whole_or_not_at_all(stopped, home, stride):
    seed(home)
    for daemon in crashes(stopped, min(stride, 3), "backup", "create"):
        for backup in daemon.json("backup", "list"):
            daemon.ctl("backup", "verify", backup["id"])
        daemon.ctl("backup", "create")
        listed = len(daemon.json("backup", "list"))
        assert len(list((home / "hermesd/backups/default").iterdir())) == 2 * listed


@strides
def test_a_restore_is_finished_or_undone_and_what_it_replaced_is_kept(stopped, home, stride):
    old = history(seed(home))
    daemon = stopped.start()
    daemon.ctl("cron", "create", "every 2h", "water the plants", "--name", "old")
    daemon.ctl("backup", "create")
    add_session(daemon, "later", "written after the backup")
    daemon.ctl("cron", "edit", "old", "--name", "new")
    new, outcomes = history(daemon.db), set()
    daemon.stop()
    for daemon in crashes(stopped, stride, "backup", "restore", "--yes"):
        restored = history(daemon.db) == old
        outcomes.add(restored)
        assert (history(daemon.db), job_names(home)) == ((old, ["old"]) if restored else (new, ["new"]))
        kept = [backup for backup in daemon.json("backup", "list") if backup["kind"] == "pre-restore"]
        assert not restored or len(new[1]) in [backup["messages"] for backup in kept]
        assert_sound(daemon.db)
    assert outcomes == {False, True}


@strides
def test_a_repair_leaves_the_damaged_file_or_the_repaired_one(stopped, home, stride):
    database = seed(home)
    wanted, outcomes = history(database), set()
    overwrite(database, 0, junk(100))
    found = database.read_bytes()
    for daemon in crashes(stopped, min(stride, 4), "sessions", "repair"):
        untouched = database.read_bytes() == found
        outcomes.add(untouched)
        if not untouched:
            assert history(database) == wanted and "store_damaged" not in daemon.findings()
            assert [copy.read_bytes() for copy in damaged_copies(home)] == [found]
            assert_sound(database)
    assert outcomes == {False, True}
