"""The backups of another home, or of an earlier profile of the same name, are used only when named."""

import shutil

import pytest
from stores import add_session, backups, configure, history, junk, overwrite, seed

from harness import query, wait_for
from harness.daemon import Daemon
from harness.hermes import hermes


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
        assert "another home" in second.ctl("backup", "restore", theirs, status=1).stderr
        assert "of another home" in second.ctl("backup", "delete", theirs, status=1).stdout
        second.ctl("backup", "delete", "latest", "--target", tmp_path / "drive", "--yes", status=1)
        assert [[it["of_another_home"] for it in each.json("backup", "list")] for each in (first, second)] == [
            [False],
            [True],
        ]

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


@pytest.mark.parametrize("while_running", [True, False])
def test_backups_follow_a_renamed_profile(stopped, home, tmp_path, while_running):
    wanted = history(seed(home / "profiles/work"))
    configure(home, f'keep = 2\ntarget = "{tmp_path}/drive"')
    daemon, job = stopped.start(), ("-p", "job")
    old = daemon.json("-p", "work", "backup", "create")["id"]
    if while_running:
        hermes().bridged().run(home, "profile", "rename", "work", "job")
    else:
        daemon.stop()
        (home / "profiles/work").rename(home / "profiles/job")
        daemon.start()
    (home / "profiles/work").mkdir()
    add_session(daemon, "new", "hello", profile="work")
    assert (backups(daemon, *job), backups(daemon, "-p", "work")) == ([old], [])
    assert "backups_orphaned" not in daemon.findings()

    add_session(daemon, "later", profile="job")
    assert daemon.json(*job, "backup", "restore", "--yes")["source"] == old
    assert history(home / "profiles/job/state.db") == wanted
    assert [daemon.json(*job, "backup", "create")["removed"] for _ in range(2)] == [[], [old]]
    assert not list((tmp_path / "drive/work").iterdir())


def test_backups_are_reached_after_a_rename_a_deletion_and_a_new_profile_of_that_name(stopped, home):
    seed(home / "profiles/work")
    daemon, job = stopped.start(), home / "profiles/job"
    old = daemon.json("-p", "work", "backup", "create")["id"]
    daemon.stop()
    (home / "profiles/work").rename(job)
    new = daemon.start().json("-p", "job", "backup", "create")["id"]
    daemon.stop()
    shutil.rmtree(job)
    seed(job)
    listed = daemon.start().json("-p", "job", "backup", "list")
    assert [(backup["id"], backup["orphaned"]) for backup in listed] == [(new, True), (old, True)]
    daemon.ctl("-p", "job", "backup", "delete", "--orphaned", "--yes")
    assert not list(home.glob("hermesd/backups/*/*.tar.zst"))


def test_the_backups_of_a_deleted_profile_stay_until_it_is_restored_or_they_are_deleted(stopped, home):
    work, ctl = home / "profiles/work", ("-p", "work")
    wanted = history(seed(work))
    configure(home, "keep = 1")
    daemon = stopped.start()
    old = daemon.json(*ctl, "backup", "create")["id"]
    # This release exits 1 after deleting, with or without the bridge.
    hermes("schema31").bridged().run(home, "profile", "delete", "work", "--yes", status=None)
    wait_for(lambda: "backups_orphaned" in daemon.findings())
    assert [backup["orphaned"] for backup in daemon.json(*ctl, "backup", "list")] == [True]
    assert "no profile has a backup" in daemon.ctl("backup", "restore", "--all-profiles", "--yes", status=1).stderr
    kept = daemon.json(*ctl, "backup", "restore", "--yes")["kept_backup"]
    assert history(work / "state.db") == wanted and "backups_orphaned" not in daemon.findings()
    assert daemon.json(*ctl, "backup", "verify")["source"] == old

    # The daemon sees neither the end of this one nor the start of the next.
    daemon.stop()
    shutil.rmtree(work)
    seed(work)
    own = daemon.start().json(*ctl, "backup", "create")["id"]
    assert backups(daemon, *ctl) == [own, kept, old]
    daemon.ctl(*ctl, "backup", "delete", "--orphaned", "--yes")
    assert backups(daemon, *ctl) == [own]
