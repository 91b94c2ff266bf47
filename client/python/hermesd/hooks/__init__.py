"""Changes to Hermes's own functions, for the writes that do not go through `sqlite3.connect`.

Each module here whose name does not start with an underscore exports `HOOKS`. They are all imported
along with the first module of Hermes, so they keep their own imports light. A hook must leave
Hermes's behaviour alone in a home that is not served.
"""

from __future__ import annotations

import os

from hermesd import homes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from hermesd.client import Client

_clients: dict[str, Client] = {}


class Hook:
    """Runs `install(module)` right after Hermes's `module` is imported.

    If the module lacks one of `targets` (dotted attribute names), or `install` raises, the daemon
    raises a finding. `since` is the first `SCHEMA_VERSION` of Hermes known to have the module and its
    targets: an older Hermes may lack them, and in a newer one a missing module is a finding too.
    """

    __slots__ = ("install", "module", "since", "targets")

    def __init__(self, module: str, targets: Sequence[str], install: Callable[[Any], None], since: int = 0) -> None:
        self.module = module
        self.targets = targets
        self.install = install
        self.since = since


def client_for(path: str | os.PathLike[str]) -> tuple[Client, str] | None:
    """A client and the profile's name for a home or a file in it, or None if the home is not served."""
    home = homes.served_home(path)
    return None if home is None else (client_of(home.root), home.profile)


def client_of(root: str) -> Client:
    if root not in _clients:
        from hermesd.client import Client

        _clients[root] = Client(root)
    return _clients[root]
