"""Keeps Hermes from waiting for other processes to close an owned database.

Hermes skips pruning, VACUUM and index rebuilds while another process has the file open, and the
daemon always has. What the scan guards against is a second writer, and there is none: the daemon
runs that work in turn with everyone else's, and other processes can only read. The raw file
operations that the scan also guards are taken over by the hooks in `repair` and `restore`.
"""

from __future__ import annotations

import functools

from hermesd import homes
from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _install(holders: Any) -> None:
    scan = holders.foreign_state_db_holders

    @functools.wraps(scan)
    def foreign_state_db_holders(db_path: Any, *args: Any, **kwargs: Any) -> Any:
        return scan(db_path, *args, **kwargs) if homes.owned_database(db_path) is None else []

    holders.foreign_state_db_holders = foreign_state_db_holders


def _install_method(state: Any) -> None:
    """Hermes 0.20.6 and 0.21.0 have the scan in a method."""
    scan = getattr(state.SessionDB, "_foreign_state_db_holders", None)
    if scan is None:
        return

    @functools.wraps(scan)
    def foreign_state_db_holders(self: Any) -> Any:
        return scan(self) if homes.owned_database(self.db_path) is None else []

    state.SessionDB._foreign_state_db_holders = foreign_state_db_holders


HOOKS = [
    Hook("hermes_state_holders", ("foreign_state_db_holders(db_path, *args)",), _install, since=30),
    Hook("hermes_state", ("SessionDB", "?SessionDB._foreign_state_db_holders(self)"), _install_method),
]
