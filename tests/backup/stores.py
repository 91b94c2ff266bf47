"""Stores that real Hermes made, filled with seeded history, and ways to look at and damage them."""

import atexit
import functools
import random
import re
import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

from harness import query, wait_for
from harness.hermes import hermes

PAGE = 4096
SESSIONS, MESSAGES_EACH = 30, 12
WORDS = ["deploy", "garden", "invoice", "kernel", "lantern", "meadow", "数据库", "über", "orbit", "pepper"]


@functools.cache
def sample(version):
    """A store in which two sessions were deleted, so that its free pages hold rows that must stay gone."""
    scratch = Path(tempfile.mkdtemp(prefix="hermesd-sample-"))
    atexit.register(shutil.rmtree, scratch)
    home = scratch / "home"
    home.mkdir()
    hermes(version).db(home, "pass")
    rng = random.Random(1)
    with closing(sqlite3.connect(home / "state.db")) as conn:
        conn.execute("PRAGMA secure_delete = OFF")
        for number in range(SESSIONS + 2):
            session, started = f"s{number:02}" if number < SESSIONS else f"deleted{number}", 1.75e9 + number * 1000
            conn.execute(
                "INSERT INTO sessions (id, source, started_at, ended_at, title, message_count, system_prompt)"
                " VALUES (?, 'cli', ?, ?, ?, ?, ?)",
                (session, started, started + 99, f"Title {number}", MESSAGES_EACH, "be brief " * 60),
            )
            for turn in range(MESSAGES_EACH):
                text = " ".join(rng.choices(WORDS, k=1200 if rng.random() < 0.03 else 40))
                conn.execute(
                    "INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, ?, ?, ?)",
                    (session, ("user", "assistant")[turn % 2], f"{session}/{turn} {text}", started + turn + 0.5),
                )
        conn.commit()
        conn.executescript(
            "DELETE FROM messages WHERE session_id LIKE 'deleted%'; DELETE FROM sessions WHERE id LIKE 'deleted%';"
            "PRAGMA journal_mode = WAL"
        )
    return home / "state.db"


def seed(home, version="0.19.0"):
    home.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(sample(version), home / "state.db"))


def history(database):
    """Every session and message, with every column."""
    return [query(database, f"SELECT * FROM {table} ORDER BY id") for table in ("sessions", "messages")]


def assert_sound(database):
    assert query(database, "PRAGMA integrity_check") == [("ok",)]
    for table in ("messages_fts", "messages_fts_trigram"):
        indexed = query(database, f"SELECT count(*) FROM {table} WHERE {table} MATCH 'lantern'")
        assert indexed[0][0] > 0, table


def pages(database, name, kind="leaf"):
    """The offsets of a table's or index's pages, left to right."""
    with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as conn:
        # dbstat's own pgoffset is wrong for overflow pages.
        sql = "SELECT (pageno - 1) * pgsize FROM dbstat WHERE name = ? AND pagetype = ? ORDER BY path"
        return [offset for (offset,) in conn.execute(sql, (name, kind))]


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def junk(size=PAGE, seed=0):
    return random.Random(seed).randbytes(size)


def edit(database, script):
    with closing(sqlite3.connect(database, isolation_level=None)) as conn:
        conn.executescript(f"PRAGMA writable_schema = ON; {script}")


def configure(home, text):
    """With a target, a change brings on the first scheduled backup. Only a test that sets an interval wants that."""
    if "target" in text and not re.search("enabled|interval_hours", text):
        text = f"enabled = false\n{text}"
    (home / "hermesd").mkdir(exist_ok=True)
    (home / "hermesd/config.toml").write_text(f"[backup]\n{text}\n")


def add_session(daemon, session, *texts, profile=""):
    daemon.rpc("Sessions/CreateSession", profile=profile, session_id=session, source="cli")
    if texts:
        append(daemon, session, *texts, profile=profile)


def append(daemon, session, *texts, profile=""):
    messages = [{"role": "user", "content": text} for text in texts]
    return daemon.rpc("Sessions/AppendMessages", profile=profile, session_id=session, messages=messages)["message_ids"]


def backups(daemon, *args):
    return [backup["id"] for backup in daemon.json("backup", "list", *args)]


def leftovers(home):
    """What unfinished jobs have left in the backup folder."""
    area = home / "hermesd/backups"
    return [path for pattern in (".scratch/*", ".pending/*") for path in area.glob(pattern)]


def damaged_copies(home):
    return sorted((home / "hermesd/backups/_damaged").glob("*/*/state.db"))


@contextmanager
def appending(daemon):
    """Yield the ids of the messages that are acknowledged meanwhile. No append may fail."""
    done, acknowledged = threading.Event(), []

    def keep_writing():
        while not done.wait(0.01):
            acknowledged.extend(append(daemon, "s00", "during"))

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        wait_for(lambda: acknowledged)
        yield acknowledged
        assert writer.is_alive()
        count = len(acknowledged)
        wait_for(lambda: len(acknowledged) > count)
    finally:
        done.set()
        writer.join()
