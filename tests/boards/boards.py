"""Kanban boards made by real Hermes, and other databases that a home has."""

import json
import sqlite3
import textwrap
from contextlib import closing

from harness import query
from harness.hermes import hermes

OPENING = """
import json
from hermes_cli import kanban_db as kanban
try:
    from hermes_cli.kanban_db_connect import connect
except ImportError:
    connect = kanban.connect

def add(title, board=None):
    conn = connect(board=board)
    kanban.create_task(conn, title=title)
    conn.close()

result = None
"""


def on_boards(home, code, version="0.19.0", bridged=True, **options):
    """Run code with `kanban`, `connect` and `add`, and return the value that it leaves in `result`."""
    release = hermes(version).bridged() if bridged else hermes(version)
    printed = release.python(home, OPENING + textwrap.dedent(code) + "\nprint(json.dumps(result))", **options)
    return json.loads(printed.splitlines()[-1])


def titles(board):
    return sorted(title for (title,) in query(board, "SELECT title FROM tasks"))


def make_database(path, *notes, journal="wal"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as conn, conn:
        conn.execute(f"PRAGMA journal_mode = {journal}")
        conn.execute("CREATE TABLE IF NOT EXISTS notes (text)")
        conn.executemany("INSERT INTO notes VALUES (?)", [(note,) for note in notes])
    return path


def notes(path):
    return [text for (text,) in query(path, "SELECT text FROM notes")]


def spoil_first_page(path):
    with path.open("r+b") as file:
        file.write(b"\xa5" * 4096)
