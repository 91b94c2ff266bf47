"""Typed writers that remember what was acknowledged, and the check that a store kept it."""

import shutil
import sqlite3
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path

from . import query, wait_for
from .daemon import RpcError

MAX_WRITES = 1_000_000


def create(daemon, session="s", **fields):
    return daemon.rpc("Sessions/CreateSession", session_id=session, source="cli", **fields)


def append(daemon, *texts, session="s", **fields):
    messages = [{"role": "user", "content": text} for text in texts]
    return daemon.rpc("Sessions/AppendMessages", session_id=session, messages=messages, **fields)["message_ids"]


def contents(database):
    return [content for (content,) in query(database, "SELECT content FROM messages ORDER BY id")]


def set_journal_mode(daemon, mode):
    """Prepare the home of a daemon that is not running, with a store in this mode."""
    (daemon.home / "config.yaml").write_text(f"database:\n  journal_mode: {mode}\n")


class Writers:
    """Threads that each append pairs of messages, a pair to a call, until the `with` ends.

    With `retry`, a failed call is sent again with the same request id, as a careful client would.
    """

    def __init__(self, daemon, count=4, retry=False, padding=200, pause=0.0):
        self.daemon, self.retry, self.padding, self.pause = daemon, retry, padding, pause
        self.acknowledged, self.errors = {}, []
        self.sessions = [f"writer-{uuid.uuid4().hex}" for _ in range(count)]
        self.threads = [threading.Thread(target=self.write, args=[session]) for session in self.sessions]
        self.done = threading.Event()

    def __enter__(self):
        for session, thread in zip(self.sessions, self.threads, strict=True):
            create(self.daemon, session)
            thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        for thread in self.threads:
            thread.join()

    def write(self, session):
        for number in range(MAX_WRITES):
            name = f"{session}-{number}"
            while not self.done.wait(self.pause) and not self.send(session, name) and self.retry:
                pass
            if self.done.is_set():
                return

    def send(self, session, name):
        try:
            texts = [f"{name} {half} {'lorem ipsum ' * (self.padding // 12)}" for half in ("first", "second")]
            append(self.daemon, *texts, session=session, request_id=name)
        except (RpcError, ValueError) as error:  # ValueError: the channel was replaced by a restart
            self.errors.append(error)
            self.done.wait(0.01)
            return False
        self.acknowledged[name] = time.monotonic()
        return True

    def wait_for_more(self, count=20):
        target = len(self.acknowledged) + count
        wait_for(lambda: len(self.acknowledged) >= target)


def check_store(database, acknowledged):
    """Nothing acknowledged is missing, nothing is doubled or half there, and the file is sound.

    It works on a copy, so the daemon must be stopped or idle.
    """
    with tempfile.TemporaryDirectory() as scratch:
        for path in Path(database).parent.glob(Path(database).name + "*"):
            if not path.name.endswith("-shm"):
                shutil.copy(path, scratch)
        with closing(sqlite3.connect(Path(scratch) / Path(database).name)) as conn:
            assert conn.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            rows = conn.execute("SELECT substr(content, 1, 80) FROM messages WHERE session_id LIKE 'writer-%'")
            stored = Counter(content.split()[0] for (content,) in rows)
            missing = [name for name in acknowledged if name not in stored]
            assert not missing, f"{len(missing)} acknowledged writes are missing"
            assert set(stored.values()) <= {2}, [item for item in stored.items() if item[1] != 2]
            miscounted = """SELECT id FROM sessions AS s WHERE id LIKE 'writer-%'
                AND message_count != (SELECT count(*) FROM messages WHERE session_id = s.id)"""
            assert not conn.execute(miscounted).fetchall()
            for index in ("messages_fts", "messages_fts_trigram"):
                conn.execute(f"INSERT INTO {index}({index}) VALUES ('integrity-check')")
            indexed = conn.execute(
                """SELECT count(*) FROM messages_fts JOIN messages ON id = messages_fts.rowid
                WHERE messages_fts MATCH 'first OR second' AND session_id LIKE 'writer-%'"""
            ).fetchone()
            assert indexed == (stored.total(),)
