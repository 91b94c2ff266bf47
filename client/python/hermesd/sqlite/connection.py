"""`sqlite3.Connection` for a database that the daemon owns."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Generator
from types import TracebackType
from typing import Any, Literal, NoReturn, Self

from hermesd import homes
from hermesd.sqlite import failures, local, route
from hermesd.sqlite.cursor import Cursor
from hermesd.sqlite.grafting import graft, replace_cursor_class
from hermesd.sqlite.session import Session

_PARAMETERS = (
    "database",
    "timeout",
    "detect_types",
    "isolation_level",
    "check_same_thread",
    "factory",
    "cached_statements",
    "uri",
)
_LEGACY_TRANSACTIONS = -1  # sqlite3.LEGACY_TRANSACTION_CONTROL, which Python 3.11 lacks


def open_connection(args: tuple[Any, ...], kwargs: dict[str, Any]) -> sqlite3.Connection:
    factory = args[5] if len(args) > 5 else kwargs.get("factory", sqlite3.Connection)
    if not (isinstance(factory, type) and issubclass(factory, sqlite3.Connection)):
        raise failures.unsupported("a factory that is not a subclass of sqlite3.Connection")
    connection: Connection = graft(factory, Connection)(*args, **kwargs)
    if connection._bridge is None:
        # The factory called sqlite3.Connection.__init__ by name. This closes what that opened.
        factories = connection.row_factory, connection.text_factory
        Connection.__init__(connection, *args, **kwargs)
        connection.row_factory, connection.text_factory = factories
    return connection


def _in_python(method: str) -> Callable[..., None]:
    """A method that defines a function or a collation. Statements that use it are read locally."""

    def define(self: Connection, name: str, *args: Any, **kwargs: Any) -> None:
        self._session()
        self._reader.register(name, lambda db: getattr(db, method)(name, *args, **kwargs))

    return define


def _refused(method: str) -> Callable[..., Any]:
    def refuse(self: Connection, *args: Any, **kwargs: Any) -> NoReturn:
        raise failures.unsupported(f"{method}()")

    return refuse


class Connection(sqlite3.Connection):
    """Its base is a closed connection, so C code that is handed one raises instead of using a dummy.

    That matters for `other.backup(connection)`, which would otherwise report a restore that never was.
    """

    _bridge: Session | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = dict(zip(_PARAMETERS, args, strict=False), **kwargs)
        destination = route.destination(options.get("database"))
        if destination is None:
            raise failures.unsupported("a factory that opens another file")
        options["database"] = ":memory:"
        super().__init__(**options)
        self.__isolation_level = super().isolation_level
        super().close()
        self.__autocommit = options.get("autocommit", _LEGACY_TRANSACTIONS)
        self.__thread = threading.get_ident() if options.get("check_same_thread", True) else None
        self._detect_types: int = options.get("detect_types", 0)
        home, path = destination
        self._reader = local.Reader(path)
        self._bridge = Session(home.root, path, float(options.get("timeout", 5.0)), auxiliary=homes.role(home, path)[1])
        self.__reopen_transaction()

    def _session(self, *, any_thread: bool = False) -> Session:
        if self._bridge is None:
            raise sqlite3.ProgrammingError("Base Connection.__init__ not called.")
        if not any_thread:
            self.__check_thread()
        if self._bridge.closed:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        return self._bridge

    def __check_thread(self) -> None:
        if self.__thread is not None and self.__thread != threading.get_ident():
            raise sqlite3.ProgrammingError(
                "SQLite objects created in a thread can only be used in that same thread. The object was "
                f"created in thread id {self.__thread} and this is thread id {threading.get_ident()}."
            )

    def close(self) -> None:
        if self._bridge is not None:
            self.__check_thread()
            self._bridge.close()

    # Statements

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        self._session()
        cursor = (graft(factory, Cursor) if isinstance(factory, type) else factory)(self)
        if not isinstance(cursor, Cursor):
            raise failures.unsupported("a cursor factory that is not a subclass of sqlite3.Cursor")
        cursor.connection = self
        if self.row_factory is not None:
            cursor.row_factory = self.row_factory
        return cursor

    def __plain_cursor(self) -> Cursor:
        self._session()
        cursor = Cursor(self)
        cursor.row_factory = self.row_factory
        return cursor

    def execute(self, sql: str, parameters: Any = (), /) -> Cursor:
        return self.__plain_cursor().execute(sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Cursor:
        return self.__plain_cursor().executemany(sql, parameters)

    def executescript(self, sql_script: str, /) -> Cursor:
        return self.__plain_cursor().executescript(sql_script)

    @property
    def total_changes(self) -> int:
        return self._session(any_thread=True).total_changes

    def interrupt(self) -> None:
        self._session(any_thread=True).interrupt()

    def set_progress_handler(self, progress_handler: Callable[[], int | None] | None, n: int) -> None:
        self._session().progress = progress_handler if n > 0 else None

    def set_trace_callback(self, trace_callback: Callable[[str], object] | None) -> None:
        self._session().trace = trace_callback

    # Transactions

    @property
    def in_transaction(self) -> bool:
        return self._session(any_thread=True).in_transaction

    @property
    def isolation_level(self) -> Any:
        self._session(any_thread=True)
        return self.__isolation_level

    @isolation_level.setter
    def isolation_level(self, level: Any) -> None:
        with local.scratch() as db:
            db.isolation_level = level
            self.__isolation_level = db.isolation_level
        if level is None:
            Connection.commit(self)

    if hasattr(sqlite3.Connection, "autocommit"):

        @property
        def autocommit(self) -> Any:
            self._session()
            return self.__autocommit

        @autocommit.setter
        def autocommit(self, mode: Any) -> None:
            with local.scratch() as db:
                setattr(db, "autocommit", mode)  # noqa: B010 (checks the value; the attribute is new in 3.12)
            self.__autocommit = mode
            if mode is True and self._session().in_transaction:
                self._session().command("COMMIT")
            self.__reopen_transaction()

    def _implicit_begin(self) -> str:
        if self.__isolation_level is None or self.__autocommit != _LEGACY_TRANSACTIONS:
            return ""
        return f"BEGIN {self.__isolation_level}"

    def _commits_before_script(self) -> bool:
        return self.__autocommit == _LEGACY_TRANSACTIONS and self._session().in_transaction

    def __reopen_transaction(self) -> None:
        if self.__autocommit is False and not self._session().in_transaction:
            self._session().command("BEGIN")

    def commit(self) -> None:
        session = self._session()
        if self.__autocommit is not True:
            if session.in_transaction or self.__autocommit is False:
                session.command("COMMIT")
            self.__reopen_transaction()

    def rollback(self) -> None:
        session = self._session()
        if self.__autocommit is False and not session.in_transaction:
            session.command("ROLLBACK")  # for SQLite's error
        if self.__autocommit is not True:
            session.rollback()
            self.__reopen_transaction()

    def __enter__(self) -> Self:
        self._session(any_thread=True)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> Literal[False]:
        if kind is not None:
            Connection.rollback(self)
            return False
        try:
            Connection.commit(self)
        except BaseException:
            Connection.rollback(self)
            raise
        return False

    # What needs this process, and only reads

    create_function = _in_python("create_function")
    create_aggregate = _in_python("create_aggregate")
    create_window_function = _in_python("create_window_function")
    create_collation = _in_python("create_collation")

    def backup(self, target: sqlite3.Connection, **options: Any) -> None:
        self._session()
        with self._reader.open() as source:
            source.backup(target, **options)

    def serialize(self, *, name: str = "main") -> bytes:
        self._session()
        with self._reader.open() as source:
            return source.serialize(name=name)

    def iterdump(self, **options: Any) -> Generator[str, None, None]:
        self._session()
        with self._reader.open() as source:
            yield from source.iterdump(**options)

    # What would change the daemon's own SQLite

    def enable_load_extension(self, enable: bool, /) -> None:
        self._session()

    def load_extension(self, name: str, /, **options: Any) -> None:
        # The daemon has Hermes's CJK tokenizer built in. If this raised, Hermes would drop that index.
        self._session()
        if not os.path.basename(name).startswith("libfts5_cjk.") and name != os.environ.get("HERMES_FTS5_CJK_SO"):
            raise failures.unsupported("loading an extension")

    if hasattr(sqlite3.Connection, "setconfig"):

        def setconfig(self, op: int, enable: bool = True, /) -> Any:
            # A client's connection never checkpoints as it closes.
            if op != getattr(sqlite3, "SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE"):  # noqa: B009 (new in 3.12)
                raise failures.unsupported("setconfig()")

        getconfig = _refused("getconfig")

    blobopen = _refused("blobopen")
    deserialize = _refused("deserialize")
    getlimit = _refused("getlimit")
    set_authorizer = _refused("set_authorizer")
    setlimit = _refused("setlimit")


replace_cursor_class(Connection)
