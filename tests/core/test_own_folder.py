"""Nothing that the daemon keeps travels with Hermes's copies of a profile, or is lost from the user's."""

import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from harness import wait_for
from harness.daemon import Daemon
from harness.hermes import VERSIONS, hermes
from harness.install import PLACE

SECRET = b"a-secret-of-the-daemon"
COPY_EVERY_WAY = """
    import sys
    from argparse import Namespace
    from hermes_cli import backup, profiles
    profiles.create_profile("twin", clone_all=True, no_alias=True)
    profiles.create_profile("light", clone_config=True, no_alias=True)
    for name in sys.argv[1:]:
        profiles.export_profile(name, f"{name}.tar.gz")
    backup.run_backup(Namespace(output="all.zip"))
    backup.create_quick_snapshot()
"""


def fill(folder):
    """Makes a daemon's folder that has never been moved."""
    for name in ("config.toml", "backups/default/one.tar.zst", "rescued/then/state.db-wal", "unheard/of"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"# " + SECRET)


def secrets_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in files if SECRET in path.read_bytes())


def copy_every_way(release, home, *exported):
    """Returns the names of all that the archives hold."""
    (home / "config.yaml").write_text("{}\n")
    release.python(home, COPY_EVERY_WAY, *exported)
    names = []
    for name in exported:
        with tarfile.open(home.parent / f"{name}.tar.gz") as archive:
            assert f"{name}/config.yaml" in archive.getnames()
            assert not [it.name for it in archive if it.isfile() and SECRET in archive.extractfile(it).read()]
            names += archive.getnames()
    with zipfile.ZipFile(home.parent / "all.zip") as archive:
        assert "config.yaml" in archive.namelist()
        assert not [name for name in archive.namelist() if SECRET in archive.read(name)]
        names += archive.namelist()
    for folder in ("profiles/twin", "profiles/light", "state-snapshots"):
        assert secrets_in(home / folder) == []
    return names


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_hermes_without_the_bridge_copies_nothing_of_ours(stopped, home, version):
    fill(home / "hermesd")
    stopped.start()
    copy_every_way(hermes(version), home, "default", "twin")
    assert len(secrets_in(home / "hermesd")) == 4
    # Hermes would refuse to import an export that holds the link.
    wait_for(lambda: not (home / "profiles/twin/hermesd").is_symlink())
    assert "stray_copy" not in stopped.findings()


@pytest.mark.parametrize("version", VERSIONS)
def test_the_bridge_leaves_out_a_folder_that_was_not_moved(home, version):
    fill(home / "hermesd")
    fill(home / "profiles/old/hermesd")
    fill(home / "cron/.hermesd-results")
    for name in ("old/config.yaml", "mine/config.yaml", "mine/hermesd/notes.md"):
        (home / "profiles" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "profiles" / name).write_text("{}\n")
    names = copy_every_way(hermes(version).bridged(), home, "default", "twin", "old", "mine")
    assert {"mine/hermesd/notes.md", "profiles/mine/hermesd/notes.md"} <= set(names)


def test_the_bridge_keeps_an_old_hermes_from_following_the_link(stopped, home):
    fill(home / "hermesd")
    stopped.start()
    assert not [name for name in copy_every_way(hermes("0.13.0").bridged(), home, "default") if "hermesd" in name]


def test_an_old_clone_loses_its_copy_and_only_the_user_deletes_it(stopped, home):
    fill(home / "profiles/twin/hermesd")
    (home / "profiles/mine/hermesd").mkdir(parents=True)
    stopped.start()
    finding = wait_for(lambda: stopped.findings().get("stray_copy"))
    assert secrets_in(home / "profiles/twin") == [] and (home / "profiles/mine/hermesd").exists()
    assert len(secrets_in(home / "hermesd/strays")) == 4
    stopped.restart()
    wait_for(lambda: "stray_copy" in stopped.findings())
    subprocess.run(re.search("`(.*)`", finding["remedy"])[1], shell=True, check=True)
    wait_for(lambda: "stray_copy" not in stopped.findings())


@pytest.mark.parametrize("links", ["kept", "followed", "skipped", "skipped, then set up"])
def test_a_copy_of_the_whole_home_keeps_its_backups_and_settings(daemon, home, tmp_path, links):
    (home / "hermesd/config.toml").write_text("[cron]\nclock = false\n")
    daemon.ctl("backup", "create")
    backups = daemon.json("backup", "list")
    daemon.stop()
    copy = shutil.copytree(home, tmp_path / "copy", symlinks=links != "followed")
    shutil.rmtree(home)
    if links.startswith("skipped"):
        (copy / "hermesd").unlink()
    if links.endswith("set up"):
        (copy / "hermesd/backups").mkdir(parents=True)
        (copy / "hermesd/.gitignore").write_text("another")
    with Daemon(copy) as moved:
        listed = moved.start().json("backup", "list")
        assert [backup["id"] for backup in listed] == [backup["id"] for backup in backups] != []
        assert not moved.rpc("Cron/GetCronStatus")["clock_on"]
    assert (copy / "hermesd").resolve() == copy / PLACE
    assert len(list((copy / PLACE).rglob("*.superseded"))) == links.endswith("set up")


def test_the_folder_is_made_again_and_a_move_that_was_cut_short_is_finished(daemon, home):
    daemon.stop()
    shutil.rmtree(home / "profiles")
    daemon.start().stop()
    (home / "hermesd").unlink()
    (home / PLACE).rename(home / "hermesd")
    (home / PLACE).symlink_to(PLACE)
    assert "folder_exposed" not in daemon.start().findings()
    assert (home / PLACE / "owner.json").exists()


def test_a_folder_that_cannot_be_moved_is_used_where_it_is(stopped, home):
    (home / "profiles").mkdir()
    (home / "profiles/.hermesd").touch()
    assert "folder_exposed" in stopped.start().findings()
    stopped.ctl("backup", "create")
