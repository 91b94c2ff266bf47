"""Taking, listing and verifying backups in a folder."""

import hashlib
import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from stores import (
    add_session,
    append,
    assert_sound,
    backups,
    configure,
    history,
    junk,
    leftovers,
    overwrite,
    pages,
    seed,
)

from harness import BIN, needs, needs_root, query, wait_for


@needs("zstd")
def test_a_backup_under_load_is_consistent_and_opens_with_ordinary_tools(stopped, home, tmp_path):
    seed(home)
    (home / "cron").mkdir()
    (home / "cron/jobs.json").write_text('{"jobs": []}')
    daemon, done = stopped.start(), threading.Event()
    add_session(daemon, "busy", "first")

    def keep_writing():
        while not done.wait(0.005):
            append(daemon, "busy", "one", "two")

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        backup = daemon.json("backup", "create", "--label", "under load")
    finally:
        done.set()
        writer.join()

    out = tmp_path / "out"
    out.mkdir()
    subprocess.run(["tar", "--zstd", "-xf", backup["location"], "-C", out], check=True)
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["format"], manifest["version"], manifest["label"]) == ("hermesd-backup", 1, "under load")
    assert {file["path"] for file in manifest["files"]} >= {"state.db", "cron/jobs.json"}
    for file in manifest["files"]:
        assert hashlib.sha256((out / file["path"]).read_bytes()).hexdigest() == file["sha256"]
    assert_sound(out / "state.db")
    counted, held = query(out / "state.db", "SELECT (SELECT sum(message_count) FROM sessions), count(*) FROM messages")[
        0
    ]
    assert counted == held == backup["messages"]
    assert backup["size_bytes"] < (out / "state.db").stat().st_size / 2
    assert Path(backup["location"]).stat().st_mode & 0o077 == 0
    assert daemon.json("backup", "verify")["ok"]
    assert backup["id"] in daemon.ctl("backup", "list").stdout
    assert not leftovers(home)


def test_the_schedule_skips_what_has_not_changed_and_rotates(stopped, home):
    seed(home)
    seed(home / "profiles/work")
    configure(home, "interval_hours = 0.0003\nkeep = 2")
    daemon = stopped.start()
    [first] = wait_for(lambda: backups(daemon))
    wait_for(lambda: backups(daemon, "-p", "work"))
    daemon.restart()
    assert daemon.json("backup", "create", "--if-changed")["status"] == "unchanged"
    assert backups(daemon) == [first]

    for number in range(2):
        before = backups(daemon)[0]
        append(daemon, "s00", f"change {number}")
        wait_for(lambda before=before: backups(daemon)[0] != before)
    wait_for(lambda: first not in backups(daemon))
    assert [backup["kind"] for backup in daemon.json("backup", "list")] == ["scheduled"] * 2
    # The restart takes back a backup that is still being read back, and the schedule then makes it again.
    assert len(wait_for(lambda: backups(daemon, "-p", "work"))) == 1


@pytest.mark.parametrize("damage", ["emptied", "zeroed", "page"])
def test_a_damaged_store_never_pushes_out_the_last_good_backup(stopped, home, damage):
    database = seed(home)
    configure(home, "keep = 1")
    good = stopped.start().json("backup", "create")["id"]
    stopped.stop()
    if damage == "page":
        overwrite(database, pages(database, "messages")[5], junk())
    else:
        database.write_bytes(bytes(database.stat().st_size if damage == "zeroed" else 0))
    found = database.read_bytes()

    daemon = stopped.start()
    assert "none was removed" in daemon.ctl("backup", "create", status=1).stderr
    assert "backup_failed" in daemon.findings()
    assert backups(daemon) == [good]
    assert database.read_bytes() == found
    assert not leftovers(home)


