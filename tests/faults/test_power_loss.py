"""Power cuts: at every sync point, the bytes that had reached storage hold every acknowledged write."""

import os
import signal

import pytest

from harness import needs
from harness.disk import FaultyDisk, needs_fuse
from harness.writes import Writers, check_store, create, set_journal_mode

pytestmark = needs_fuse


def check_power_cuts(daemon, prefix=()):
    """Return how many cuts were checked."""
    daemon.stop()
    with FaultyDisk(daemon.home) as disk:
        daemon.start(prefix=prefix)
        pid = daemon.rpc("Daemon/GetDaemon")["daemon"]["pid"]
        with Writers(daemon, count=3) as writers, disk.fault("record"):
            writers.wait_for_more(15)
            os.statvfs(daemon.home)
            daemon.ctl("db", "checkpoint")
            writers.wait_for_more(15)
            os.statvfs(daemon.home)
        os.kill(pid, signal.SIGTERM)
        daemon.process.wait(60)
    for time, image in disk.power_cuts():
        check_store(image / "state.db", [name for name, when in writers.acknowledged.items() if when < time])
    return len(disk.power_cuts())


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_no_power_cut_loses_an_acknowledged_write(stopped, mode):
    set_journal_mode(stopped, mode)
    create(stopped.start())
    assert check_power_cuts(stopped) >= 10


@needs("strace")
def test_the_check_fails_when_the_sync_is_removed(daemon):
    """The shared sync is the daemon's `fdatasync`; strace answers it without running it."""
    skip_syncs = ["strace", "-f", "--seccomp-bpf", "-o", os.devnull, "--trace=fdatasync", "--inject=fdatasync:retval=0"]
    with pytest.raises(AssertionError, match="acknowledged writes are missing"):
        check_power_cuts(daemon, prefix=skip_syncs)
