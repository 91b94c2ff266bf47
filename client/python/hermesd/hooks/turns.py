"""Saves round trips in the transactions of a turn.

In these methods Hermes does nothing between `BEGIN IMMEDIATE` and its first statement that needs the lock, so the
two can travel together. Any other `BEGIN IMMEDIATE` takes the lock before it returns. Most of them can even be sent
whole; see `sqlite/batch.py`.
"""

from __future__ import annotations

import functools
from _thread import get_ident

from hermesd.hooks import Hook, schema_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Whether each can be sent whole. `append_messages_batch` keeps the new ids in its caller's messages.
_METHODS = {"append_message": True, "append_messages_batch": False, "update_token_counts": True}

# The last schema whose releases are known to suit that.
_NEWEST_SCHEMA = 31

# `update_token_counts` first makes sure that the session exists, in a transaction whose result it ignores.
_PRELUDE = "._insert_session_row.<locals>._do"


class _Call:
    """A method that can be sent whole is running."""

    def __init__(self, db: Any) -> None:
        self.db = db
        self.prelude: Callable[[Any], Any] | None = None


_calls: dict[int, _Call] = {}


def _holding_begin(method: Callable[..., Any], is_whole: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        session, thread = getattr(getattr(self, "_conn", None), "_bridge", None), get_ident()
        if session is None or thread in session.may_hold_begin:
            return method(self, *args, **kwargs)
        call = _Call(self)
        session.may_hold_begin.add(thread)
        if is_whole:
            _calls[thread] = call
        try:
            result = method(self, *args, **kwargs)
        finally:
            _calls.pop(thread, None)
            session.may_hold_begin.discard(thread)
        if call.prelude is not None:
            self._execute_write(call.prelude)
        return result

    return wrapper


def _sending_whole(execute_write: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(execute_write)
    def wrapper(self: Any, fn: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
        call = _calls.get(get_ident())
        if call is None or call.db is not self:
            return execute_write(self, fn, *args, **kwargs)
        prelude, call.prelude = call.prelude, None
        if prelude is None and getattr(fn, "__qualname__", "").endswith(_PRELUDE):
            call.prelude = fn
            return None
        from hermesd.sqlite import batch

        def both(conn: Any) -> Any:
            if prelude is not None:
                prelude(conn)
            return fn(conn)

        def write(conn: Any) -> Any:
            return both(conn) if getattr(conn, "_bridge", None) is None else batch.run(conn, both)

        return execute_write(self, write, *args, **kwargs)

    return wrapper


def _install(state: Any) -> None:
    db = state.SessionDB
    is_known = 0 < (schema_version() or 0) <= _NEWEST_SCHEMA and hasattr(db, "_execute_write")
    if is_known:
        db._execute_write = _sending_whole(db._execute_write)
    for name, is_whole in _METHODS.items():
        if method := getattr(db, name, None):
            setattr(db, name, _holding_begin(method, is_whole and is_known))


_NEEDS = ("SessionDB", "?SessionDB._execute_write(self, fn, *args)")
HOOKS = [Hook("hermes_state", (*_NEEDS, *(f"?SessionDB.{name}(self, *args)" for name in _METHODS)), _install)]
