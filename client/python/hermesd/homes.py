"""Tells from a path which Hermes root and profile it belongs to, and whether a daemon serves it.

One process can work in several homes at once, so nothing here is decided by the environment alone.
"""

import os
from collections.abc import Iterator

STATE = "state.db"
SHARED_STATE = "shared-state.db"
LEDGER = os.path.join("cron", "executions.db")
_DATABASE_NAMES = frozenset({STATE, SHARED_STATE, os.path.basename(LEDGER)})

# A root that was served stays so for this process. Otherwise a restart of the daemon would send
# Hermes back to writing the files itself.
_served: set[str] = set()


class Home:
    """A profile's folder."""

    __slots__ = ("path", "profile", "root")

    def __init__(self, path: str) -> None:
        parent, name = os.path.split(path)
        named = os.path.basename(parent) == "profiles" and _is_profile_name(name)
        self.path = path
        self.root = os.path.dirname(parent) if named else path
        self.profile = name if named else "default"

    def is_served(self) -> bool:
        """Whether the root was set up, or has a daemon running."""
        if self.root in _served:
            return True
        if not os.path.isdir(os.path.join(self.root, "hermesd")):
            return False
        try:
            from hermesd import _native
        except ImportError:  # it came with a copy of the home from another kind of machine
            return False

        if not _native.is_served(self.root):
            return False
        _served.add(self.root)
        return True


def _is_profile_name(name: str) -> bool:
    plain = not name.strip("abcdefghijklmnopqrstuvwxyz0123456789_-")
    return plain and len(name) <= 64 and name[:1].isalnum() and name != "default"


def current() -> Home:
    """The home that this process's environment names."""
    named = os.environ.get("HERMES_HOME", "").strip()
    default = "~/.hermes" + os.environ.get("HERMES_DATA_DIR_SUFFIX", "")
    return Home(os.path.abspath(os.path.expanduser(named or default)))


def served_home(path: str | os.PathLike[str]) -> Home | None:
    """The served home that `path` is, or that holds it directly or in `cron/` or `runtime/`."""
    folder = os.path.abspath(path)
    if not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    folders = [folder]
    if os.path.basename(folder) in ("cron", "runtime"):
        folders.insert(0, os.path.dirname(folder))
    spellings = dict.fromkeys([*folders, *(os.path.realpath(folder) for folder in folders)])
    return next((home for home in map(Home, spellings) if home.is_served()), None)


def owned_database(path: str | os.PathLike[str]) -> tuple[Home, str] | None:
    """If a daemon owns the database at `path`: its home, and its path as seen from there."""
    given, real = os.path.abspath(path), os.path.realpath(path)
    if _DATABASE_NAMES.isdisjoint((os.path.basename(given), os.path.basename(real))):
        return None
    for home in _candidate_homes(given, real):
        names = (STATE, LEDGER, SHARED_STATE) if home.path == home.root else (STATE, LEDGER)
        for database in (os.path.join(home.path, name) for name in names):
            if (database == real or os.path.realpath(database) == real) and home.is_served():
                return home, database
    return None


def _candidate_homes(given: str, real: str) -> Iterator[Home]:
    for path in dict.fromkeys((real, given)):
        folder = os.path.dirname(path)
        yield Home(os.path.dirname(folder) if path.endswith(LEDGER) else folder)
    # A profile's folder can be a link to another disk, and Hermes resolves some paths before it
    # opens them. Such a path no longer shows its root.
    root = current().root
    if os.path.isdir(os.path.join(root, "hermesd")):
        yield Home(root)
        profiles = os.path.join(root, "profiles")
        if os.path.isdir(profiles):
            yield from (Home(os.path.join(profiles, name)) for name in os.listdir(profiles))
