"""The databases that the daemon only keeps, and the plain files that a backup holds."""

import io
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest
from boards import make_database, notes, spoil_first_page

from harness import is_fenced, needs
from harness.daemon import Daemon
from harness.writes import append, contents, create

KEPT = ["projects.db", "plugin-data/notes/data.db", "future/unheard-of.sqlite"]
KEY = "sk-or-v1-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"
FILES = {
    "config.yaml": f"model:\n  default: large  # the usual\n  api_key: {KEY}\nmax_tokens: 4096\n",
    "memories/MEMORY.md": "likes tea\n",
    "skills/travel/SKILL.md": "# Travel\n",
    "scripts/report.sh": "#!/bin/sh\necho report\n",
    ".env": f"OPENROUTER_API_KEY={KEY}\n",
    "skills/travel/token.json": f'{{"token": "{KEY}"}}',
    "logs/agent.log": "a line\n",
}


def furnish(home):
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "scripts/report.sh").chmod(0o755)


def test_every_other_database_is_found_checked_and_restored(daemon, home):
    create(daemon)
    for name, journal in zip(KEPT, ("wal", "wal", "delete"), strict=True):
        make_database(home / name, "saved", journal=journal)
    assert sorted(database["name"] for database in daemon.json("status")["kept"]) == sorted(KEPT)
    daemon.ctl("backup", "create")
    assert not any(is_fenced(home / name) for name in KEPT)

    append(daemon, "after the backup")
    make_database(home / KEPT[1], "later")
    spoil_first_page(home / KEPT[0])
    spoil_first_page(home / KEPT[2])
    assert "projects.db" in daemon.ctl("doctor", status=1).stdout
    assert sorted(daemon.json("backup", "restore", "--yes")["files"]) == sorted([KEPT[0], KEPT[2]])
    assert [notes(home / name) for name in KEPT] == [["saved"], ["saved", "later"], ["saved"]]
    assert contents(daemon.db) == ["after the backup"]
    daemon.ctl("doctor")


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_plugin_keeps_its_file_and_its_locks(daemon, home, journal):
    path = make_database(home / KEPT[1], "committed", journal=journal)
    inode = path.stat().st_ino
    with closing(sqlite3.connect(path, isolation_level=None)) as plugin:
        plugin.execute("BEGIN IMMEDIATE")
        plugin.execute("INSERT INTO notes VALUES ('under way')")
        daemon.ctl("backup", "create")
        daemon.ctl("doctor", "--deep")
        assert is_fenced(path)
        plugin.execute("COMMIT")

        daemon.ctl("backup", "restore", "--only", KEPT[1], "--yes")
        plugin.execute("INSERT INTO notes VALUES ('afterwards')")
    assert (notes(path), path.stat().st_ino) == (["committed", "afterwards"], inode)


def unpacked(backup):
    """The bytes of a plain backup's `files.tar`."""
    archive = subprocess.run(["zstd", "-dc", backup["location"]], check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return tar.extractfile("files.tar").read()


@needs("zstd")
def test_a_plain_backup_carries_on_after_a_lost_disk_and_has_no_credentials(daemon, home, tmp_path):
    furnish(home)
    create(daemon)
    printed = daemon.ctl("backup", "create", "--target", tmp_path / "drive").stdout
    assert "memories" in printed and ".env" in printed and "logs" in printed
    [backup] = daemon.json("backup", "list", "--target", tmp_path / "drive")
    assert KEY.encode() not in unpacked(backup)
    left_out = {entry["path"]: entry["reason"] for entry in backup["left_out"]}
    assert left_out == {
        **dict.fromkeys([".env", "config.yaml", "skills/travel/token.json"], "credentials"),
        "logs": "other",
    }

    (new := tmp_path / "new").mkdir()
    with Daemon(new) as other:
        printed = other.start().ctl("backup", "restore", "--target", tmp_path / "drive", "--yes").stdout
    assert ".env" in printed and not (new / ".env").exists()
    for name in ("memories/MEMORY.md", "skills/travel/SKILL.md", "scripts/report.sh"):
        assert (new / name).read_text() == FILES[name]
    assert (new / "scripts/report.sh").stat().st_mode & 0o100
    assert (new / "config.yaml").read_text().partition("\n")[2] == FILES["config.yaml"].replace(KEY, '""')


def test_a_restore_never_costs_the_present_credentials(daemon, home):
    furnish(home)
    daemon.ctl("backup", "create")
    (home / "memories/MEMORY.md").write_text("likes coffee\n")
    (home / "config.yaml").write_text(changed := FILES["config.yaml"].replace("large", "small"))
    undo = daemon.json("backup", "restore", "--yes")["kept_backup"]
    assert (home / "memories/MEMORY.md").read_text() == "likes tea\n"
    assert (home / "config.yaml").read_text() == changed
    daemon.ctl("backup", "restore", undo, "--yes")
    assert (home / "memories/MEMORY.md").read_text() == "likes coffee\n"


@needs("age-keygen")
def test_an_encrypted_backup_has_the_credentials(daemon, home, tmp_path):
    furnish(home)
    key = tmp_path / "key.txt"
    subprocess.run(["age-keygen", "-o", key], check=True, capture_output=True)
    public = subprocess.check_output(["age-keygen", "-y", key], text=True).strip()
    daemon.ctl("backup", "create", "--target", tmp_path / "drive", "--recipient", public)
    (new := tmp_path / "new").mkdir()
    with Daemon(new) as other:
        other.start().ctl("backup", "restore", "--target", tmp_path / "drive", "--identity", key, "--yes")
    for name in FILES.keys() - {"logs/agent.log"}:
        assert (new / name).read_text() == FILES[name]
    assert (new / ".env").stat().st_mode & 0o077 == 0
