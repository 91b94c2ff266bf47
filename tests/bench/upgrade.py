#!/usr/bin/env python3
"""Upgrade Hermes over a large store, through the daemon, while the old release keeps appending.

Fails unless the new release's turn and every append are saved, and a backup of the old store came
first. The last line printed is a JSON summary. Run it after `source tests/env.sh`, with PYTHONPATH=tests;
HERMESD_BIN names the folder of the binaries.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import query
from harness.daemon import Daemon
from harness.hermes import hermes

TIMEOUT = 6 * 3600

# Appends until its input closes. An append that fails ends it with an error.
APPENDER = """
import json, select, sys, time
from hermes_state import SessionDB
db, spans = SessionDB(), []
session = f"bystander-{time.time_ns()}"
db.create_session(session, "cli")
print(session, flush=True)
while not select.select([sys.stdin], [], [], 0.1)[0]:
    began = time.time()
    db.append_message(session, "user", f"meanwhile {len(spans)}")
    spans.append((began, time.time()))
print(json.dumps(spans))
"""


def one(database, sql, *parameters):
    return query(database, sql, *parameters)[0][0]


def upgrade(daemon, old, new):
    """Has release `new` take a turn on a running daemon's store, which release `old` made."""
    home, database, old_hermes = daemon.home, daemon.db, hermes(old).bridged()
    version = "SELECT version FROM schema_version"
    schema, messages = one(database, version), one(database, "SELECT count(*) FROM messages")
    last_id, size = one(database, "SELECT max(id) FROM messages"), database.stat().st_size
    earlier = {backup["id"] for backup in daemon.json("backup", "list")}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with old_hermes.popen(home, old_hermes.executable, "-c", APPENDER, **pipes) as appender:
        bystander, began = appender.stdout.readline().strip(), time.time()
        chat = hermes(new).bridged().chat(home, "hi", timeout=TIMEOUT)
        seconds = time.time() - began
        printed, _ = appender.communicate(timeout=TIMEOUT)
    assert appender.returncode == 0, "an append failed"
    spans = json.loads(printed)

    since = "SELECT count(*) FROM messages WHERE id > ? AND "
    assert one(database, since + "session_id = ?", last_id, bystander) == len(spans)
    assert one(database, since + "role = 'user' AND content = 'hi'", last_id) == 1, chat.stderr
    assert one(database, since + "role = 'assistant'", last_id) == 1
    assert one(database, version) > schema
    [backup] = [backup for backup in daemon.json("backup", "list") if backup["id"] not in earlier]
    described = json.loads(Path(backup["location"].removesuffix(".tar.zst") + ".json").read_text())
    assert (backup["kind"], described["schema_version"]) == ("pre-migration", schema)
    assert described["messages"] >= messages

    pruned = messages - one(database, "SELECT count(*) FROM messages WHERE id <= ?", last_id)
    findings = daemon.findings()
    assert not pruned or backup["id"] in findings["retention_deleted"]["message"]
    assert not {"disk_full", "migrated_without_backup", "transaction_evicted"} & set(findings), findings

    backed_up = (described["created_at"], Path(backup["location"]).stat().st_mtime)
    during_backup = [end - start for start, end in spans if backed_up[0] <= start < backed_up[1]]
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return {
        "schema": [schema, one(database, version)],
        "messages": messages,
        "store_mb": size >> 20,
        "seconds": round(seconds, 1),
        "backup": backup["id"],
        "backup_seconds": round(backed_up[1] - backed_up[0], 1),
        "told_why": "hermesd: state.db: taking a backup" in chat.stderr,
        "pruned_messages": pruned,
        "appends": len(spans),
        "appends_during_backup": len(during_backup),
        "longest_append_during_backup": round(max(during_backup, default=0), 2),
        "longest_append": round(max(end - start for start, end in spans), 1),
        "daemon_peak_mb": int(status.split("VmHWM:")[1].split()[0]) >> 10,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--messages", type=int, help="make a store of this size")
    source.add_argument("--home", type=Path, help="copy the state.db of this home, which must not be in use")
    parser.add_argument("--old", default="0.19.0", help="the release that made the store")
    parser.add_argument("--new", default="schema31")
    parser.add_argument("--no-prune", action="store_true", help="turn the new release's own retention off")
    parser.add_argument("--keep", type=Path, help="move the upgraded state.db into this folder")
    args = parser.parse_args()
    # Short, for the socket, and not under /tmp, which may be memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        home = Path(scratch) / "home"
        home.mkdir()
        if args.home:
            for file in args.home.glob("state.db*"):
                shutil.copy(file, home)
        else:
            old, script = hermes(args.old), Path(__file__).with_name("make_corpus.py")
            old.execute(home, old.executable, script, home, "--messages", args.messages, timeout=TIMEOUT)
        if args.no_prune:
            # The mock model's wrapper writes config.yaml.
            hermes(args.old).execute(home, "true", model=True)
            with (home / "config.yaml").open("a") as config:
                config.write("sessions:\n  auto_prune: false\n")
        with Daemon(home) as daemon:
            summary = upgrade(daemon.start(), args.old, args.new)
        if args.keep:
            args.keep.mkdir(parents=True, exist_ok=True)
            for file in home.glob("state.db*"):
                shutil.move(file, args.keep)
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
