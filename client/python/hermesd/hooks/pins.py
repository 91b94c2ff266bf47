"""Keeps the prune of Hermes 0.20.4 and older from deleting pinned conversations.

Later releases spare them unasked. These either have no pins or overlook them, but `hermesctl sessions pin`
works on their stores too.
"""

from __future__ import annotations

import functools

from hermesd import homes
from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The first schema of which every release spares pins.
_SPARING_SCHEMA = 27

# These releases do not pass a pin on when they compress a session, so it is followed to the later parts.
_NOT_PINNED = """ AND id NOT IN (
    WITH RECURSIVE kept(id, end_reason) AS (
        SELECT id, end_reason FROM sessions WHERE pinned
        UNION SELECT part.id, part.end_reason FROM kept JOIN sessions part ON part.parent_session_id = kept.id
        WHERE kept.end_reason = 'compression')
    SELECT id FROM kept)"""


class _View:
    """Stands for another object during one call, so that other threads go on seeing that object unchanged."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _SparingConnection(_View):
    def execute(self, sql: str, *args: Any) -> Any:
        """Up to 0.17, the prune has its selection written out."""
        if sql.startswith("SELECT id FROM sessions"):
            sql += _NOT_PINNED
        return self._real.execute(sql, *args)


class _SparingStore(_View):
    def _prune_filter_where(self, **filters: Any) -> tuple[str, Any]:
        where, parameters = self._real._prune_filter_where(**filters)
        return f"({where}){_NOT_PINNED}", parameters

    def _execute_write(self, write: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
        return self._real._execute_write(lambda conn: write(_SparingConnection(conn)), *args, **kwargs)


def _can_have_pins(db: Any) -> bool:
    if homes.owned_database(db.db_path) is None:
        return False
    with db._lock:
        columns = db._conn.execute("PRAGMA table_info(sessions)").fetchall()
    return any(column[1] == "pinned" for column in columns)


def _sparing(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def sparing(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(_SparingStore(self) if _can_have_pins(self) else self, *args, **kwargs)

    return sparing


def _install(state: Any) -> None:
    selection = getattr(state.SessionDB, "_prune_filter_where", None)
    options = getattr(selection, "__kwdefaults__", None) or {}
    if getattr(state, "SCHEMA_VERSION", _SPARING_SCHEMA) >= _SPARING_SCHEMA or "include_pinned" in options:
        return
    for name in ("prune_sessions", "list_prune_candidates"):
        if hasattr(state.SessionDB, name):
            setattr(state.SessionDB, name, _sparing(getattr(state.SessionDB, name)))


HOOKS = [
    Hook(
        "hermes_state",
        ("SessionDB", "?SessionDB.prune_sessions(self, *args)", "?SessionDB.list_prune_candidates(self, *args)"),
        _install,
    )
]
