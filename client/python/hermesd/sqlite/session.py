"""One connection's conversation with the daemon, carried across restarts and forks.

A request whose answer is lost is sent again on a new stream, under the same receipt id and sequence
number. The daemon knows from its receipt whether the request had committed, so it happens once.
"""

import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hermesd import homes
from hermesd._native import Link, Reply, Request
from hermesd._patience import persist
from hermesd.errors import Error, Unavailable
from hermesd.sqlite import failures, replay, waiting

_SENDS = 5  # a request that takes the daemon down with it must not do so for ever
_SENDS_OF_BEGIN = 100  # it only waits its turn, so with many writers every crash finds it unanswered
_REPLAYS = 20
_SIGNAL_INTERVAL = 0.1
_PROGRESS_INTERVAL = 0.005
_STALE = 0.05  # after this long unused, check that a stream is alive before trusting a write to it
_SILENCE = 2.0  # after this long without an answer, ask the daemon what it is doing
_RECEIPT_LIFETIME = 3600.0  # the daemon keeps receipts for longer

BEGIN_IMMEDIATE = "BEGIN IMMEDIATE"

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
# Hermes opens some connections for a single operation. Handing their receipt ids on, each with its
# last sequence number, keeps the store to a few receipts a process.
_spare_receipts: list[tuple[str, int]] = []
# For each database: the receipt id of the session here that holds its write slot, and its thread.
_writers: dict[str, tuple[str, int]] = {}


