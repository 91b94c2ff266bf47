"""Calls to the daemon, with messages as dictionaries. `proto/hermes/v1` is the reference."""

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from hermesd import _native
from hermesd._patience import persist
from hermesd.errors import Error, Unavailable

__all__ = ["Client", "Error", "Stream", "Unavailable", "new_request_id"]

T = TypeVar("T")

_SIGNAL_INTERVAL = 0.1


def new_request_id() -> str:
    """An id that makes a write safe to send again."""
    return os.urandom(16).hex()


class Stream(Iterator[T], Generic[T]):
    """The replies of one call. Closing it, from any thread, cancels the call."""

    def __init__(self, start: "_Start", timeout: float | None) -> None:
        self._start: _Start | None = start
        self._timeout = timeout
        self._call: _native.Call | None = None
        self._closed = False

    def __next__(self) -> T:
        start, self._start = self._start, None
        reply: T = json.loads(self._receive() if start is None else self._begin(start))
        return reply

    def _begin(self, start: "_Start") -> str:
        def attempt() -> str | Unavailable:
            self._call = _native.Call(start.home, start.method, start.request, start.wait)
            try:
                return self._receive()
            except Unavailable as error:
                if error.reason == "CONNECTION_LOST" and not start.repeatable:
                    return error
                raise

        outcome = persist(start.home or "", attempt) if start.wait else attempt()
        if isinstance(outcome, Unavailable):
            raise outcome
        return outcome

    def _receive(self) -> str:
        deadline = None if self._timeout is None else time.monotonic() + self._timeout
        # Only the main thread has to come back for signals. Others sleep until there is news.
        on_main = threading.current_thread() is threading.main_thread()
        while self._call is not None and not self._closed:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                self.close()
                raise Error("TIMEOUT", f"hermesd did not answer within {self._timeout:g} s", "Run `hermesctl doctor`.")
            reply = self._call.receive(min(left or _SIGNAL_INTERVAL, _SIGNAL_INTERVAL) if on_main else left)
            if reply is not None:
                return reply
        raise StopIteration

    def close(self) -> None:
        self._closed = True
        if self._call is not None:
            self._call.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Start:
    def __init__(self, home: str | None, method: str, request: Mapping[str, Any], repeatable: bool, wait: bool) -> None:
        self.home = home
        self.method = method
        self.request = json.dumps(request, allow_nan=False)
        self.repeatable = repeatable or bool(request.get("request_id"))
        self.wait = wait


class Client:
    """A client of the daemon that serves `home`, by default `$HERMES_HOME` or `~/.hermes`.

    It holds no connection between calls, so threads and forked children can share it.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = None if home is None else os.path.abspath(home)

    def call(
        self,
        method: str,
        request: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        idempotent: bool = False,
        wait: bool = True,
    ) -> Any:
        """Calls a method such as `Sessions/ListSessions`, and returns its reply.

        With `wait`, it starts the daemon if the home was set up for that, and waits out a restart.
        If the connection breaks after the request was sent, it is sent again only if it is
        `idempotent` or has a `request_id`.
        """
        with self.stream(method, request, timeout=timeout, idempotent=idempotent, wait=wait) as replies:
            for reply in replies:
                return reply
        raise Unavailable("CONNECTION_LOST", "the daemon sent no reply")

    def stream(
        self,
        method: str,
        request: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        idempotent: bool = False,
        wait: bool = True,
    ) -> Stream[Any]:
        """Like `call`, for any number of replies. It begins with the first `next`; `timeout` is for each."""
        return Stream(_Start(self._home, method, request or {}, idempotent, wait), timeout)
