"""Every profile of the root is served, each apart from the others."""

import shutil

import pytest

from harness import is_fenced, paused, wait_for
from harness.daemon import Daemon
from harness.writes import append, contents, create


def make_profile(daemon, name):
    folder = daemon.home / "profiles" / name
    folder.mkdir(parents=True)
    (folder / "config.yaml").touch()
    return folder


def names(daemon):
    return [profile["name"] for profile in daemon.json("profiles")]


def test_writes_land_in_the_profile_that_they_name(daemon):
    work = make_profile(daemon, "work")
    assert names(daemon) == ["default", "work"]
    assert not (work / "state.db").exists()
    for profile in ("work", ""):
        create(daemon, profile=profile)
    for number in range(3):
        for profile in ("WORK ", "default"):
            append(daemon, f"{profile} {number}", profile=profile)
    assert contents(work / "state.db") == ["WORK  0", "WORK  1", "WORK  2"]
    assert contents(daemon.db) == ["default 0", "default 1", "default 2"]


def test_a_database_that_appears_is_fenced_without_any_call(daemon, tmp_path):
    with Daemon(tmp_path / "source") as source:
        create(source.start())
    (daemon.home / "profiles").mkdir(exist_ok=True)
    source.home.rename(daemon.home / "profiles/copy")
    wait_for(lambda: (daemon.home / "hermesd/seen/profiles+copy+state.db").exists())
    wait_for(lambda: is_fenced(daemon.home / "profiles/copy/state.db"))
    assert [row["id"] for row in daemon.json("-p", "copy", "sessions", "list")] == ["s"]


def test_the_profile_is_chosen_as_hermes_chooses_it(daemon):
    work = make_profile(daemon, "work")
    create(daemon, "at-work", profile="work")
    assert daemon.json("sessions", "list") == []
    assert len(daemon.json("sessions", "list", env={"HERMES_HOME": str(work)})) == 1
    (daemon.home / "active_profile").write_bytes(b"\xef\xbb\xbfWork\r\n")
    assert len(daemon.json("sessions", "list")) == 1
    assert daemon.json("sessions", "list", "-p", "default") == []


@pytest.mark.parametrize("name", ["nobody", "../home", "a b"])
def test_an_unknown_profile_is_an_error_and_is_not_created(daemon, name):
    assert "hermesctl profiles" in daemon.ctl("-p", name, "sessions", "list", status=1).stderr
    assert [entry.name for entry in (daemon.home / "profiles").iterdir()] == [".hermesd"]


def test_a_deleted_profile_is_let_go_and_not_recreated(daemon):
    work = make_profile(daemon, "work")
    create(daemon, profile="work")
    with paused(daemon.process):
        shutil.rmtree(work)
    wait_for(lambda: "letting go" in daemon.log)
    assert names(daemon) == ["default"]
    daemon.ctl("-p", "work", "sessions", "create", status=1)
    assert not work.exists() and not list(daemon.home.glob("hermesd/rescued/*"))
    assert not [finding for finding in daemon.findings().values() if finding["profile"] == "work"]

    make_profile(daemon, "work")
    assert daemon.json("-p", "work", "sessions", "list") == []
    assert "store_started_empty" not in daemon.findings()


def test_a_renamed_profile_keeps_its_sessions(daemon):
    work = make_profile(daemon, "work")
    create(daemon, profile="work")
    append(daemon, "before", profile="work")
    job = work.rename(work.with_name("job"))
    append(daemon, "after", profile="job")
    assert contents(job / "state.db") == ["before", "after"]
    assert names(daemon) == ["default", "job"] and not work.exists()
    wait_for(lambda: is_fenced(job / "state.db"))


def test_a_released_profile_is_closed_until_the_call_ends(daemon):
    work = make_profile(daemon, "work")
    create(daemon, profile="work")
    release = daemon.rpc("Profiles/ReleaseProfile", profile="work")
    next(release)
    assert names(daemon) == ["default"] and not is_fenced(work / "state.db")
    release.cancel()
    wait_for(lambda: names(daemon) == ["default", "work"] and is_fenced(work / "state.db"))