class Session:
    def __init__(self, root: str, path: str, busy_timeout: float, *, auxiliary: bool) -> None:
        self.path = path
        self.in_transaction = False
        self.holds_write_slot = False
        self.total_changes = 0
        self.closed = False
        self.progress: Callable[[], object] | None = None
        self.trace: Callable[[str], object] | None = None
        # The threads whose BEGIN IMMEDIATE may wait for the statement after it; see `hooks/turns.py`.
        self.may_hold_begin: set[int] = set()
        self.begin_is_held = False
        # For the threads that are deleting sessions, whether a person has asked; see `hooks/deletes.py`.
        self.is_asked_to_delete: dict[int, bool] = {}
        self.takes_batches = False
        # The columns and rows that a read is expected to give, by statement and parameters; see `batch.py`.
        self.expectations: dict[object, tuple[tuple[str, ...], list[tuple[Any, ...]]]] = {}
        self._begin_failure: BaseException | None = None
        self._root = root
        self._busy_timeout = busy_timeout
        self.last_insert_rowid = 0
        self._settings: dict[str, str] = {}
        self._transcript = replay.Transcript() if auxiliary else None
        self._is_board = auxiliary and homes.is_board_of_environment(path)
        self._link: Link | None = None
        self._opened = False
        self._last_heard = 0.0
        self._in_doubt = False
        self._lock = threading.RLock()
        self._running = False
        self._receipt, self._sequence = _take_receipt()
        _sessions.add(self)
        try:
            self._open(0)
        except Error as error:
            raise failures.no_first_connection(error, auxiliary=auxiliary) from error

    def hold_begin(self) -> bool:
        """Enters a write transaction without telling the daemon yet, if this thread may."""
        with self._lock:
            if self.in_transaction or threading.get_ident() not in self.may_hold_begin:
                return False
            self.in_transaction = self.begin_is_held = True
            return True

    def run(self, request: Request, *, with_begin: bool = False) -> Reply:
        """Sends a request and returns its reply, which may hold an error from SQLite.

        `with_begin` says that the request carries the BEGIN that is held.
        """
        with self._lock:
            if self._running:
                raise sqlite3.ProgrammingError("The connection is waiting for hermesd in an outer call.")
            if self._in_doubt:
                text = f"the connection to hermesd was lost and {failures.UNKNOWN_OUTCOME}; roll back first"
                raise failures.from_code(sqlite3.SQLITE_ABORT, text)
            self._running = True
            try:
                if self.begin_is_held:
                    reply = self._begin_and_deliver(request, with_begin)
                elif self._transcript is not None:
                    reply = self._deliver_in_whole_transaction(request, self._transcript)
                else:
                    reply = self._deliver(request)
            finally:
                self._running = False
        if self.trace is not None:
            for sql in reply.trace:
                with suppress(Exception):
                    self.trace(sql)
        return reply

    def run_before_begin(self, request: Request) -> Reply:
        """Sends a request ahead of the BEGIN that is held, which stays held."""
        with self._lock:
            self.in_transaction = self.begin_is_held = False
            try:
                return self.run(request)
            finally:
                self.in_transaction = self.begin_is_held = True

    def command(self, sql: str) -> None:
        reply = self.run(Request.execute(sql, [()]))
        if reply.error is not None:
            raise failures.from_code(*reply.error)

    def rollback(self) -> None:
        """Ends the transaction, with or without a daemon: the end of a stream rolls back too."""
        with self._lock:
            if self.begin_is_held:
                self.in_transaction = self.begin_is_held = False
                self._begin_failure = None
            if self.in_transaction and self._link is not None and self._link.is_alive():
                with suppress(sqlite3.OperationalError):
                    self.command("ROLLBACK")
            if self.in_transaction:
                self._disconnect()
                self.in_transaction = self._in_doubt = False

    def interrupt(self) -> None:
        if (link := self._link) is not None:
            link.interrupt(self._sequence)

    def close_cursor(self, cursor: int) -> None:
        """Takes no lock, so the garbage collector may call it at any moment."""
        if (link := self._link) is not None:
            link.close_cursor(cursor)

    def close(self) -> None:
        with self._lock:
            if not self.closed:
                self.closed = True
                self._disconnect()
                _spare_receipts.append((self._receipt, self._sequence))

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.close()

    def _begin_and_deliver(self, request: Request, with_begin: bool) -> Reply:
        if self._begin_failure is not None:
            raise self._begin_failure
        self.in_transaction = self.begin_is_held = False
        try:
            if with_begin:
                reply = self._deliver(request)
                if reply.in_transaction:
                    return reply
                if reply.error and reply.error[0] & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_INTERRUPT):
                    raise failures.from_code(*reply.error)
            # Nothing was written. Sent apart, the two show which of them fails.
            if error := self._deliver(Request.execute(BEGIN_IMMEDIATE, [()])).error:
                raise failures.from_code(*error)
        except BaseException as failure:
            # The caller may pass over a statement's error, as it never would over that of its BEGIN.
            self.in_transaction = self.begin_is_held = True
            self._begin_failure = failure
            raise
        return self._deliver(request)

    def _deliver_in_whole_transaction(self, request: Request, transcript: replay.Transcript) -> Reply:
        """If the daemon has rolled the open transaction back, runs that again first."""
        if not self.in_transaction:
            transcript.start(self.last_insert_rowid, self.total_changes)
        reply = self._deliver(request)
        for _ in range(_REPLAYS):
            if not (replay.is_rolled_back(reply) and transcript.steps):
                break
            if transcript.is_empty_commit(request):
                return self._deliver(Request.execute("ROLLBACK", [()]))
            if self._replay(transcript):
                reply = self._deliver(request)
        transcript.add(request, reply)
        return reply

    def _replay(self, transcript: replay.Transcript) -> bool:
        """Returns whether the transaction stands again. If not, it stays rolled back."""
        self._disconnect()
        self.in_transaction = stands = False
        self.last_insert_rowid, self.total_changes = transcript.counters
        try:
            for request, earlier in transcript.steps:
                reply = self._deliver(request)
                if not replay.is_same(reply, earlier):
                    # Unless the daemon went away again, somebody else has written meanwhile.
                    if not replay.is_rolled_back(reply):
                        transcript.give_up()
                    break
            else:
                stands = True
        finally:
            if not stands:
                self._disconnect()
                self.in_transaction = True
        return stands

    def _deliver(self, request: Request) -> Reply:
        self._sequence += 1
        first_sent: float | None = None
        try:
            if self._link is not None and time.monotonic() - self._last_heard > _STALE and not self._link.is_alive():
                self._disconnect()
            for _ in range(_SENDS_OF_BEGIN if request.sql == BEGIN_IMMEDIATE else _SENDS):
                link = self._link or self._open(0 if first_sent is None else self._sequence)
                if first_sent is None:
                    first_sent = time.time()
                elif time.time() - first_sent > _RECEIPT_LIFETIME:
                    break
                try:
                    return self._note(self._exchange(link, request))
                except Unavailable:
                    self._disconnect()
            raise Unavailable("UNAVAILABLE", "the daemon did not answer")
        except BaseException as error:
            # Also for KeyboardInterrupt: ending the stream stops the statement and frees the write slot.
            self._disconnect()
            self._in_doubt = self.in_transaction and first_sent is not None
            if isinstance(error, Error):
                raise failures.no_connection(error, in_doubt=first_sent is not None) from error
            raise

    def _exchange(self, link: Link, request: Request) -> Reply:
        writer = _writers.get(self.path)
        impatient = writer is not None and writer[0] != self._receipt and writer[1] == threading.get_ident()
        interval = _SIGNAL_INTERVAL if self.progress is None else _PROGRESS_INTERVAL
        flags = (impatient, self.trace is not None, self.is_asked_to_delete.get(threading.get_ident(), False))
        reply = link.send(request, self._sequence, flags, interval)
        heard = time.monotonic()
        while reply is None:
            if self._progress_says_stop():
                link.interrupt(self._sequence)
            if time.monotonic() - heard > _SILENCE:
                waiting.look_into(self._root, self.path)
                heard = time.monotonic()
            reply = link.receive(interval)
        self._last_heard = time.monotonic()
        return reply

    def _progress_says_stop(self) -> bool:
        try:
            return self.progress is not None and bool(self.progress())
        except Exception:
            return True

    def _note(self, reply: Reply) -> Reply:
        self.in_transaction = reply.in_transaction
        self.total_changes = reply.total_changes
        self.last_insert_rowid = reply.last_insert_rowid
        self._settings.update(reply.settings)
        if reply.holds_write_slot:
            self.holds_write_slot = True
            _writers[self.path] = (self._receipt, threading.get_ident())
        elif self.holds_write_slot:
            self._forget_write_slot()
        return reply

    def _forget_write_slot(self) -> None:
        self.holds_write_slot = False
        if _writers.get(self.path, ("", 0))[0] == self._receipt:
            _writers.pop(self.path, None)

    def _open(self, unanswered: int) -> Link:
        if self.closed:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        settings = list(self._settings.items())
        resume = (self.in_transaction, unanswered, settings, self.last_insert_rowid, self.total_changes)
        request = Request.open(
            os.fsencode(self.path), self._busy_timeout, self._receipt, resume if self._opened else None, self._is_board
        )

        def attempt() -> Link:
            # Kept before it is open, so that a fork in between finds it.
            link = self._link = Link(self._root)
            try:
                self.takes_batches = self._exchange(link, request).takes_batches
            except BaseException:
                self._disconnect()
                raise
            return link

        link = persist(self._root, attempt)
        self._opened = True
        # Not loaded means that this process is not Hermes.
        if (hooks := sys.modules.get("hermesd.hooks._registry")) is not None:
            hooks.report(self._root)
        return link

    def _disconnect(self) -> None:
        link, self._link = self._link, None
        self._forget_write_slot()
        if link is not None:
            link.close()

    def _start_over_in_child(self) -> None:
        """The stream and its transaction stay the parent's; the child connects anew when it needs to."""
        self._lock = threading.RLock()
        self._running = False
        if self._transcript is not None:
            self._transcript.give_up()
        self._disconnect()
        self._receipt, self._sequence = _take_receipt()


def _take_receipt() -> tuple[str, int]:
    try:
        return _spare_receipts.pop()
    except IndexError:
        return os.urandom(12).hex(), 0


def _after_fork() -> None:
    _spare_receipts.clear()
    _writers.clear()
    for session in list(_sessions):
        session._start_over_in_child()


os.register_at_fork(after_in_child=_after_fork)
