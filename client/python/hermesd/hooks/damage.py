"""Tells the daemon when one of Hermes's read-only connections meets corruption.

Those connections are Hermes's own, so the daemon would go on writing to the file unawares.
"""

from __future__ import annotations

import contextlib
import functools

from hermesd.errors import Error
from hermesd.hooks import Hook, client_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def _install(state: Any) -> None:
    import sqlite3

    lend = state.SessionDB._read_ctx

    @contextlib.contextmanager
    @functools.wraps(lend)
    def _read_ctx(self: Any) -> Iterator[Any]:
        try:
            with lend(self) as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                _report(self.db_path)
            raise

    state.SessionDB._read_ctx = _read_ctx


def _report(database: str) -> None:
    if served := client_for(database):
        client, profile = served
        # Hermes must get SQLite's error, whatever becomes of the report.
        with contextlib.suppress(Error):
            client.call("Sql/ReportDamage", {"profile": profile}, timeout=5, wait=False)


HOOKS = [Hook("hermes_state", ("SessionDB._read_ctx(self)",), _install, since=25)]
