"""Runs one of Hermes's write transactions in one round trip.

Its function first runs against a stand-in, which notes each write and answers each read with the rows that it gave
after the last batch. The daemon runs all of that, and commits only if each read gives those rows. If not, or if the
function does anything unusual, it runs again on the real connection. Hermes repeats these functions itself whenever
the store is locked, so that is safe.
"""

from __future__ import annotations

import sqlite3
from typing import TYPE_CHECKING, Any, NoReturn

from hermesd._native import Request
from hermesd.sqlite import failures, local
from hermesd.sqlite.cursor import binds_plainly

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from hermesd.sqlite.connection import Connection
    from hermesd.sqlite.session import Session

_MAX_EXPECTATIONS = 256


class _Unusual(BaseException):
    """Not an Exception, so that Hermes's own handlers let it pass."""


class _StandIn:
    def __getattr__(self, name: str) -> NoReturn:
        raise _Unusual(name)


class _NewRowId(_StandIn):
    """It can only be returned."""

    def __bool__(self) -> NoReturn:
        raise _Unusual("lastrowid")


class _Cursor(_StandIn):
    def __init__(self, recording: _Recording, rows: list[Any], is_insert: bool) -> None:
        self._recording, self._rows, self._is_insert = recording, iter(rows), is_insert

    def __iter__(self) -> Iterator[Any]:
        return self._rows

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    @property
    def lastrowid(self) -> _NewRowId:
        if not self._is_insert or self._recording.new_id is not None:
            raise _Unusual("lastrowid")
        self._recording.new_id = _NewRowId()
        return self._recording.new_id


class _Recording(_StandIn):
    def __init__(self, session: Session) -> None:
        self._session = session
        self.steps: list[tuple[str, Any, list[tuple[Any, ...]] | None]] = []
        self.reads: list[tuple[object, tuple[str, ...]]] = []
        self.inserts = 0
        self.new_id: _NewRowId | None = None

    def execute(self, sql: str, parameters: Any = (), /) -> _Cursor:
        verb = sql.lstrip()[:6].upper()
        if type(parameters) not in (tuple, list) or verb not in ("SELECT", "INSERT", "UPDATE", "DELETE"):
            raise _Unusual(verb)
        parameters, rows = tuple(parameters), []
        if verb == "SELECT":
            key = (sql, parameters)
            columns, expected = self._session.expectations.get(key) or self._read(sql, parameters)
            self.reads.append((key, columns))
            self.steps.append((sql, parameters, expected))
            rows = [sqlite3.Row(local.described(columns), row) for row in expected]
        else:
            self.inserts += verb == "INSERT"
            self.steps.append((sql, parameters, None))
        return _Cursor(self, rows, verb == "INSERT")

    def _read(self, sql: str, parameters: tuple[Any, ...]) -> tuple[tuple[str, ...], list[tuple[Any, ...]]]:
        try:
            reply = self._session.run_before_begin(Request.execute(sql, [parameters]))
        except sqlite3.Error as error:
            raise _Unreachable(error) from None
        if reply.cursor:
            self._session.close_cursor(reply.cursor)
        if reply.error is not None or reply.cursor or reply.undecoded_text or not reply.columns:
            raise _Unusual("read")
        return reply.columns, reply.rows


class _Unreachable(BaseException):
    """Carries the error of a lost daemon past Hermes's function. A second try would only wait again."""


def run(conn: Connection, function: Callable[[Any], Any]) -> Any:
    """For a connection whose BEGIN is held. Afterwards the transaction is committed, or still open."""
    session = conn._session()
    is_usual = session.trace is None and conn.row_factory is sqlite3.Row and conn.text_factory is str
    is_usual = is_usual and not conn._detect_types and not conn._reader.has_definitions() and binds_plainly()
    if not (session.begin_is_held and session.takes_batches and is_usual):
        return function(conn)
    recording = _Recording(session)
    try:
        result = function(recording)
        returns_id = recording.new_id is not None
        is_known = not returns_id or (result is recording.new_id and recording.inserts == 1)
        request = Request.batch(recording.steps) if is_known else None
    except _Unreachable as unreachable:
        raise unreachable.args[0] from None
    except (_Unusual, Exception):
        request = None
    expectations = session.expectations
    for key, _ in recording.reads:
        expectations.pop(key, None)
    reply = None if request is None else session.run_before_begin(request)
    if reply is None or reply.declined:
        return function(conn)
    if reply.error is not None:
        raise failures.from_code(*reply.error)
    session.rollback()  # of the BEGIN that was never sent
    if len(expectations) > _MAX_EXPECTATIONS:
        expectations.clear()
    if not reply.undecoded_text:
        for (key, columns), rows in zip(recording.reads, reply.rows_afterwards, strict=False):
            expectations[key] = columns, rows
    return reply.last_insert_rowid if returns_id else result
