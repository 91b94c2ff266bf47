"""What the tests of the history and of sync share."""

import sqlite3
import time
from contextlib import closing

from . import query

# These name a message in one store, or count changes.
LOCAL = {"id", "display_order", "display_identity", "runtime_revision", "runtime_generation", "transcript_revision"}


def held(database):
    """Each session, with its messages in order and its usage."""
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=30)) as conn:
        conn.row_factory = sqlite3.Row
        conn.execute("BEGIN")

        def rows(sql, *parameters):
            found = conn.execute(sql, parameters)
            return [{name: value for name, value in dict(row).items() if name not in LOCAL} for row in found]

        return {
            session: (
                rows("SELECT * FROM sessions WHERE id = ?", session),
                rows("SELECT * FROM messages WHERE session_id = ? ORDER BY id", session),
                rows("SELECT * FROM session_model_usage WHERE session_id = ? ORDER BY model", session),
            )
            for (session,) in conn.execute("SELECT id FROM sessions").fetchall()
        }


def texts(daemon, session):
    return [
        text for (text,) in query(daemon.db, "SELECT content FROM messages WHERE session_id = ? ORDER BY id", session)
    ]


def moment():
    """A time that lies between the writes before the call and those after it."""
    time.sleep(0.005)
    now = time.time()
    time.sleep(0.005)
    return f"{now:.6f}"


def trashed(daemon):
    return sorted(conversation["id"] for conversation in daemon.json("trash", "list"))


def configure(home, text):
    (home / "hermesd").mkdir(exist_ok=True)
    (home / "hermesd/config.toml").write_text(text)


def log_file(home):
    return home / "hermesd/history/default/log.db"


def files_with(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.lower().encode() in path.read_bytes().lower()]
