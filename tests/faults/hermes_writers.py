"""Bridged Hermes processes that append without end, and a record of what they were told."""

import subprocess
import uuid
from collections import Counter

from harness import query, wait_for
from harness.hermes import hermes

WRITER = """
import sys, time
from hermes_state import SessionDB
session, log = sys.argv[1], open(sys.argv[2], "ab", buffering=0)
db = SessionDB()
db.create_session(session, "cli")
for number in range(1_000_000):
    name = f"{session}-{number}"
    try:
        db.append_message(session, "user", f"{name} " + "dolor sit amet " * 20)
    except Exception as error:
        log.write(f"failed {name} {error!r}\\n".encode())
    else:
        log.write(f"stored {name}\\n".encode())
    time.sleep(float(sys.argv[3]))
"""


class HermesWriters:
    def __init__(self, home, count=2, pause=0.02):
        self.home, self.count, self.pause, self.processes = home, count, pause, []
        self.log = home.with_name("hermes-writers.log")
        self.log.touch()
        self.sessions = {}
        # The writes that a restore may have taken back.
        self.undone = set()

    def __enter__(self):
        self.processes = [self.start() for _ in range(self.count)]
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self):
        release, session = hermes().bridged(), f"hermes-{uuid.uuid4().hex}"
        command = [release.executable, "-c", WRITER, session, self.log, self.pause]
        process = release.popen(self.home, *command, stderr=subprocess.DEVNULL)
        wait_for(lambda: f"stored {session}".encode() in self.log.read_bytes()[-20_000:], timeout=120)
        self.sessions[process] = session.encode()
        return process

    def kill_one(self, index):
        self.processes[index].kill()
        self.processes[index].wait()
        self.processes[index] = self.start()

    def wait_for_more(self):
        """From every process: the bridge gives up on a request that five kills in a row have cut off."""
        size = self.log.stat().st_size

        def all_have_written():
            with self.log.open("rb") as log:
                log.seek(size)
                news = log.read()
            return all(self.sessions[process] in news for process in self.processes)

        wait_for(all_have_written)

    def told(self, outcome):
        lines = self.log.read_text().split("\n")[:-1]
        return [line.split(maxsplit=1)[1] for line in lines if line.startswith(outcome)]

    def check(self, database):
        """Nothing that Hermes was told is stored is missing, and nothing is there twice."""
        acknowledged = set(self.told("stored")) - self.undone
        rows = query(database, "SELECT substr(content, 1, 80) FROM messages WHERE session_id LIKE 'hermes-%'")
        stored = Counter(content.split()[0] for (content,) in rows)
        assert not [name for name in acknowledged if name not in stored]
        assert not [name for name, copies in stored.items() if copies > 1]
        miscounted = """SELECT id FROM sessions AS s WHERE id LIKE 'hermes-%'
            AND message_count != (SELECT count(*) FROM messages WHERE session_id = s.id)"""
        assert not query(database, miscounted)
