"""Makes `first_release.tar.xz`: a home and backups as commit f4e6ef4 wrote them, and a list of what they hold.

    HERMESD_BIN=FOLDER_WITH_THAT_BUILD PYTHONPATH=tests:tests/cron python tests/backup/make_first_release.py

The archive stands for what users have on their disks, so a change to hermesd is never a reason to make it again.
"""

import json
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

from cron_support import wait_for_runs
from stores import add_session, configure, history

from harness import BIN, CACHE, query, wait_for
from harness.daemon import Daemon
from harness.hermes import NO_NETWORK, hermes

ARCHIVE = Path(__file__).with_name("first_release.tar.xz")
SETTINGS = (
    "enabled = false\nkeep = 20\n[upkeep.retention_days]\ncron = 36500\n[cron]\nmax_runs = 2\n[log]\nlevel = 'warn'"
)
BULK = 4000


def own_rows(database):
    return [key for (key,) in query(database, "SELECT key FROM state_meta WHERE key LIKE 'hermesd.%'")]


def is_marked(database, word):
    return any(word in key for key in own_rows(database))


def fill(home, key):
    """Return what each backup holds, and what the home does at the end."""
    homes = {"default": home, "work": home / "profiles/work"}
    for name, folder in homes.items():
        (folder / "scripts").mkdir(parents=True)
        (folder / "scripts/report.sh").write_text("echo all is well\n")
        turn = f"db.create_session('first', 'cli'); db.append_message('first', 'user', 'a lantern for {name}, 数据库')"
        hermes().db(folder, turn)
    configure(home, SETTINGS)
    daemon, backups = Daemon(home), {}

    def state(profile):
        jobs = homes[profile] / "cron/jobs.json"
        names = [job["name"] for job in json.loads(jobs.read_text())["jobs"]] if jobs.exists() else []
        return {"profile": profile, "history": history(homes[profile] / "state.db"), "jobs": names}

    def note_new_backups(before=None):
        for profile in homes:
            for backup in daemon.json("-p", profile, "backup", "list"):
                described = {"kind": backup["kind"], "encrypted": backup["encrypted"]}
                backups.setdefault(backup["id"], (before or state(profile)) | described)

    subprocess.run([BIN / "hermesd", "--backup"], env=daemon.env, check=True)
    with daemon.start(prefix=NO_NETWORK, PATH=f"{hermes().venv}/bin:/usr/bin:/bin"):
        note_new_backups()
        for profile in homes:
            add_session(daemon, "plans", "plant the garden", "über the meadow", profile=profile)
            daemon.ctl("-p", profile, "sessions", "rename", "plans", "Spring plans")
            script = ("--script", "report.sh", "--no-agent")
            daemon.ctl("-p", profile, "cron", "create", "2099-01-01T09:00:00", "--name", "far off", *script)
        daemon.ctl("cron", "create", "every 2h", "--name", "report", *script)
        daemon.ctl("cron", "run", "report")
        wait_for_runs(daemon, "", "completed")
        daemon.ctl("cron", "pause", "report")

        configure(home, SETTINGS.replace("enabled = false", "interval_hours = 0.0003"))
        daemon.ctl("daemon", "reload")
        wait_for(lambda: all(daemon.json("-p", name, "backup", "list")[0]["kind"] == "scheduled" for name in homes))
        configure(home, SETTINGS)
        daemon.ctl("daemon", "reload")
        note_new_backups()

        add_session(daemon, "invoice", "send the invoice")
        manual = daemon.json("backup", "create", "--label", "by hand")["id"]
        note_new_backups()
        add_session(daemon, "secret", "for one key only")
        public = subprocess.check_output(["age-keygen", "-y", key], text=True).strip()
        daemon.ctl("backup", "create", "--recipient", public)
        note_new_backups()
        add_session(daemon, "undone", "only in the copy before the restore")
        before = state("default")
        daemon.ctl("backup", "restore", manual, "--yes")
        note_new_backups(before)
        daemon.ctl("sessions", "append", "plans", "said once", "--request-id", "once")

        # A kill leaves one profile in the middle of a delete, and the other of an index rebuild.
        default = state("default")
        for profile in homes:
            add_session(daemon, "bulk", *["pepper"] * BULK, profile=profile)
        expected = {"backups": backups, "profiles": [default, state("work")]}
        expected["runs"] = [run["id"] for run in wait_for_runs(daemon, "", "completed")]
        quiet = {"env": daemon.env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(daemon.command("-p", "work", "sessions", "optimize", "--rebuild"), **quiet):
            wait_for(lambda: is_marked(homes["work"] / "state.db", "rebuild"))
            with subprocess.Popen(daemon.command("sessions", "delete", "bulk", "--yes"), **quiet):
                wait_for(lambda: is_marked(daemon.db, "pending"))
                daemon.kill()
    assert is_marked(homes["work"] / "state.db", "rebuild") and is_marked(daemon.db, "pending"), (
        "too late; run it again"
    )
    print(*own_rows(daemon.db), *own_rows(homes["work"] / "state.db"), sep="\n")
    return expected


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main():
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        subprocess.run(["age-keygen", "-o", top / "key.txt"], check=True)
        (top / "expected.json").write_text(json.dumps(fill(top / "home", top / "key.txt")))
        for pattern in ("hermesd/owner.json", "**/*-shm", "**/logs/*", "**/SOUL.md", "profiles/user"):
            for path in (top / "home").glob(pattern):
                path.unlink() if path.is_file() else path.rmdir()
        for path in filter(Path.is_file, (top / "home").rglob("*")):
            data = subprocess.check_output(["zstd", "-dc", path]) if path.suffix == ".zst" else path.read_bytes()
            for private in (top, CACHE, BIN, socket.gethostname()):
                assert str(private).encode() not in data, f"{path} holds {private}"
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ("home", "key.txt", "expected.json"):
                archive.add(top / name, name, filter=anonymous)


if __name__ == "__main__":
    main()
