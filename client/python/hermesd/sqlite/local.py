"""The work that SQLite does in this process: in memory, or read-only on the file.

Wherever it can, the bridge has the real `sqlite3` module do a job rather than imitate it, so that
adapters, checks and error texts are those of the running Python.
"""

import _sqlite3
import functools
import os
import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from hermesd.sqlite import failures

_connect: Callable[..., sqlite3.Connection] = getattr(_sqlite3.connect, "_stock", _sqlite3.connect)

# SQL calls these without parentheses, as in `name REGEXP ?`.
_KEYWORD_FUNCTIONS = {"glob", "like", "match", "regexp", "current_date", "current_time", "current_timestamp"}
# Strings and comments. The group is for what must stay: quoted names, which may hold an apostrophe.
_NOT_CODE = re.compile(r"""("[^"]*"|(?i:collate)\s+'[^']*')|'[^']*'|--[^\n]*|/\*.*?\*/""", re.DOTALL)


def scratch() -> closing[sqlite3.Connection]:
    return closing(_connect(":memory:", check_same_thread=False))


def adapt(names: Sequence[str], parameters: Any) -> tuple[object, ...]:
    """The plain values that `parameters` binds to placeholders of these names."""
    marks = ",".join(f"({name or '?'})" for name in names)
    with scratch() as db:
        return tuple(value for (value,) in db.execute(f"VALUES {marks}" if names else "", parameters))


def as_bytes(value: object) -> bytes:
    """A value as SQLite hands it to a converter."""
    with scratch() as db:
        cast: bytes = db.execute("SELECT CAST(? AS BLOB)", (value,)).fetchone()[0]
        return cast


def describe(cursor: sqlite3.Cursor, columns: tuple[str, ...]) -> None:
    """Sets the description that `sqlite3.Row` reads from a cursor, which Python code cannot assign."""
    aliases = ",".join('0 AS "{}"'.format(name.replace('"', '""')) for name in columns)
    factory, size = cursor.row_factory, cursor.arraysize
    with scratch() as db:
        sqlite3.Cursor.__init__(cursor, db)
        sqlite3.Cursor.execute(cursor, f"SELECT {aliases} WHERE 0")
    cursor.row_factory, cursor.arraysize = factory, size


@functools.lru_cache(maxsize=512)
def described(columns: tuple[str, ...]) -> sqlite3.Cursor:
    """A cursor to build real `sqlite3.Row`s of these columns from."""
    with scratch() as db:
        cursor = db.cursor()
    describe(cursor, columns)
    return cursor


class Reader:
    """Read-only connections to the file, for what needs this process: its functions and its paths."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._callbacks: dict[str, list[Callable[[sqlite3.Connection], None]]] = {}

    def register(self, name: str, define: Callable[[sqlite3.Connection], None]) -> None:
        with scratch() as db:
            define(db)
        self._callbacks.setdefault(name.lower(), []).append(define)

    def has_definitions(self) -> bool:
        return bool(self._callbacks)

    def is_needed_for(self, sql: str) -> bool:
        """Whether the statement uses a function or a collation that is written in Python."""
        if not self._callbacks:
            return False
        names = "|".join(map(re.escape, self._callbacks))
        uses = [rf"\b(?:{names})[\"`\]]?\s*\(", rf"\bcollate\s+\W?(?:{names})\b"]
        uses += [rf"\b{name}\b" for name in _KEYWORD_FUNCTIONS & self._callbacks.keys()]
        return re.search("|".join(uses), _NOT_CODE.sub(r"\1 ", sql), re.IGNORECASE) is not None

    def defines_what_is_missing(self, error: sqlite3.OperationalError) -> bool:
        """A view or a column can use Python code that the statement does not name."""
        missing = re.fullmatch(r"no such (?:function|collation sequence): (.+)", str(error))
        return missing is not None and missing[1].lower() in self._callbacks

    def open(self) -> closing[sqlite3.Connection]:
        from urllib.parse import quote

        db = _connect(f"file:{quote(os.fsencode(self._path))}?mode=ro", uri=True, isolation_level=None)
        for definitions in self._callbacks.values():
            for define in definitions:
                define(db)
        return closing(db)

    def query(self, sql: str, parameters: Any) -> tuple[tuple[str, ...], list[tuple[Any, ...]]]:
        """Returns column names and rows, with text as a `bytearray` like the daemon's undecoded text."""
        with self.open() as db:
            db.text_factory = bytearray
            try:
                cursor = db.execute(sql, parameters)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_READONLY:
                    raise failures.unsupported("a write that calls Python code") from None
                raise
            return tuple(column[0] for column in cursor.description or ()), cursor.fetchall()
