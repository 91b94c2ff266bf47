"""A scheduled backup that had to wait."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from stores import add_session, backups, configure

from harness import wait_for


def has_open(daemon, folder):
    for descriptor in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if descriptor.samefile(folder):
                return True
    return False


def test_the_schedule_looks_again_whether_a_backup_is_due_once_it_has_the_lock(daemon, home, tmp_path):
    area = home / "hermesd/backups"
    add_session(daemon, "chat", "hello")
    taken = daemon.json("backup", "create")["id"]
    add_session(daemon, "later", "so that another backup would differ")
    daemon.stop()
    aside = (area / "default").rename(tmp_path / "aside")

    lock = os.open(area, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    configure(home, "interval_hours = 0.0003")
    daemon.start()
    wait_for(lambda: has_open(daemon, area))
    # As if whoever has the lock had taken it. The longer interval keeps it recent however slowly this runs.
    aside.rename(area / "default")
    configure(home, "interval_hours = 24")
    daemon.ctl("daemon", "reload")
    os.close(lock)
    wait_for(lambda: not has_open(daemon, area))
    assert backups(daemon) == [taken]
