"""Which backups make way for new ones."""

import json
import time

from stores import backups, configure, edit, seed

DAY = 86400


def refile(backup, home, kind, days_ago):
    """Make a local backup one of this kind and age, described as the first release did."""
    path = home / f"hermesd/backups/default/{backup}.json"
    description = json.loads(path.read_text())
    del description["profile_id"]
    path.write_text(json.dumps({**description, "kind": kind, "created_at": time.time() - days_ago * DAY}))
    return backup


def create(daemon):
    return daemon.json("backup", "create")["id"]


def test_a_run_of_manual_backups_leaves_the_daily_ones(stopped, home):
    seed(home)
    configure(home, "keep = 3")
    daemon = stopped.start()
    daily = [refile(create(daemon), home, "scheduled", days) for days in (4, 3, 2)]
    manual = [create(daemon) for _ in range(4)]
    assert backups(daemon) == (daily + manual[1:])[::-1]


def test_nor_does_it_take_all_their_room(stopped, home):
    edit(seed(home), "CREATE TABLE filler AS SELECT randomblob(1 << 20) AS bytes")
    daemon = stopped.start()
    daily = [refile(create(daemon), home, "scheduled", days) for days in (3, 2)]
    room_for_four = 4 * daemon.json("backup", "list")[0]["size_bytes"] // (1 << 20) + 1
    configure(home, f"max_size_mb = {room_for_four}")
    daemon.ctl("daemon", "reload")
    manual = [create(daemon) for _ in range(4)]
    assert backups(daemon) == (daily + manual[2:])[::-1]


def test_scheduled_backups_do_not_stay_for_ever_among_manual_ones(stopped, home):
    seed(home)
    configure(home, "keep = 1")
    daemon = stopped.start()
    old = refile(create(daemon), home, "scheduled", 9)
    refile(create(daemon), home, "manual", 5)
    assert old in backups(daemon)
    newest = create(daemon)
    assert backups(daemon) == [newest]


def test_the_backup_that_setup_asks_a_running_daemon_for_is_spared(stopped, home):
    seed(home)
    configure(home, "keep = 1")
    daemon = stopped.start()
    list(daemon.rpc("Backups/CreateBackup", all_profiles=True, label="setup", target=str(home / "hermesd/backups")))
    daemon.ctl("backup", "create", "--label", "setup")
    create(daemon)
    assert [backup["kind"] for backup in daemon.json("backup", "list")] == ["manual", "setup"]


def test_local_safety_copies_are_rotated_when_backups_go_elsewhere(stopped, home, tmp_path):
    seed(home)
    daemon = stopped.start()
    ordinary = refile(create(daemon), home, "manual", 50)
    expired = [refile(create(daemon), home, kind, 31) for kind in ("setup", "pre-restore")]
    recent = refile(create(daemon), home, "pre-restore", 29)
    assert set(expired) < set(backups(daemon))
    configure(home, f'target = "{tmp_path}/drive"\nkeep = 1')
    daemon.ctl("daemon", "reload")
    newest = create(daemon)
    assert backups(daemon) == [newest, recent, ordinary]
