"""Tells the daemon which deletions a person has asked for. Only those reach the other machines of a sync."""

from __future__ import annotations

import functools
from _thread import get_ident

from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Whether each is a person's delete. The last is a rule that calls the second.
_METHODS = {"delete_session": True, "delete_sessions": True, "prune_never_active_keyed_sessions": False}


def _declaring(method: Callable[..., Any], is_asked: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = getattr(getattr(self, "_conn", None), "_bridge", None)
        if session is None or get_ident() in session.is_asked_to_delete:
            return method(self, *args, **kwargs)
        session.is_asked_to_delete[get_ident()] = is_asked
        try:
            return method(self, *args, **kwargs)
        finally:
            del session.is_asked_to_delete[get_ident()]

    return wrapper


def _install(state: Any) -> None:
    for name, is_asked in _METHODS.items():
        if method := getattr(state.SessionDB, name, None):
            setattr(state.SessionDB, name, _declaring(method, is_asked))


HOOKS = [Hook("hermes_state", ("SessionDB", *(f"?SessionDB.{name}(self, *args)" for name in _METHODS)), _install)]
