"""Waits out a restart of the daemon."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from hermesd.errors import Unavailable

T = TypeVar("T")

DEFAULT_WAIT = 20.0
_WAIT_ONCE_GONE = 1.0

# Roots whose daemon did not come back. Hermes makes many calls in a turn, and should not hang on each.
_gone: set[str] = set()


def configured_wait() -> float:
    text = os.environ.get("HERMESD_WAIT", "").strip()
    try:
        return float(text) if text else DEFAULT_WAIT
    except ValueError:
        raise ValueError(f"HERMESD_WAIT must be a number of seconds, not {text!r}") from None


def persist(root: str, attempt: Callable[[], T]) -> T:
    """Repeats `attempt` while the daemon is unavailable."""
    wait = configured_wait()
    deadline = time.monotonic() + (min(wait, _WAIT_ONCE_GONE) if root in _gone else wait)
    pause = 0.005
    while True:
        try:
            result = attempt()
        except Unavailable:
            if not time.monotonic() + pause < deadline:
                _gone.add(root)
                raise
        else:
            _gone.discard(root)
            return result
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
