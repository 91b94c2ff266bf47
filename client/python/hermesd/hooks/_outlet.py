"""Carries one home's gateway record to the daemon, without making the gateway wait for a disk or a restart."""

from __future__ import annotations

import atexit
import json
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hermesd.errors import Error, Unavailable
from hermesd.hooks._json import strict_json

if TYPE_CHECKING:
    from hermesd.client import Client

Record = dict[str, Any]

EXIT_WAIT = 2.0
_CALL_WAIT = 1.0
# Longer than the daemon waits before it writes, so that confirming a write causes none.
_CONFIRM_AFTER = 1.0

_log = logging.getLogger("hermesd")


class Outlet:
    """Keeps what it published until the daemon has it on disk, and sends it again if the daemon restarts."""

    def __init__(self, client: Client, profile: str) -> None:
        self._client = client
        self._profile = profile
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._known: Record | None = None
        self._unconfirmed: Record = {}
        self._updates = 0
        self._reachable = True
        self._stamped = False
        self._confirming = False
        atexit.register(self._at_exit)

    def read(self, from_file: Callable[[], Record | None]) -> Record | None:
        """The daemon's record, with this process's updates."""
        with self._lock:
            if self._reachable:
                try:
                    answer = self._call("GetGateway", {})
                    self._known = json.loads(answer.get("record_json") or "{}")
                except Error:
                    self._known = None if not self._unconfirmed else self._known
            known = (from_file() or {}) if self._known is None else self._known
            record: Record = json.loads(json.dumps({**known, **self._unconfirmed}))
            return record or None

    def publish(self, fields: Record, *, last: bool = False) -> None:
        """Returns at once, unless this is the process's `last` word: that gets a short wait for the disk."""
        with self._lock:
            self._unconfirmed.update(json.loads(strict_json(fields)))
            self._updates += 1
            self._stamped = last
            if not self._confirming:
                self._confirming = True
                threading.Thread(target=self._confirm, name="hermesd-status", daemon=True).start()
            if self._reachable:
                self._send()
        if last:
            self.flush(EXIT_WAIT)

    def flush(self, timeout: float) -> bool:
        """Whether every update so far reached the disk within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        with self._lock:
            updates = self._updates
            if not self._unconfirmed:
                return True
            if not self._send():
                return False
        left = max(deadline - time.monotonic(), 0)
        try:
            flushed = bool(self._call("FlushGateway", {"timeout_seconds": left}, left).get("flushed"))
        except Error:
            return False
        with self._lock:
            if flushed and updates == self._updates:
                self._known = {**(self._known or {}), **self._unconfirmed}
                self._unconfirmed = {}
        return flushed

    def _send(self) -> bool:
        try:
            self._call("PublishGateway", {"fields_json": json.dumps(self._unconfirmed), "caller_pid": self._pid})
        except Error as error:
            if not isinstance(error, Unavailable) and error.reason not in ("UNAVAILABLE", "CANCELLED", "TIMEOUT"):
                self._unconfirmed = {}
                raise OSError(f"hermesd refused the gateway's status: {error}") from error
            if self._reachable:
                _log.warning("the gateway's status is kept until hermesd answers: %s", error)
            self._reachable = False
        else:
            self._reachable = True
        return self._reachable

    def _call(self, method: str, request: Record, longer: float = 0) -> Record:
        request = {"profile": self._profile, **request}
        answer: Record = self._client.call(f"Status/{method}", request, timeout=_CALL_WAIT + longer, wait=False)
        return answer

    def _confirm(self) -> None:
        while True:
            updates = self._updates
            time.sleep(_CONFIRM_AFTER)
            try:
                if not self._reachable:
                    # Outside the lock, since this waits out a restart and may start the daemon.
                    self._client.call("Status/GetGateway", {"profile": self._profile}, timeout=_CALL_WAIT)
                if updates == self._updates or not self._reachable:
                    self.flush(EXIT_WAIT)
            except (Error, OSError) as error:
                _log.debug("the gateway's status is not confirmed yet: %s", error)
            with self._lock:
                if not self._unconfirmed:
                    self._confirming = False
                    return

    def _at_exit(self) -> None:
        if os.getpid() == self._pid and not self._stamped:
            self.flush(EXIT_WAIT)
