"""Changes to Hermes's own functions, for the writes that do not go through `sqlite3.connect`.

Each module here whose name does not start with an underscore exports `HOOKS`. They are all imported
along with the first module of Hermes, so they keep their own imports light. A hook must leave
Hermes's behaviour alone in a home that is not served.
"""

from __future__ import annotations

import os
import sys

from hermesd import homes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from hermesd.client import Client

_clients: dict[str, Client] = {}


class Hook:
    """Runs `install(module)` right after Hermes's `module` is imported.

    `needs` names everything of Hermes that the hook replaces, wraps or calls, with its parameters as
    `_fit` describes. If one does not fit, or `install` raises, the module is left as it was, the daemon
    raises a finding, and `otherwise` is called.

    `since` and `until` are the first and the last `SCHEMA_VERSION` of which every release has the module
    and the needs. Other releases may lack them, and that is no finding.
    """

    __slots__ = ("install", "module", "needs", "otherwise", "since", "until")

    def __init__(
        self,
        module: str,
        needs: Sequence[str],
        install: Callable[[Any], None],
        since: int = 0,
        until: int = sys.maxsize,
        otherwise: Callable[[], None] | None = None,
    ) -> None:
        self.module = module
        self.needs = needs
        self.install = install
        self.since = since
        self.until = until
        self.otherwise = otherwise


def schema_version() -> int | None:
    """That of the Hermes in this process, once it has been imported."""
    for name in ("hermes_state_common", "hermes_state"):
        version = getattr(sys.modules.get(name), "SCHEMA_VERSION", None)
        if isinstance(version, int):
            return version
    return None


def protect_databases() -> None:
    """For `otherwise`, where Hermes's own code would replace a database under the daemon."""
    from hermesd.hooks import _file_guard

    _file_guard.protect_from_now_on()


def client_for(path: str | os.PathLike[str]) -> tuple[Client, str] | None:
    """A client and the profile's name for a home or a file in it, or None if the home is not served."""
    home = homes.served_home(path)
    return None if home is None else (client_of(home.root), home.profile)


def client_of(root: str) -> Client:
    if root not in _clients:
        from hermesd.client import Client

        _clients[root] = Client(root)
    return _clients[root]
