"""Stores of schema 32 and later. No registry has such a Hermes, so these are schema 31 with its additions."""

import hashlib
import json
import shutil
import sqlite3
import time
from contextlib import closing

from session_rows import DAY

from harness import query

ADDITIONS = """
ALTER TABLE sessions ADD COLUMN runtime_revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN runtime_generation INTEGER NOT NULL DEFAULT 0;
CREATE TABLE runtime_epoch (singleton INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, instance_id TEXT NOT NULL);
CREATE TABLE session_admissions (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, admission_id TEXT UNIQUE, request_id TEXT, principal_id TEXT,
    target_session_id TEXT REFERENCES sessions ON DELETE RESTRICT, lineage_json TEXT, payload_json TEXT, status TEXT);
CREATE TABLE worker_executions (
    execution_id TEXT PRIMARY KEY, session_id TEXT REFERENCES sessions ON DELETE RESTRICT, status TEXT);
CREATE TABLE worker_receipts (
    execution_id TEXT REFERENCES worker_executions ON DELETE RESTRICT, sequence INTEGER, payload_digest TEXT,
    result_json TEXT);
CREATE TRIGGER sessions_runtime_ledger_delete_guard BEFORE DELETE ON sessions
WHEN old.id IN (SELECT target_session_id FROM session_admissions UNION SELECT session_id FROM worker_executions)
BEGIN SELECT RAISE(ABORT, 'gateway runtime history'); END;
INSERT INTO runtime_epoch VALUES (1, 3, 'a gateway');
UPDATE schema_version SET version = 33;
"""
MARK, CHAT = "gateway.retired_session.v1.", "gateway.local_policy.v1:"


class Store:
    """A new store of schema 33, to fill before its daemon starts."""

    def __init__(self, path, schema31_store):
        self.path = shutil.copy(schema31_store, path)
        with closing(sqlite3.connect(path)) as conn:
            conn.executescript(f"PRAGMA journal_mode = WAL; {ADDITIONS}")

    def insert(self, table, **row):
        values = [json.dumps(value) if isinstance(value, dict | list) else value for value in row.values()]
        with closing(sqlite3.connect(self.path, isolation_level=None)) as conn:
            conn.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)

    def session(self, name, *, days_ago=200, text="hello", status="terminal", payload=None, **columns):
        """An ended chat at the command line, with one turn that went through the gateway."""
        start = time.time() - days_ago * DAY
        row = {"source": "local", "created_source": "cli", "started_at": start, "ended_at": start + 1, **columns}
        self.insert("sessions", id=name, message_count=1, **row)
        self.insert("messages", session_id=name, role="user", content=text, timestamp=start)
        self.insert(
            "session_admissions",
            admission_id=f"a-{name}",
            request_id="ré-1",
            principal_id="me",
            target_session_id=name,
            lineage_json=[name],
            payload_json=payload or {"text": text},
            status=status,
        )

    def local_chat(self, *names, request="r", **last):
        """Sessions that resets have made of one chat, with the gateway's record and route."""
        for parent, name in zip([None, *names], names, strict=False):
            columns = last if name == names[-1] else {"end_reason": "session_reset"}
            self.session(name, parent_session_id=parent, chat_id=names[0], session_key=names[0], **columns)
        entry = {"session_id": names[-1]}
        record = {"session_id": names[0], "request_id": request, "lineage": names, "entry": entry}
        self.insert("state_meta", key=CHAT + names[0], value=record)
        self.insert("gateway_routing", session_key=names[0], entry_json=entry, updated_at=0)

    def meta(self, prefix):
        """The rows of `state_meta` under a prefix, parsed, by the rest of their key."""
        rows = query(self.path, "SELECT key, value FROM state_meta WHERE key GLOB ?", f"{prefix}*")
        return {key.removeprefix(prefix): json.loads(value) for key, value in rows}

    def column(self, sql):
        return [value for (value,) in query(self.path, sql)]


def fingerprint(session_id, **payload):
    text = json.dumps(
        {"target": session_id, "payload": payload}, ensure_ascii=False, sort_keys=True, separators=(",", ":")
    )
    return hashlib.sha256(text.encode()).hexdigest()
