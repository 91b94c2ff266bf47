"""Puts the bridge's classes under those that a program asks for."""

import sqlite3
from abc import ABCMeta
from typing import Any

from hermesd.sqlite.cursor import Cursor

_STOCK_CURSOR = sqlite3.Cursor

_grafts: dict[type, type] = {}


def graft(factory: Any, ours: type) -> Any:
    """A subclass of `factory` whose `super()` calls reach our class before `sqlite3`'s."""
    if issubclass(ours, factory):
        return ours
    if issubclass(factory, ours):
        return factory
    if factory not in _grafts:
        _grafts[factory] = type(factory)(factory.__name__, (factory, ours), {"__module__": factory.__module__})
    return _grafts[factory]


def replace_cursor_class(bridged: type) -> None:
    """Makes `sqlite3.Cursor(connection)` work for a connection of the class `bridged`.

    The real class would run its statements in C, past the daemon. Its stand-in makes real cursors for
    other connections, and counts every cursor as an instance.
    """

    class Chooser(ABCMeta):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], bridged):
                return type.__call__(graft(cls, Cursor), *args, **kwargs)
            return type.__call__(_STOCK_CURSOR if cls is stand_in else cls, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return issubclass(type(instance), cls)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, _STOCK_CURSOR) if cls is stand_in else super().__subclasscheck__(subclass)

    stand_in = Chooser("Cursor", (_STOCK_CURSOR,), {"__module__": "sqlite3"})
    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["Cursor"] = stand_in
