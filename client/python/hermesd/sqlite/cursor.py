"""`sqlite3.Cursor` for a connection to the daemon."""

from __future__ import annotations

import functools
import operator
import re
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Self

from hermesd._native import MISUSE_PARAMETER_COUNT, Reply, Request
from hermesd.sqlite import failures, local
from hermesd.sqlite.decoding import Decoder
from hermesd.sqlite.session import BEGIN_IMMEDIATE, Session

if TYPE_CHECKING:
    from hermesd.sqlite.connection import Connection

_LEADING_NOISE = re.compile(r"(?:[ \t\n\f\r]++|--[^\n]*+|/\*.*?\*/)*+", re.DOTALL)
_BASE_TYPES = frozenset((kind, sqlite3.PrepareProtocol) for kind in (int, float, str, bytearray))
_ADAPTERS = sqlite3.adapters.keys()
_ARRAY_SIZE = object()


def binds_plainly() -> bool:
    """Whether no adapter changes a number or a text."""
    return _BASE_TYPES.isdisjoint(_ADAPTERS)


class _Kind(Enum):
    CHANGE = auto()  # opens an implicit transaction and sets `rowcount`
    ROLLBACK = auto()
    VACUUM_INTO = auto()
    BLANK = auto()
    OTHER = auto()


@functools.lru_cache(maxsize=512)
def _classify(sql: str) -> _Kind:
    text = _LEADING_NOISE.sub("", sql, count=1).lower()
    if text.startswith(("insert", "update", "delete", "replace")):
        return _Kind.CHANGE
    if re.fullmatch(r"rollback(\s+transaction)?\s*;?\s*", text):
        return _Kind.ROLLBACK
    if re.match(r"vacuum\s+(main\s+)?into\b", text):
        return _Kind.VACUUM_INTO
    return _Kind.OTHER if text.strip("; \t\n\f\r") else _Kind.BLANK


class _Remainder:
    """Rows that are still in the daemon. They pin a snapshot, so dropping this gives them up."""

    def __init__(self, session: Session, cursor: int) -> None:
        self.session = session
        self.cursor = cursor

    def __del__(self) -> None:
        if self.cursor:
            self.session.close_cursor(self.cursor)


class _Result:
    """What is left of the last statement."""

    __slots__ = ("changes", "columns", "decoder", "described", "error", "remainder", "rows")

    def __init__(self, columns: tuple[str, ...], decoder: Decoder) -> None:
        self.columns = columns
        self.decoder = decoder
        self.described = False
        self.rows: deque[tuple[Any, ...]] = deque()
        self.remainder: _Remainder | None = None
        self.error: tuple[int, str] | None = None
        self.changes: int | None = None

    def add(self, session: Session, reply: Reply) -> None:
        self.rows.extend(reply.rows)
        self.decoder.undecoded_text |= reply.undecoded_text
        self.error = reply.error
        self.remainder = _Remainder(session, reply.cursor) if reply.cursor else None


@functools.lru_cache(maxsize=512)
def _description(columns: tuple[str, ...]) -> tuple[tuple[str, None, None, None, None, None, None], ...]:
    return tuple((name, None, None, None, None, None, None) for name in columns)


