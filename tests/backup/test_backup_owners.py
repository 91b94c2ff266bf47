"""The backups of another home, or of an earlier profile of the same name, are used only when named."""

import shutil

from stores import add_session, backups, configure, history, junk, overwrite, seed

from harness import query, wait_for
from harness.daemon import Daemon


def sessions(database):
    return [id for (id,) in query(database, "SELECT id FROM sessions")]


def test_two_homes_with_one_target_keep_their_backups_apart(stopped, home, tmp_path):
    seed(home)
    (tmp_path / "second").mkdir()
    for each in (home, tmp_path / "second"):
        configure(each, f'target = "{tmp_path}/drive"')
    first = stopped.start()
    theirs = first.json("backup", "create")["id"]
    with Daemon(tmp_path / "second") as second:
        add_session(second.start(), "mine", "hello")
        assert "none yet" in second.ctl("doctor", status=None).stdout
        assert theirs in second.ctl("backup", "restore", "--yes", status=1).stderr
        assert second.json("backup", "restore", "--dry-run", "--target", tmp_path / "drive")["source"] == theirs

        configure(second.home, f'target = "{tmp_path}/drive"\ninterval_hours = 0.0003')
        second.ctl("daemon", "reload")
        wait_for(lambda: len(backups(second)) > 1)
        first.ctl("backup", "create")
        second.ctl("backup", "restore", "--yes")
        assert sessions(second.db) == ["mine"]
        second.ctl("backup", "restore", theirs, "--yes")
        assert history(second.db) == history(first.db)


def test_a_copy_of_a_home_does_not_rotate_the_backups_of_the_original(stopped, home, tmp_path):
    seed(home)
    configure(home, f'target = "{tmp_path}/drive"\nkeep = 1')
    theirs = stopped.start().json("backup", "create")["id"]
    stopped.stop()
    with Daemon(shutil.copytree(home, tmp_path / "copy", symlinks=True)) as copy:
        own = copy.start().json("backup", "create")["id"]
        assert backups(copy) == [own, theirs]
    with Daemon(home.rename(tmp_path / "moved")) as moved:
        assert moved.start().json("backup", "create")["removed"] == [theirs]
    (tmp_path / "moved").rename(home)


def test_a_new_profile_is_not_filled_from_a_deleted_one_of_its_name(stopped, home):
    work, ctl = home / "profiles/work", ("-p", "work")
    wanted = history(seed(work))
    daemon = stopped.start()
    old = daemon.json(*ctl, "backup", "create")["id"]
    daemon.stop()
    shutil.rmtree(work)
    daemon.start()
    work.mkdir()
    add_session(daemon, "new", "hello", profile="work")
    assert old in daemon.ctl(*ctl, "backup", "restore", "--yes", status=1).stderr

    daemon.stop()
    overwrite(work / "state.db", 0, junk())
    daemon.start().ctl(*ctl, "sessions", "repair")
    assert sessions(work / "state.db") == ["new"]
    own = daemon.json(*ctl, "backup", "create")["id"]
    assert "backup_shrank" not in daemon.findings()
    assert daemon.json(*ctl, "backup", "restore", "--dry-run")["source"] == own
    daemon.ctl(*ctl, "backup", "restore", old, "--yes")
    assert history(work / "state.db") == wanted