def test_a_store_that_was_begun_afresh_does_not_either(stopped, home):
    seed(home)
    configure(home, "keep = 1")
    full = stopped.start().json("backup", "create")["id"]
    stopped.stop()
    for path in home.glob("state.db*"):
        path.unlink()
    add_session(stopped.start(), "new", "hello")
    stopped.ctl("backup", "create")
    assert full in stopped.findings()["backup_shrank"]["remedy"]
    newest = stopped.json("backup", "create")["id"]
    assert backups(stopped) == [newest, full]


def test_verify_finds_a_changed_or_cut_archive_and_restore_refuses_it(stopped, home):
    before = history(seed(home))
    daemon = stopped.start()
    archive = Path(daemon.json("backup", "create")["location"])
    whole = archive.read_bytes()
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for damaged in (flipped, whole[:-2], whole[: len(whole) // 2], b""):
        archive.write_bytes(damaged)
        assert daemon.json("backup", "verify", status=1)["problems"]
        assert "damaged" in daemon.ctl("backup", "restore", "--yes", status=1).stderr
    assert history(daemon.db) == before
    assert daemon.json("backup", "create", "--if-changed")["status"] == "created"


@needs("zstd")
def test_a_newer_format_is_refused_by_name(daemon, tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": "hermesd-backup", "version": 2, "files": 0}')
    subprocess.run(["tar", "--zstd", "-cf", "future.tar.zst", "manifest.json"], cwd=tmp_path, check=True)
    assert "Upgrade hermesd" in daemon.ctl("backup", "verify", tmp_path / "future.tar.zst", status=1).stderr


def test_bad_requests_say_what_is_wrong(daemon, home, tmp_path):
    add_session(daemon, "one", "hello")
    (tmp_path / "notes.txt").write_text("not a backup")
    for args, said in [
        (["restore", "--yes"], "no backup"),
        (["verify", "1999"], "no backup 1999"),
        (["verify", tmp_path / "absent.db"], "does not exist"),
        (["verify", tmp_path / "notes.txt"], "holds no sessions"),
        (["restore", "--yes", daemon.db], "in use by the daemon"),
        (["restore", "--yes", home], "in use by the daemon"),
        (["create", "--target", tmp_path / "unmounted/drive/backups"], "does not exist"),
        (["create", "--target", "ftp://example/backups"], "s3://bucket/prefix"),
        (["create", "--recipient", "AGE-SECRET-KEY-1X"], "public key"),
        (["create", "--label", "x" * 201], "200 characters"),
    ]:
        error = daemon.ctl("backup", *args, status=1).stderr
        assert said in error and "AGE-SECRET" not in error
    assert backups(daemon) == []
    assert not (tmp_path / "unmounted").exists()


@needs_root
def test_a_backup_never_fills_the_disk(stopped, home):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", home]).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        size = seed(home).stat().st_size
        daemon = stopped.start()
        (home / "filler").write_bytes(bytes(shutil.disk_usage(home).free - size - (1 << 20)))
        assert "not enough disk space" in daemon.ctl("backup", "create", status=1).stderr
        assert not leftovers(home)
        append(daemon, "s00", "there is still room")
        (home / "filler").unlink()
        daemon.ctl("backup", "create")
        assert "backup_failed" not in daemon.findings()
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)


def test_the_one_shot_backs_up_every_profile_and_owns_nothing(stopped, home):
    before = seed(home).read_bytes()
    overwrite(seed(home / "profiles/broken"), 0, junk(100))
    seed(home / "profiles/work", "schema31")
    done = subprocess.run([BIN / "hermesd", "--backup"], env=stopped.env, capture_output=True, text=True)
    assert done.returncode == 1 and "broken" in done.stderr
    assert stopped.db.read_bytes() == before
    assert not (home / "hermesd/owner.json").exists()
    daemon = stopped.start()
    for profile in ("default", "work"):
        assert [backup["kind"] for backup in daemon.json("-p", profile, "backup", "list")] == ["setup"]
    results = daemon.json("backup", "create", "--all-profiles", status=1)["profiles"]
    assert [result["status"] for result in results] == ["created", "failed", "created"]