class Cursor(sqlite3.Cursor):
    # These hide the base class's read-only members.
    description: Any = None
    rowcount: int = -1
    lastrowid: int | None = None
    connection: Any = None

    __closed = False
    __result: _Result | None = None

    def __init__(self, connection: Connection, /) -> None:
        super().__init__(connection)
        self.connection = connection

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        session = self.__start()
        kind = self.__check(sql, "execute")
        if kind is _Kind.ROLLBACK and session.in_transaction and not parameters:
            session.rollback()
        elif sql == BEGIN_IMMEDIATE and not parameters and session.hold_begin():
            pass
        elif (kind is _Kind.VACUUM_INTO and not session.in_transaction) or self.connection._reader.is_needed_for(sql):
            self.__read_locally(session, sql, parameters)
        else:
            begin = self.connection._implicit_begin() if kind is _Kind.CHANGE else ""
            try:
                reply, _ = self.__send(session, sql, [parameters], begin, many=False)
            except sqlite3.OperationalError as error:
                if not self.connection._reader.defines_what_is_missing(error):
                    raise
                self.__read_locally(session, sql, parameters)
                self.lastrowid = session.last_insert_rowid
                return self
            if reply.columns:
                self.__hold(reply.columns, reply.declared_types).add(session, reply)
            if kind is _Kind.CHANGE:
                if self.__result is not None and reply.rows:
                    self.rowcount, self.__result.changes = 0, reply.changes
                else:
                    self.rowcount = reply.changes
        if kind is not _Kind.BLANK:
            self.lastrowid = session.last_insert_rowid
        return self

    def executemany(self, sql: str, seq_of_parameters: Iterable[Any], /) -> Self:
        session = self.__start()
        changing = self.__check(sql, "executemany") is _Kind.CHANGE
        self.__refuse_python_code(sql)
        begin = self.connection._implicit_begin() if changing else ""
        rest: Iterator[Any]
        if type(seq_of_parameters) in (list, tuple):
            pending, rest = list(seq_of_parameters), iter(())
        else:
            # An iterator may look at the database between rows, so it is not read ahead.
            pending, rest = [], iter(seq_of_parameters)
        ran = bool(pending)
        reply, done = self.__send(session, sql, pending, begin, many=True)
        changes = reply.changes
        while done < len(pending):
            reply, count = self.__send(session, sql, pending[done : done + 1000], "", many=True)
            done, changes = done + count, changes + reply.changes
        for parameters in rest:
            reply, _ = self.__send(session, sql, [parameters], "", many=True)
            ran, changes = True, changes + reply.changes
        if ran and reply.columns:
            self.description = _description(reply.columns)
        if changing:
            self.rowcount = changes
        return self

    def executescript(self, sql_script: str, /) -> Self:
        session = self.__session()
        self.__check(sql_script, "executescript")
        self.__refuse_python_code(sql_script)
        if self.connection._commits_before_script():
            session.command("COMMIT")
        reply = session.run(Request.script(sql_script))
        if reply.error is not None:
            raise failures.from_code(*reply.error)
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        rows = self.__take(1)
        if not rows:
            raise StopIteration
        return rows[0]

    def fetchone(self) -> Any:
        rows = self.__take(1)
        return rows[0] if rows else None

    def fetchmany(self, size: Any = _ARRAY_SIZE) -> list[Any]:
        size = self.arraysize if size is _ARRAY_SIZE else size
        if not (type(size) is int and 0 < size < 2**31):
            self.__session()
            # No rows, all rows or an error: Python's releases differ.
            with local.scratch() as db:
                if not db.execute("SELECT 1").fetchmany(size):
                    return []
        return self.__take(operator.index(size))

    def fetchall(self) -> list[Any]:
        return self.__take(0)

    def close(self) -> None:
        self.connection._session()
        self.__closed, self.__result = True, None

    def __session(self) -> Session:
        if self.__closed:
            raise sqlite3.ProgrammingError("Cannot operate on a closed cursor.")
        if self.connection is None:
            raise sqlite3.ProgrammingError("Base Cursor.__init__ not called.")
        session: Session = self.connection._session()
        return session

    def __start(self) -> Session:
        session = self.__session()
        self.description, self.rowcount, self.__result = None, -1, None
        return session

    def __check(self, sql: str, method: str) -> _Kind:
        if not isinstance(sql, str) or "\0" in sql:
            # Raises this Python's own error, before anything runs.
            with local.scratch() as db:
                getattr(db.cursor(), method)(*((sql, ()) if method == "executemany" else (sql,)))
        return _Kind.OTHER if method == "executescript" else _classify(sql)

    def __refuse_python_code(self, sql: str) -> None:
        """The daemon would use SQLite's own function of that name, if there is one."""
        if self.connection._reader.is_needed_for(sql):
            raise failures.unsupported("calling Python code in a script or in executemany()")

    def __send(self, session: Session, sql: str, sets: Sequence[Any], begin: str, *, many: bool) -> tuple[Reply, int]:
        """Runs the statement for at least the first of `sets`, and says for how many."""
        if held := session.begin_is_held:
            begin = BEGIN_IMMEDIATE
        request = Request.execute(sql, sets if binds_plainly() else (), begin, many)
        reply = session.run(request, with_begin=held)
        if sets and not request.sets and reply.error is None:
            # The first set is not a sequence of plain values, so that only compiled the statement.
            request = Request.execute(sql, [local.adapt(reply.parameter_names, sets[0])], "", many)
            reply = session.run(request)
        if reply.error is not None and not reply.rows:
            if reply.misuse == MISUSE_PARAMETER_COUNT:
                local.adapt(reply.parameter_names, next(s for s in sets if len(s) != len(reply.parameter_names)))
            raise failures.from_reply(reply.misuse, *reply.error)
        return reply, request.sets

    def __read_locally(self, session: Session, sql: str, parameters: Any) -> None:
        if session.holds_write_slot:
            raise failures.unsupported("calling Python code inside a write transaction")
        columns, rows = self.connection._reader.query(sql, parameters)
        if columns:
            result = self.__hold(columns, ("",) * len(columns))
            result.rows.extend(rows)
            result.decoder.undecoded_text = True

    def __hold(self, columns: tuple[str, ...], declared_types: Sequence[str]) -> _Result:
        decoder = Decoder(columns, declared_types, self.connection._detect_types)
        self.__result = _Result(decoder.columns, decoder)
        self.description = _description(decoder.columns)
        return self.__result

    def __take(self, limit: int) -> list[Any]:
        """Up to `limit` rows, or all if it is not positive."""
        session = self.__session()
        result = self.__result
        if result is None:
            return []
        rows, decoder, text_factory = result.rows, result.decoder, self.connection.text_factory
        taken = []
        while rows:
            taken.append(decoder.decode(rows[0], text_factory) if decoder.is_needed(text_factory) else rows[0])
            rows.popleft()
            if not rows:
                self.__step(session, result)
            if len(taken) == limit:
                break
        return self.__shape(result, taken)

    def __step(self, session: Session, result: _Result) -> None:
        """Looks past the last row at hand, as `sqlite3` does before it returns that row."""
        remainder, result.remainder = result.remainder, None
        if remainder is not None:
            cursor, remainder.cursor = remainder.cursor, 0
            result.add(session, session.run(Request.fetch(cursor)))
        if not result.rows:
            if result.error is not None:
                self.rowcount = -1
                raise failures.from_code(*result.error)
            if result.changes is not None:
                self.rowcount = result.changes

    def __shape(self, result: _Result, rows: list[Any]) -> list[Any]:
        factory: Any = self.row_factory
        if factory is None or not rows:
            return rows
        cursor: sqlite3.Cursor = self
        if factory is sqlite3.Row:
            cursor = local.described(result.columns)
        elif not result.described:
            local.describe(self, result.columns)
            result.described = True
        return [factory(cursor, row) for row in rows]
