"""Backups, restores and repairs where a gateway owns the store."""

import json
import os
import shutil
import zipfile

import pytest
from schema32 import CHAT, MARK
from session_rows import alter, stored_ids

from harness import query


def write(daemon, sql):
    daemon.ctl("sql", "--write", sql)


def epoch(daemon):
    return query(daemon.db, "SELECT epoch FROM runtime_epoch")[0][0]


def pose_as_gateway(home, **fields):
    """This process is alive, which is all that the daemon asks of a gateway."""
    (home / "gateway_state.json").write_text(json.dumps({"pid": os.getpid(), "gateway_state": "running", **fields}))


def test_nothing_is_restored_under_a_gateway(stopped, store):
    store.session("s")
    work = stopped.home / "profiles/work"
    work.mkdir(parents=True)
    shutil.copy(stopped.db, work)
    pose_as_gateway(stopped.home, served_profiles=["default", "work"])
    daemon = stopped.start()
    daemon.ctl("backup", "create", "--all-profiles")
    daemon.ctl("sessions", "delete", "s", "--yes")
    for profile, scope in (("default", []), ("default", ["--session", "s"]), ("work", ["--only", "sessions"])):
        refused = daemon.ctl("-p", profile, "backup", "restore", "--yes", *scope, status=1)
        assert "hermes -p default gateway stop" in refused.stderr
    assert "would be refused" in daemon.ctl("--json", "backup", "restore", "--dry-run").stdout
    assert stored_ids(daemon) == set()

    daemon.stop()
    pose_as_gateway(daemon.home, gateway_state="stopped")
    daemon.start().ctl("backup", "restore", "--yes")
    assert stored_ids(daemon) == {"s"}


def test_an_older_schema_is_restored_under_a_gateway(stopped):
    pose_as_gateway(stopped.home)
    daemon = stopped.start()
    daemon.ctl("sessions", "create")
    daemon.ctl("backup", "create")
    daemon.ctl("backup", "restore", "--yes")
    assert query(daemon.db, "SELECT name FROM sqlite_master WHERE name = 'runtime_epoch'") == []


def test_the_epoch_never_goes_back(stopped, store, schema31_store):
    store.session("s")
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    write(daemon, "UPDATE runtime_epoch SET epoch = 9")
    daemon.ctl("backup", "restore", "--yes")
    assert epoch(daemon) == 9
    daemon.ctl("backup", "restore", schema31_store, "--yes")
    assert (epoch(daemon), stored_ids(daemon)) == (9, set())


@pytest.mark.parametrize("cure", [["backup", "restore", "--yes"], ["sessions", "repair"]])
def test_an_epoch_that_cannot_be_read_is_not_used_again(stopped, store, cure):
    store.session("s")
    stopped.start().ctl("backup", "create")
    stopped.stop()
    alter(stopped, "UPDATE runtime_epoch SET epoch = 9")
    (page,) = store.column("SELECT rootpage FROM sqlite_master WHERE name = 'runtime_epoch'")
    with stopped.db.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    (stopped.home / "gateway.pid").write_text(json.dumps({"pid": os.getpid()}))
    daemon = stopped.start()
    assert "gateway stop" in daemon.ctl(*cure, status=1).stderr

    (stopped.home / "gateway.pid").unlink()
    daemon.ctl(*cure)
    assert epoch(daemon) > 9
    assert store.column("SELECT target_session_id FROM session_admissions") == ["s"]


def test_a_restored_session_can_be_continued(stopped, store):
    store.local_chat("first", "second")
    daemon = stopped.start()
    daemon.ctl("backup", "create")
    record = store.meta(CHAT)
    daemon.ctl("sessions", "delete", "second", "--yes")
    daemon.ctl("backup", "restore", "--session", "second", "--yes")
    assert (stored_ids(daemon), store.meta(MARK), store.meta(CHAT)) == ({"first", "second"}, {}, record)
    assert store.column("SELECT session_key FROM gateway_routing") == ["first"]

    write(daemon, "UPDATE sessions SET runtime_revision = 5")
    daemon.ctl("backup", "restore", "--session", "second", "--yes")
    assert store.column("SELECT runtime_revision FROM sessions ORDER BY id") == [5, 6]


def test_runs_that_cron_handed_to_the_gateway_are_backed_up(daemon, tmp_path):
    folder = daemon.home / "cron/admissions"
    folder.mkdir(parents=True)
    saved = {f"{digit * 64}.json": digit for digit in "ab"}
    first, second = (folder / name for name in saved)

    def held():
        return {file.name: file.read_text() for file in folder.iterdir()}

    daemon.ctl("sessions", "create")
    daemon.ctl("backup", "create")
    first.write_text("a")
    second.write_text("b")
    daemon.ctl("backup", "create", "--if-changed")
    manifests = [json.loads(path.read_text()) for path in daemon.home.glob("hermesd/backups/default/*.json")]
    without, with_them = sorted(manifests, key=lambda manifest: manifest["created_at"])
    assert with_them["version"] == 1
    assert {f"cron/admissions/{name}" for name in saved} <= {file["path"] for file in with_them["files"]}

    daemon.ctl("backup", "restore", without["id"], "--yes")
    assert held() == saved
    first.unlink()
    second.write_text("changed")
    daemon.ctl("backup", "restore", "--only", "sessions", "--yes")
    assert held() == {second.name: "changed"}
    undo = daemon.json("backup", "restore", "--only", "cron", "--yes")["kept_backup"]
    assert held() == saved
    daemon.ctl("backup", "restore", undo, "--yes")
    assert second.read_text() == "changed"

    with zipfile.ZipFile(tmp_path / "hermes.zip", "w") as archive:
        archive.writestr(f"cron/admissions/{second.name}", "zipped")
        archive.writestr("cron/admissions/../stray.json", "")
    daemon.ctl("backup", "restore", tmp_path / "hermes.zip", "--yes")
    assert second.read_text() == "zipped"
    assert not (folder.parent / "stray.json").exists()
