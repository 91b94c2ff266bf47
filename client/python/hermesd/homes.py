"""Tells from a path which Hermes root and profile it belongs to, and whether a daemon serves it.

One process can work in several homes at once, so nothing here is decided by the environment alone.
"""

import os
from collections.abc import Iterator

STATE = "state.db"

# A database lies at most this many folders below its home, as in kanban/boards/NAME.
_DEEPEST = 3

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
    """If a daemon owns the database at `path`: its home, and its path as seen from there.

    Where it lies outside that home, the daemon may yet answer that it does not.
    """
    given, real = os.path.abspath(path), os.path.realpath(path)
    for home, database in _candidates(given, real):
        if database == real or os.path.realpath(database) == real:
            return home, database
    return None


def role(home: Home, database: str) -> tuple[str, bool]:
    """What `hermesctl` calls an owned database, and whether it is auxiliary."""
    from hermesd import _native

    return _native.role(os.path.relpath(database, home.path), home.path == home.root) or (database, True)


def is_board_of_environment(path: str) -> bool:
    """Whether Hermes's variables make a kanban board of this path, wherever it is."""
    pinned, base = (os.environ.get(name, "").strip() for name in ("HERMES_KANBAN_DB", "HERMES_KANBAN_HOME"))
    boards = [os.path.expanduser(pinned)] if pinned else []
    if base:
        from hermesd import _native

        base = os.path.expanduser(base)
        boards += [os.path.join(base, place) for place in _native.places(base, True) if place.endswith("kanban.db")]
    return os.path.realpath(path) in map(os.path.realpath, boards)


def _candidates(given: str, real: str) -> Iterator[tuple[Home, str]]:
    """Owned databases that may be this file. Where the ways to a file lead to several daemons, the first has it."""
    yield from _in_its_place(real)
    if os.path.exists(real + ".hermesd"):
        yield from _claimed(real)
    if given != real:
        yield from _in_its_place(given)
    root = Home(current().root)
    if not root.is_served():
        return
    from hermesd import _native

    # A profile's folder can be a link to another disk, and Hermes resolves some paths before it
    # opens them. Such a path no longer shows its root.
    if os.path.basename(given) in _native.DATABASE_NAMES or os.path.basename(real) in _native.DATABASE_NAMES:
        profiles = os.path.join(root.path, "profiles")
        names = filter(_is_profile_name, os.listdir(profiles)) if os.path.isdir(profiles) else ()
        for home in (root, *(Home(os.path.join(profiles, name)) for name in names)):
            yield from ((home, os.path.join(home.path, place)) for place in _native.places(home.path, home is root))
    if is_board_of_environment(real):
        yield root, real


def _in_its_place(database: str) -> Iterator[tuple[Home, str]]:
    folder = database
    for _ in range(_DEEPEST + 1):
        home = Home(folder := os.path.dirname(folder))
        if home.is_served():
            from hermesd import _native

            below = os.path.relpath(database, folder)
            if below.isascii() and _native.role(below, home.path == home.root):
                yield home, database


def _claimed(database: str) -> Iterator[tuple[Home, str]]:
    try:
        from hermesd import _native
    except ImportError:  # as in `Home.is_served`
        return
    if (root := _native.claimant(database)) and Home(root).is_served():
        yield Home(root), database
