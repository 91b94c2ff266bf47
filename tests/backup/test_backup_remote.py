"""Encrypted backups, checked with the age program, and backups in a real S3 server on loopback."""

import json
import random
import socket
import subprocess
from itertools import islice

import pytest
from stores import add_session, append, backups, configure, edit, history, seed

from harness import needs, wait_for
from harness.daemon import Daemon


def keygen(path, *flags):
    subprocess.run(["age-keygen", *flags, "-o", path], check=True, capture_output=True)
    return subprocess.run(["age-keygen", "-y", path], check=True, capture_output=True, text=True).stdout.strip()


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_ports(count):
    """From below the range that the kernel hands out, so that no other test is given one meanwhile."""
    return list(islice(filter(is_free, random.sample(range(20_000, 30_000), 1000)), count))


@pytest.fixture
def s3(tmp_path):
    """The settings for a SeaweedFS server with one bucket, `hermes`."""
    credentials = [{"accessKey": "tester", "secretKey": "opensesame"}]
    users = {
        "identities": [{"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}]
    }
    folder = tmp_path / "s3"
    folder.mkdir()
    (folder / "users.json").write_text(json.dumps(users))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.ip.bind=127.0.0.1", "-s3.config=users.json", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", *(f"-{name}={port}" for name, port in ports.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:

        def listening():
            assert server.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

        try:
            wait_for(listening, timeout=120)
            shell = ["weed", "shell", f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"]
            create = {"input": b"s3.bucket.create -name hermes\ns3.bucket.list\n", "capture_output": True}
            wait_for(lambda: b"hermes\tsize" in subprocess.run(shell, cwd=folder, timeout=120, **create).stdout)
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            yield f'[backup.s3]\nendpoint = "{endpoint}"\naccess_key_id = "tester"\nsecret_access_key = "opensesame"'
        finally:
            server.kill()


@needs("age")
@needs("zstd")
@pytest.mark.parametrize("flags", [[], ["-pq"]], ids=["classic", "post-quantum"])
def test_an_encrypted_backup_opens_with_age_and_only_with_its_key(stopped, home, tmp_path, flags):
    wanted = history(seed(home))
    key, other, target = tmp_path / "key.txt", tmp_path / "other.txt", ("--target", tmp_path / "drive")
    keygen(other)
    daemon = stopped.start()
    backup = daemon.json("backup", "create", *target, "--recipient", keygen(key, *flags))
    assert backup["encrypted"]

    plain = subprocess.run(["age", "-d", "-i", key, backup["location"]], check=True, capture_output=True).stdout
    subprocess.run(["tar", "--zstd", "-x", "-C", tmp_path], input=plain, check=True)
    assert history(tmp_path / "state.db") == wanted

    add_session(daemon, "later")
    assert "--identity" in daemon.ctl("backup", "verify", *target, status=1).stderr
    assert "another key" in daemon.ctl("backup", "restore", *target, "-i", other, "--yes", status=1).stderr
    key.write_text("\ufeff" + key.read_text() + "\n", newline="\r\n")
    daemon.ctl("backup", "restore", *target, "-i", key, "--yes")
    assert history(daemon.db) == wanted


@needs("age")
def test_a_backup_that_nobody_asked_for_is_encrypted_too(stopped, home, tmp_path):
    before, key = history(seed(home)), tmp_path / "key"
    configure(home, f'recipients = ["{keygen(key)}"]')
    daemon = stopped.start()
    daemon.ctl("sql", "--write", "ALTER TABLE sessions ADD COLUMN added")
    [backup] = daemon.json("backup", "list")
    assert (backup["kind"], backup["encrypted"]) == ("pre-migration", True)
    daemon.ctl("backup", "restore", "--identity", key, "--yes")
    assert history(daemon.db) == before


@needs("weed")
@needs("age")
def test_a_bucket_takes_backups_rotates_them_and_restores_onto_another_machine(stopped, home, tmp_path, s3):
    seed(home)
    seed(home / "profiles/work")
    key = tmp_path / "key.txt"
    settings = f'target = "s3://hermes/laptop"\nkeep = 2\nrecipients = ["{keygen(key)}"]\nidentity_file = "{key}"\n{s3}'
    configure(home, settings)
    daemon, taken = stopped.start(), []
    for number in range(3):
        append(daemon, "s00", f"change {number}")
        taken.insert(0, daemon.json("backup", "create")["id"])
    assert backups(daemon) == taken[:2]
    assert daemon.json("backup", "create", "--if-changed")["status"] == "unchanged"
    assert not list(home.glob("hermesd/backups/**/*.zst*"))

    (tmp_path / "new").mkdir()
    configure(tmp_path / "new", settings.replace("keep = 2", "keep = 1"))
    with Daemon(tmp_path / "new") as new:
        add_session(new.start(), "fresh")
        assert new.json("backup", "create")["removed"] == []
        new.ctl("backup", "restore", taken[0], "--yes")
        assert history(new.db) == history(daemon.db)
        theirs = daemon.json("-p", "work", "backup", "create")["id"]
        assert backups(new, "--all-profiles")[-1] == theirs
    daemon.ctl("backup", "delete", taken[0], "--yes")
    assert f"the newest {taken[1]}" in daemon.ctl("doctor", status=None).stdout

    configure(home, settings.replace("opensesame", "wrongsecret"))
    daemon.ctl("daemon", "reload")
    for command in ("create", "list"):
        assert "403" in daemon.ctl("backup", command, status=1).stderr
    assert "backup_failed" in daemon.findings()
    assert "opensesame" not in daemon.log and "wrongsecret" not in daemon.log


@pytest.mark.slow
@needs("weed")
def test_an_archive_of_several_parts_reaches_the_bucket_whole(stopped, home, s3):
    edit(seed(home), "CREATE TABLE filler AS SELECT randomblob(36 << 20) AS bytes")
    configure(home, f'target = "s3://hermes"\n{s3}')
    assert stopped.start().json("backup", "create")["size_bytes"] > 32 << 20
    assert stopped.json("backup", "verify")["ok"]
