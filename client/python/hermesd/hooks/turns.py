"""Saves a round trip in each transaction of a turn, while that transaction holds the write slot.

In these methods Hermes does nothing between `BEGIN IMMEDIATE` and its first statement that needs
the lock, so the two can travel together. Any other `BEGIN IMMEDIATE` takes the lock before it returns.
"""

from __future__ import annotations

import functools
from _thread import get_ident

from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_METHODS = ("append_message", "append_messages_batch", "update_token_counts")


def _holding_begin(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = getattr(getattr(self, "_conn", None), "_bridge", None)
        if session is None:
            return method(self, *args, **kwargs)
        session.may_hold_begin.add(get_ident())
        try:
            return method(self, *args, **kwargs)
        finally:
            session.may_hold_begin.discard(get_ident())

    return wrapper


def _install(state: Any) -> None:
    for name in _METHODS:
        if method := getattr(state.SessionDB, name, None):
            setattr(state.SessionDB, name, _holding_begin(method))


HOOKS = [Hook("hermes_state", ("SessionDB", *(f"?SessionDB.{name}(self, *args)" for name in _METHODS)), _install)]
