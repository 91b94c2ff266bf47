"""The long operations of `pairs.py`. Each gives a hermesctl command, and checks its answer against the store."""

import json
import re
import uuid

from harness import query
from harness.writes import create

MESSAGES = 150


def conversations(source, count):
    """An export of old, ended sessions, whose ids start with `source`."""
    texts = [f"filler {number} " + "consectetur adipiscing " * 20 for number in range(MESSAGES)]
    messages = [{"role": "user", "content": text, "timestamp": 1000} for text in texts]
    old = {"source": source, "started_at": 1000, "ended_at": 2000, "message_count": MESSAGES, "messages": messages}
    return "\n".join(json.dumps({"id": f"{source}-{number}", **old}) for number in range(count))


class Operation:
    args = ()

    def __init__(self, daemon):
        self.daemon, self.name = daemon, f"x{uuid.uuid4().hex[:12]}"
        self.file = daemon.home.with_name(f"{self.name}.jsonl")

    def succeeded(self, status, answer):
        return status == 0

    def check(self, done, answer):
        """`done` is True or False as the command said, and None if what it did cannot be known.
        `answer` is its result or its error."""

    def whole_sessions(self):
        """How many sessions of this operation's source there are. None may be there in part."""
        listed = self.daemon.json("sessions", "list", "--source", self.name)
        count = "SELECT count(*) FROM messages WHERE session_id = ?"
        assert all(query(self.daemon.db, count, session["id"]) == [(MESSAGES,)] for session in listed)
        return len(listed)


class Optimize(Operation):
    args = ("sessions", "optimize")


class Rebuild(Operation):
    args = ("sessions", "optimize", "--rebuild")


class Vacuum(Operation):
    args = ("db", "vacuum")


class Doctor(Operation):
    args = ("doctor", "--deep")

    def succeeded(self, status, answer):
        """Its status also tells of things that are no fault here, such as a backup that a jump made overdue."""
        return "checks" in json.loads(answer or "{}")

    def check(self, done, answer):
        if done:
            found = {finding["id"] for finding in json.loads(answer)["findings"]}
            assert not found & {"store_damaged", "store_shared", "fts_index", "bad_rows"}, answer


class Repair(Operation):
    args = ("sessions", "repair")


class JournalMode(Operation):
    def __init__(self, daemon):
        super().__init__(daemon)
        self.wanted = "delete" if self.is_wal() else "wal"
        self.args = ("db", "journal-mode", self.wanted)

    def is_wal(self):
        return query(self.daemon.db, "PRAGMA journal_mode") == [("wal",)]

    def check(self, done, answer):
        assert done in (None, self.is_wal() == (self.wanted == "wal"))


class SlowWrite(Operation):
    def __init__(self, daemon):
        super().__init__(daemon)
        count = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500000) SELECT max(i) FROM n"
        self.args = ("sql", "--write", f"INSERT INTO state_meta (key, value) VALUES ('{self.name}', ({count}))")

    def check(self, done, answer):
        assert done in (None, bool(query(self.daemon.db, "SELECT 1 FROM state_meta WHERE key = ?", self.name)))


class Import(Operation):
    def __init__(self, daemon):
        super().__init__(daemon)
        self.file.write_text(conversations(self.name, 2))
        self.args = ("sessions", "import", self.file)

    def check(self, done, answer):
        stopped = re.search(r"stopped after importing (\d)", answer)
        expected = {True: [2], False: [int(stopped[1]) if stopped else 0], None: [0, 1, 2]}[done]
        assert self.whole_sessions() in expected, answer
        self.daemon.ctl("sessions", "prune", "--source", self.name, "--yes")


class Prune(Operation):
    def __init__(self, daemon):
        super().__init__(daemon)
        daemon.ctl("sessions", "import", "-", input=conversations(self.name, 2))
        self.args = ("sessions", "prune", "--source", self.name, "--yes")

    def check(self, done, answer):
        assert self.whole_sessions() == 0 or not done
        self.daemon.ctl(*self.args)


class Export(Operation):
    def __init__(self, daemon):
        super().__init__(daemon)
        self.args = ("sessions", "export", self.file)

    def check(self, done, answer):
        if done:
            sessions = {line["id"]: line for line in map(json.loads, self.file.read_text().splitlines())}
            assert len(sessions["kept-0"]["messages"]) == MESSAGES
        self.file.unlink(missing_ok=True)


class Backup(Operation):
    args = ("backup", "create")

    def check(self, done, answer):
        if done:
            self.daemon.ctl("backup", "verify", json.loads(answer)["id"])


class Restore(Operation):
    def __init__(self, daemon):
        super().__init__(daemon)
        self.args = ("backup", "restore", daemon.json("backup", "create")["id"], "--yes")
        create(daemon, self.name)

    def check(self, done, answer):
        assert done in (None, not query(self.daemon.db, "SELECT 1 FROM sessions WHERE id = ?", self.name))


OPERATIONS = Operation.__subclasses__()
