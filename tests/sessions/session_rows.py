"""Ways to put rows into a store, and to look at what it holds."""

import json
import sqlite3
import time
from contextlib import closing

from harness import query, wait_for

DAY = 86400


def session(session_id, *texts, days_ago=200, ended=True, **fields):
    """One line of an export."""
    start = time.time() - days_ago * DAY
    messages = [{"role": "user", "content": text, "timestamp": start + index} for index, text in enumerate(texts)]
    end = {"ended_at": start + len(texts), "end_reason": "cli_close"} if ended else {}
    return {"id": session_id, "source": "cli", "started_at": start, "messages": messages, **end, **fields}


def jsonl(*sessions):
    return "".join(json.dumps(line) + "\n" for line in sessions)


def load(daemon, *sessions):
    return daemon.json("sessions", "import", "-", input=jsonl(*sessions))


def alter(daemon, script):
    """Change the store of a stopped daemon."""
    with closing(sqlite3.connect(daemon.db)) as conn:
        conn.executescript(script)


def stored_ids(daemon):
    return {row[0] for row in query(daemon.db, "SELECT id FROM sessions")}


def listed(daemon, *flags):
    return [row["id"] for row in daemon.json("sessions", "list", *flags)]


def count(daemon, table="messages"):
    return query(daemon.db, f"SELECT count(*) FROM {table}")[0][0]


def contents(daemon):
    """Every cell of the session tables with its type and exact bytes, but for those that Hermes derives."""
    tables = {}
    for table in ("sessions", "messages", "session_model_usage", "system_prompts"):
        names = [row[1] for row in query(daemon.db, f"PRAGMA table_info({table})")]
        names = [name for name in names if name not in ("display_identity", "display_order")]
        cells = ", ".join(f"typeof({name}) || hex({name})" for name in names)
        tables[table] = sorted(query(daemon.db, f"SELECT {cells} FROM {table}")) if names else []
    return tables


def assert_sound(daemon):
    """The daemon's own SQLite checks the file, its search indexes and its references."""
    # Removing a multimodal message that another SQLite version indexed can set off a rebuild of the index.
    wait_for(lambda: count(daemon, "messages_fts_docsize") == count(daemon))
    wait_for(lambda: daemon.ctl("sql", "PRAGMA integrity_check").stdout.split()[-1] == "ok")
    assert query(daemon.db, "PRAGMA foreign_key_check") == []
    assert query(daemon.db, "SELECT key FROM state_meta WHERE key LIKE 'hermesd.pending.%'") == []
