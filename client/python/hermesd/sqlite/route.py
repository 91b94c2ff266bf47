"""Decides whether a call to `sqlite3.connect` goes to the daemon or to SQLite."""

from __future__ import annotations

import os

from hermesd import homes

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Callable
    from typing import Any


def connect(
    stock: Callable[..., sqlite3.Connection], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> sqlite3.Connection:
    refused_by = None
    # A daemon that does not own the database may have lost it to another just now.
    while (found := destination(args[0] if args else kwargs.get("database"))) and found[0].root != refused_by:
        from hermesd.sqlite import connection, failures

        try:
            return connection.open_connection(args, kwargs)
        except failures.NotOwned:
            if refused_by is not None:
                break
            refused_by = found[0].root
    return stock(*args, **kwargs)


def destination(database: object) -> tuple[homes.Home, str] | None:
    """The home and path of the owned database that opening `database` could write to."""
    if not isinstance(database, (str, bytes, os.PathLike)):
        return None
    path: str | None = os.fsdecode(database)
    # Whatever `uri=` says: many builds of SQLite read URIs regardless.
    if path and path.startswith("file:"):
        path = _writable_path(path)
    if not path or path == ":memory:" or "\0" in path:
        return None
    return homes.owned_database(path)


def _writable_path(uri: str) -> str | None:
    from urllib.parse import parse_qsl, unquote

    location, _, query = uri.removeprefix("file:").partition("#")[0].partition("?")
    if location.startswith("//"):
        location = "/" + location[2:].partition("/")[2]
    path = unquote(location, errors="surrogateescape")
    mode = dict(parse_qsl(query)).get("mode")
    # A read-only connection stays in this process, where it can call Python functions and back up.
    if mode in ("ro", "memory") or (mode == "rw" and not os.path.exists(path)):
        return None
    return path
