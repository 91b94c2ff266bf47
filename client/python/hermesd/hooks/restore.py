"""Hands the databases and cron jobs in `hermes import` and in a snapshot restore to the daemon.

Hermes would write over the live files. The daemon checks the copy, keeps a backup of what it
replaces and switches every client over; Hermes then restores the other files as it always does.
"""

from __future__ import annotations

import functools
import importlib.util

from hermesd import homes
from hermesd.hooks import Hook, protect_databases

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _guarded(operation: Any) -> Any:
    @functools.wraps(operation)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        from hermesd.hooks import _file_guard

        with _file_guard.protecting_databases():
            return operation(*args, **kwargs)

    return hooked


def _install_guard(backup: Any) -> None:
    """Apart from the hooks below, so that a Hermes which they do not fit still damages nothing."""
    backup.run_import = _guarded(backup.run_import)
    backup.restore_quick_snapshot = _guarded(backup.restore_quick_snapshot)


def _install_update_guard(update: Any) -> None:
    """Hermes 0.20 and 0.21.0 copy a snapshot over a damaged store from the middle of `hermes update`."""
    # Later releases do that in a function of its own, which `repair` hooks.
    if importlib.util.find_spec("hermes_cli.update_cmd_maint") is None:
        update._cmd_update_impl = _guarded(update._cmd_update_impl)


def _install_import(backup: Any) -> None:
    stock, detect_prefix = backup.run_import, backup._detect_prefix
    # Older releases import into the root, newer ones into the selected profile.
    into_root = "get_default_hermes_root" in stock.__code__.co_names

    def target() -> str:
        return str(backup.get_default_hermes_root() if into_root else backup.get_hermes_home())

    # Hermes calls this on the open archive just before it lists what to extract.
    @functools.wraps(detect_prefix)
    def hide_members(archive: Any) -> Any:
        from hermesd.hooks import _restoring

        prefix = detect_prefix(archive)
        kept = _restoring.members_for_hermes(archive, prefix, target())
        archive.namelist = lambda: kept
        return prefix

    @functools.wraps(stock)
    def run_import(args: Any) -> Any:
        from hermesd.hooks import _restoring

        return stock(_restoring.import_owned(args, target(), backup._validate_backup_zip, detect_prefix))

    backup._detect_prefix, backup.run_import = hide_members, run_import


def _install_snapshot(backup: Any) -> None:
    stock = backup.restore_quick_snapshot

    @functools.wraps(stock)
    def restore_quick_snapshot(snapshot_id: str, hermes_home: Any = None) -> Any:
        path = hermes_home or backup.get_hermes_home()
        home = homes.served_home(path)
        if home is None:
            return stock(snapshot_id, hermes_home)
        from hermesd.hooks import _restoring

        snapshots = backup._quick_snapshot_root(path)
        return _restoring.restore_snapshot(home, snapshots, snapshot_id, lambda name: stock(name, hermes_home))

    backup.restore_quick_snapshot = restore_quick_snapshot


_MODULE = "hermes_cli.backup"
_IMPORT = (
    "run_import(args)",
    "_detect_prefix(_)",
    "_validate_backup_zip(_, ...)",
    "get_default_hermes_root(...)",
    "get_hermes_home(...)",
)
_SNAPSHOT = (
    "restore_quick_snapshot(snapshot_id, hermes_home)",
    "_quick_snapshot_root(hermes_home, ...)",
    "get_hermes_home(...)",
)
_GUARDED = ("run_import(*args)", "restore_quick_snapshot(*args)")
HOOKS = [
    Hook(_MODULE, _IMPORT, _install_import, since=11),
    Hook(_MODULE, _SNAPSHOT, _install_snapshot, since=11),
    Hook(_MODULE, _GUARDED, _install_guard, since=11, otherwise=protect_databases),
    Hook("hermes_cli.update_cmd", ("_cmd_update_impl(*args)",), _install_update_guard, since=25, until=26),
]
