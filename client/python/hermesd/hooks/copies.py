"""Keeps the daemon's files out of Hermes's clones and exports of a profile, and out of `hermes backup`.

Most of that needs no hook: the daemon moves its folder to where those copies do not look, and leaves
a link. But Hermes before 0.18 follows the link, an old clone has a copy of the folder, and not every
filesystem allows the move.
"""

from __future__ import annotations

import functools
import os

from hermesd import homes
from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path
    from typing import Any

# One of these tells the daemon's folder from a folder of the user's that has the same name.
_MARKS = ("backups", "config.toml", "owner.json", "seen", "setup.json")


def _is_ours(home: str, parts: Sequence[str]) -> bool:
    """Whether the path with these parts, below `home`, is a file of the daemon's."""
    if any(part.startswith(".hermesd-") for part in parts):  # results of cron runs, and files half written
        return True
    folder = os.path.join(home, "hermesd")
    return parts[0] == "hermesd" and (
        os.path.islink(folder) or any(os.path.exists(os.path.join(folder, mark)) for mark in _MARKS)
    )


class _Shutil:
    """`shutil` as `hermes_cli.profiles` sees it. Every release copies a profile with its `copytree`."""

    def __init__(self, shutil: Any) -> None:
        self._shutil = shutil

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shutil, name)

    def copytree(self, src: Any, dst: Any, symlinks: bool = False, ignore: Any = None, *args: Any, **rest: Any) -> Any:
        home = homes.Home(os.path.abspath(src))
        if os.path.realpath(home.root) != os.path.realpath(homes.current().root):
            return self._shutil.copytree(src, dst, symlinks, ignore, *args, **rest)

        def also_ours(folder: Any, names: list[str]) -> set[str]:
            paths = {name: os.path.relpath(os.path.join(folder, name), src) for name in names if "hermesd" in name}
            ours = {name for name, path in paths.items() if _is_ours(home.path, path.split(os.sep))}
            return ours.union(ignore(folder, names) if ignore else ())

        return self._shutil.copytree(src, dst, symlinks, also_ours, *args, **rest)


def _install_profiles(profiles: Any) -> None:
    profiles.shutil = _Shutil(profiles.shutil)


def _install_backup(backup: Any) -> None:
    stock = backup._should_exclude

    @functools.wraps(stock)
    def should_exclude(rel_path: Path, *args: Any, **kwargs: Any) -> Any:
        parts = rel_path.parts
        depth = 2 if len(parts) > 2 and parts[0] == "profiles" else 0
        if "hermesd" in str(rel_path):
            home = os.path.join(backup.get_default_hermes_root(), *parts[:depth])
            if _is_ours(home, parts[depth:]):
                return True
        return stock(rel_path, *args, **kwargs)

    backup._should_exclude = should_exclude


HOOKS = [
    Hook("hermes_cli.profiles", ("shutil.copytree",), _install_profiles, since=11),
    Hook(
        "hermes_cli.backup",
        ("_should_exclude(rel_path, *args)", "get_default_hermes_root(...)"),
        _install_backup,
        since=11,
    ),
]
