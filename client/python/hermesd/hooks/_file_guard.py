"""Sees Python's file operations before they happen, while Hermes restores, moves or deletes a home.

No lock stops a plain write or rename, and Hermes makes them in the middle of long functions, in a
different way in each release. An audit hook catches them all. It cannot be removed and slows the
interpreter a little, so it is added only when one of these rare operations begins, or when a
hook that would have stopped one does not fit.
"""

import errno
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hermesd import homes

_Observer = Callable[[str, tuple[Any, ...]], None]
_EVENTS = frozenset({"open", "os.remove", "os.rename", "os.truncate", "shutil.rmtree"})

_observer: ContextVar[_Observer | None] = ContextVar("hermesd file observer", default=None)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and (observer := _observer.get()) is not None:
        token = _observer.set(None)
        try:
            observer(event, args)
        finally:
            _observer.reset(token)


@functools.cache
def _start_auditing() -> None:
    sys.addaudithook(_audit)


@contextmanager
def _observing(observer: _Observer) -> Iterator[None]:
    _start_auditing()
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def _changed_paths(event: str, args: tuple[Any, ...]) -> list[str]:
    if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
        return []
    paths = args[:2] if event == "os.rename" else args[:1]
    return [os.fsdecode(path) for path in paths if not isinstance(path, int)]


def _refuse_if_owned(path: str, *, auxiliary_too: bool = True) -> None:
    owned = homes.owned_database(re.sub(r"-(wal|shm|journal)$", "", path))
    if owned is not None and (auxiliary_too or not homes.role(*owned)[1]):
        raise PermissionError(errno.EPERM, "hermesd owns this file; use `hermesctl backup restore`", path)


@functools.cache
def protect_from_now_on() -> None:
    """Makes a rename, removal or truncation of an owned database fail, in every thread.

    Other writable opens pass, since Hermes makes them to lock the file and to set its mode. So does
    anything on an auxiliary database, whose file the daemon follows.
    """

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS and (event != "open" or args[2] & os.O_TRUNC):
            for path in _changed_paths(event, args):
                # A relative path may be from a folder's descriptor, as when Hermes deletes a profile.
                if os.path.isabs(path):
                    _refuse_if_owned(path, auxiliary_too=False)

    sys.addaudithook(refuse)


@contextmanager
def protecting_databases() -> Iterator[None]:
    """Makes a write, rename or removal of an owned database or its side files fail."""

    def refuse(event: str, args: tuple[Any, ...]) -> None:
        for path in _changed_paths(event, args):
            _refuse_if_owned(path)

    with _observing(refuse):
        yield


@contextmanager
def before_moving(folder: str, action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` once, just before `folder` is renamed or its tree removed."""
    pending = [action]
    folder = os.path.realpath(folder)

    def notice(event: str, args: tuple[Any, ...]) -> None:
        if pending and event in ("os.rename", "shutil.rmtree") and os.path.realpath(os.fsdecode(args[0])) == folder:
            action()
            pending.clear()

    with _observing(notice):
        yield
