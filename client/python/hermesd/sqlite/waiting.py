"""What a connection does every few seconds while the daemon works on its statement."""

import os
import sys
from contextlib import suppress

from hermesd._patience import configured_wait
from hermesd.errors import Error, Unavailable

_BACKING_UP = "backing_up_first"
_LEASE = 120.0

# When each backup that the user has been told about began.
_told: set[float] = set()


def look_into(root: str, path: str) -> None:
    """A statement may take any time, but a daemon that is frozen must not hold Hermes for ever."""
    from hermesd.client import Client

    try:
        findings = Client(root).call("Daemon/ListFindings", timeout=configured_wait(), wait=False)["findings"]
    except Error as error:
        # Any other failure says nothing about the stream, whose own end would have been seen.
        if error.reason == "TIMEOUT":
            raise Unavailable(error.reason, error.message) from None
        return
    # A gateway ends itself if it uses no CPU for long while it starts. Here the daemon uses it instead.
    with suppress(Exception):
        sys.modules["hermes_startup_watchdog"].report_startup_progress(_LEASE, phase="hermesd")
    for finding in findings:
        if finding["id"] == _BACKING_UP and finding["since"] not in _told:
            # Standard error may be closed.
            with suppress(OSError, ValueError):
                if os.path.realpath(os.path.join(root, finding["subject"])) == os.path.realpath(path):
                    _told.add(finding["since"])
                    print(f"hermesd: {finding['message']}", file=sys.stderr, flush=True)
