"""Drive real clients, inject seeded faults, and check that the store kept every promise.

    tests/faults/run --kills 1000 --seed 1

Typed clients and bridged Hermes processes write all the while, and every acknowledgement is recorded.
The seed fixes the order of the faults and their delays, but not what the scheduler makes of them.
The last line printed is a JSON summary; a broken promise ends the run with a traceback.
"""

import argparse
import json
import random
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hermes_writers import HermesWriters

from harness import query, wait_for
from harness.daemon import Daemon
from harness.hermes import hermes
from harness.writes import Writers, append, check_store, create

CHECK_EVERY = 100
FILLER = [f"filler {number} " + "consectetur adipiscing " * 20 for number in range(300)]
SILENT = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Chaos:
    def __init__(self, daemon, seed):
        self.daemon, self.random = daemon, random.Random(seed)
        self.faults, self.kills, self.interrupted, self.durations = Counter(), 0, Counter(), {}
        self.old_store = None

    # Each fault is a method; the number is its weight.
    FAULTS = {
        "kill_while_writing": 40,
        "kill_soon_after_sigterm": 6,
        "kill_during_checkpoint": 10,
        "kill_during_vacuum": 3,
        "kill_during_index_rebuild": 3,
        "kill_during_prune": 10,
        "kill_during_backup": 4,
        "kill_during_restore": 8,
        "kill_during_repair": 8,
        "kill_during_migration": 3,
        "kill_a_client": 5,
        "freeze_a_client": 1,
        "delete_a_side_file": 2,
        "delete_the_socket": 1,
        "connect_a_thousand_times": 1,
    }

    def run(self, kills):
        """Every fault once, then weighted choices until there have been enough kills."""
        (self.daemon.home / "hermesd").mkdir()
        record = {"root": str(self.daemon.home), "service": "external"}
        (self.daemon.home / "hermesd/setup.json").write_text(json.dumps(record))
        self.daemon.start()
        schedule = list(self.FAULTS)
        with Writers(self.daemon, retry=True, pause=0.02) as self.typed, HermesWriters(self.daemon.home) as self.hermes:
            while schedule or self.kills < kills:
                [fault] = [schedule.pop()] if schedule else self.random.choices(*zip(*self.FAULTS.items(), strict=True))
                never_read = self.daemon.rpc("Watch/WatchChanges")
                getattr(self, fault)()
                never_read.cancel()
                self.faults[fault] += 1
                self.typed.wait_for_more(2)
                self.hermes.wait_for_more()
                if self.faults.total() % CHECK_EVERY == 0:
                    self.check()
        self.check()
        return {
            "kills": self.kills,
            "faults": self.faults,
            "jobs_cut_short": self.interrupted,
            "typed_writes": len(self.typed.acknowledged),
            "hermes_writes": len(self.hermes.told("stored")),
            "hermes_errors": Counter(line.split(maxsplit=1)[1] for line in self.hermes.told("failed")),
        }

    def check(self):
        self.daemon.kill()
        check_store(self.daemon.db, list(self.typed.acknowledged))
        self.hermes.check(self.daemon.start().db)
        assert self.daemon.store()["state"] == "STORE_STATE_OWNED"
        print(f"checked after {self.kills} kills", flush=True)

    def kill(self):
        self.daemon.kill()
        self.kills += 1
        self.daemon.start()

    def kill_during(self, name, start):
        """The first run of a job is left to finish and timed, so that later kills land inside it."""
        began = time.monotonic()
        with start() as job:
            try:
                if name not in self.durations:
                    assert job.wait(120) == 0, name
                    self.durations[name] = time.monotonic() - began
                else:
                    time.sleep(self.random.uniform(0, self.durations[name]))
                    self.interrupted[name] += job.poll() is None
                self.kill()
                job.wait(120)
            finally:
                job.kill()

    def kill_during_ctl(self, name, *args):
        self.kill_during(name, lambda: subprocess.Popen(self.daemon.command(*args), env=self.daemon.env, **SILENT))

    @contextmanager
    def scratch_profile(self, database=None):
        """For jobs that would rightly undo other clients' writes. Yields its name and database."""
        name = f"p{self.faults.total()}"
        folder = self.daemon.home.with_name("staging")
        folder.mkdir()
        (folder / "config.yaml").touch()
        if database:
            (folder / "state.db").write_bytes(database)
        (self.daemon.home / "profiles").mkdir(exist_ok=True)
        folder = folder.rename(self.daemon.home / "profiles" / name)
        yield name, folder / "state.db"
        self.daemon.ctl("-p", name, "sessions", "repair", "--check-only")
        shutil.rmtree(folder.rename(self.daemon.home.with_name("staging")))

    def kill_while_writing(self):
        time.sleep(self.random.uniform(0, 0.05))
        self.kill()

    def kill_soon_after_sigterm(self):
        self.daemon.process.terminate()
        time.sleep(self.random.uniform(0, 0.15))
        self.kill()

    def kill_during_checkpoint(self):
        self.kill_during_ctl("checkpoint", "db", "checkpoint")

    def kill_during_vacuum(self):
        self.kill_during_ctl("vacuum", "db", "vacuum")

    def kill_during_index_rebuild(self):
        self.kill_during_ctl("rebuild", "sessions", "optimize", "--rebuild")
        wait_for(lambda: not query(self.daemon.db, "SELECT 1 FROM state_meta WHERE key LIKE '%high_water'"), 300)

    def kill_during_backup(self):
        self.kill_during_ctl("backup", "backup", "create")
        self.daemon.ctl("backup", "verify")

    def kill_during_prune(self):
        messages = [{"role": "user", "content": text, "timestamp": 1000} for text in FILLER[:100]]
        old = {"source": "old", "started_at": 1000, "ended_at": 2000, "message_count": 100, "messages": messages}
        lines = [json.dumps({"id": f"old-{self.faults.total()}-{number}", **old}) for number in range(3)]
        self.daemon.ctl("sessions", "import", "-", input="\n".join(lines))
        self.kill_during_ctl("prune", "sessions", "prune", "--source", "old", "--yes")
        for session in self.daemon.json("sessions", "list", "--source", "old"):
            assert query(self.daemon.db, "SELECT count(*) FROM messages WHERE session_id = ?", session["id"]) == [
                (100,)
            ]
        self.daemon.ctl("sessions", "prune", "--source", "old", "--yes")
        wait_for(lambda: not query(self.daemon.db, "SELECT 1 FROM messages WHERE session_id LIKE 'old-%' LIMIT 1"))

    def kill_during_restore(self):
        with self.scratch_profile() as (profile, database):
            create(self.daemon, profile=profile)
            append(self.daemon, *FILLER, profile=profile)
            self.daemon.ctl("-p", profile, "backup", "create")
            append(self.daemon, *FILLER, profile=profile)
            self.kill_during_ctl("restore", "-p", profile, "backup", "restore", "--yes")
            whole = [[(count, count)] for count in (len(FILLER), 2 * len(FILLER))]
            assert query(database, "SELECT (SELECT count(*) FROM messages), message_count FROM sessions") in whole

    def kill_during_repair(self):
        with self.scratch_profile(bytes(100) + self.store_of_an_old_hermes()[100:]) as (profile, database):
            self.kill_during_ctl("repair", "-p", profile, "sessions", "repair")
            self.daemon.ctl("-p", profile, "sessions", "repair")
            assert query(database, "SELECT count(*) FROM messages") == [(len(FILLER),)]

    def kill_during_migration(self):
        release = hermes().bridged()
        migrate = [release.executable, "-c", "from hermes_state import SessionDB; SessionDB().close()"]
        with self.scratch_profile(self.store_of_an_old_hermes()) as (profile, database):
            home = {"env": {"HERMES_HOME": database.parent}}
            self.kill_during("migration", lambda: release.popen(self.daemon.home, *migrate, **home, **SILENT))
            release.execute(self.daemon.home, *migrate, **home)
            assert query(database, "SELECT version, (SELECT count(*) FROM messages) FROM schema_version") == [(22, 300)]
            assert len(self.daemon.json("-p", profile, "sessions", "search", "filler", "--limit", "500")) == 300

    def store_of_an_old_hermes(self):
        if not self.old_store:
            home = self.daemon.home.with_name("old")
            fill = "for text in json.load(open(0)): db.append_message('s', 'user', text)"
            with tempfile.TemporaryFile("w+") as texts:
                json.dump(FILLER, texts)
                texts.seek(0)
                hermes("0.13.0").db(home, f"db.create_session('s', 'cli')\n{fill}", stdin=texts)
            self.old_store = (home / "state.db").read_bytes()
        return self.old_store

    def kill_a_client(self):
        self.hermes.kill_one(self.random.randrange(self.hermes.count))
        self.kills += 1

    def freeze_a_client(self):
        """Freezes it again and again, until that catches it inside a transaction."""
        frozen = self.random.choice(self.hermes.processes)
        for _ in range(300):
            time.sleep(self.random.uniform(0, 0.02))
            frozen.send_signal(signal.SIGSTOP)
            try:
                self.typed.wait_for_more(4)
                if f"pid {frozen.pid}" in json.dumps(self.daemon.findings()):
                    self.interrupted["transaction"] += 1
                    return
            finally:
                frozen.send_signal(signal.SIGCONT)

    def delete_a_side_file(self):
        noticed = self.daemon.log.count("changed under the daemon")
        self.daemon.db.with_name("state.db" + self.random.choice(["-wal", "-shm"])).unlink()
        wait_for(lambda: self.daemon.log.count("changed under the daemon") > noticed)
        self.typed.wait_for_more(8)

    def delete_the_socket(self):
        self.daemon.socket.unlink()
        wait_for(lambda: self.daemon.ctl("profiles", status=None).returncode == 0)

    def connect_a_thousand_times(self):
        with ExitStack() as connections:
            for _ in range(1000):
                connections.enter_context(socket.socket(socket.AF_UNIX)).connect(str(self.daemon.socket))
            self.typed.wait_for_more()
            self.daemon.ctl("sessions", "list")


def allow_many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, most))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    allow_many_files()
    scratch = Path(tempfile.mkdtemp(prefix="hermesd-faults-"))
    print(f"working in {scratch}, which is kept if the run fails", flush=True)
    (scratch / "home").mkdir()
    with Daemon(scratch / "home") as daemon:
        print(json.dumps(Chaos(daemon, args.seed).run(args.kills)))
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
