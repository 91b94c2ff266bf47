"""Notes which `hermes` the user runs, so that jobs follow an upgrade into a new environment.

The daemon cannot tell by itself: its `PATH` is not the user's.
"""

from __future__ import annotations

import os
import sys

from hermesd import homes
from hermesd.hooks import Hook

# A gateway, a job and whatever they start have the PATH of a Hermes that may since have been replaced.
_SIGNS_OF_A_SERVICE = ("_HERMES_GATEWAY", "HERMES_SUPERVISED_CHILD", "HERMESD_PROGRAM")


def _note(_: object) -> None:
    started = getattr(sys, "argv", None) or [""]
    # The launcher of Hermes's standard install is `python -I -c`.
    is_command = os.path.basename(started[0]) == "hermes" or (started[0] == "-c" and sys.flags.isolated)
    if not is_command or "gateway" in started or any(name in os.environ for name in _SIGNS_OF_A_SERVICE):
        return
    import contextlib
    import shutil

    command = shutil.which("hermes") or (started[0] != "-c" and started[0])
    home = homes.current()
    if command and home.is_served():
        with contextlib.suppress(OSError):
            _save(os.path.join(home.root, "hermesd/hermes-command"), os.fsencode(os.path.abspath(command)))


def _save(path: str, command: bytes) -> None:
    # Under sudo, this is root's Hermes and not that of the home's user.
    if os.stat(os.path.dirname(path)).st_uid != os.geteuid():
        return
    if os.path.exists(path):
        with open(path, "rb") as noted:
            if noted.read() == command:
                return
    staged = f"{path}.{os.getpid()}"
    with open(staged, "wb") as file:
        file.write(command)
    os.replace(staged, path)


HOOKS = [Hook("hermes_constants", (), _note)]
