"""Turns the daemon's errors into the exceptions that `sqlite3` raises.

Hermes decides what to do from an error's text: "locked" or "busy" replays the transaction, and
"malformed" or "disk" starts a repair or gives up on the store. The texts made here hold none of those
words, and no path that might.
"""

import functools
import sqlite3

from hermesd._native import MISUSE_NOT_A_WRITE, MISUSE_SEVERAL_STATEMENTS
from hermesd.errors import Error, Unavailable

_CLASSES: dict[int, type[Exception]] = {
    sqlite3.SQLITE_INTERNAL: sqlite3.InternalError,
    sqlite3.SQLITE_NOTFOUND: sqlite3.InternalError,
    sqlite3.SQLITE_NOMEM: MemoryError,
    sqlite3.SQLITE_TOOBIG: sqlite3.DataError,
    sqlite3.SQLITE_CONSTRAINT: sqlite3.IntegrityError,
    sqlite3.SQLITE_MISMATCH: sqlite3.IntegrityError,
    sqlite3.SQLITE_MISUSE: sqlite3.InterfaceError,
    sqlite3.SQLITE_RANGE: sqlite3.InterfaceError,
}
_OPERATIONAL = "ERROR PERM ABORT BUSY LOCKED READONLY INTERRUPT IOERR FULL CANTOPEN PROTOCOL EMPTY SCHEMA"
_OTHERS = "INTERNAL NOTFOUND NOMEM TOOBIG CONSTRAINT MISMATCH MISUSE RANGE CORRUPT NOLFS AUTH FORMAT NOTADB"
_CLASSES |= {getattr(sqlite3, f"SQLITE_{name}"): sqlite3.OperationalError for name in _OPERATIONAL.split()}

UNKNOWN_OUTCOME = "whether the last statement took effect is unknown"


@functools.cache
def _code_names() -> dict[int, str]:
    families = {*_OPERATIONAL.split(), *_OTHERS.split()}
    constants = (name for name in dir(sqlite3) if name.startswith("SQLITE_"))
    return {getattr(sqlite3, name): name for name in constants if name.split("_")[1] in families}


def from_code(code: int, message: str) -> Exception:
    error = _CLASSES.get(code & 0xFF, sqlite3.DatabaseError)(message)
    if isinstance(error, sqlite3.Error):
        error.sqlite_errorcode = code
        error.sqlite_errorname = _code_names().get(code, "unknown")
    return error


def from_reply(misuse: int, code: int, message: str) -> Exception:
    if misuse == MISUSE_SEVERAL_STATEMENTS:
        return sqlite3.ProgrammingError("You can only execute one statement at a time.")
    if misuse == MISUSE_NOT_A_WRITE:
        return sqlite3.ProgrammingError("executemany() can only execute DML statements.")
    return from_code(code, message)


class NotOwned(Exception):
    """The daemon leaves this database to SQLite."""


def no_first_connection(cause: Error, *, auxiliary: bool) -> Exception:
    if cause.reason == "NOT_OWNED":
        return NotOwned()
    # Hermes keeps a copy of a board for which SQLite has these words, and stops dispatching from it.
    if auxiliary and cause.reason == "NOT_A_DATABASE":
        return from_code(sqlite3.SQLITE_NOTADB, f"file is not a database: {cause}")
    if auxiliary and cause.reason == "STORE_DAMAGED":
        return from_code(sqlite3.SQLITE_CORRUPT, f"database disk image is malformed: {cause}")
    return no_connection(cause, in_doubt=False)


def no_connection(cause: Error, *, in_doubt: bool) -> Exception:
    """For a stream that could not be opened, or opened again."""
    if isinstance(cause, Unavailable):
        outcome = UNKNOWN_OUTCOME if in_doubt else "nothing was written"
        text = f"hermesd is not running or does not answer; {outcome}. Start it with `hermesctl daemon start`"
    elif in_doubt:
        text = f"hermesd can no longer open this database; {UNKNOWN_OUTCOME}. Run `hermesctl doctor`"
    else:
        text = f"unable to open database file: {cause}"
    return from_code(sqlite3.SQLITE_CANTOPEN, text)


def unsupported(feature: str) -> sqlite3.NotSupportedError:
    return sqlite3.NotSupportedError(f"{feature} is not available on a database that hermesd owns")
