"""Refuses Hermes's own surgery on the file of an owned database, naming the command that does the job."""

from __future__ import annotations

import functools

from hermesd import homes
from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _command(home: homes.Home, words: str) -> str:
    profile = "" if home.profile == "default" else f"-p {home.profile} "
    return f"`hermesctl {profile}{words}`"


def _replace(module: Any, name: str, instead: Callable[..., Any]) -> None:
    """For a function whose first argument is a database: if it is owned, call `instead(home, ...)`."""
    stock = getattr(module, name)
    first = stock.__code__.co_varnames[0]

    @functools.wraps(stock)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        owned = homes.owned_database(args[0] if args else kwargs[first])
        return stock(*args, **kwargs) if owned is None else instead(owned[0], *args, **kwargs)

    setattr(module, name, hooked)


def _install_repair(state: Any) -> None:
    def refuse(home: homes.Home, *args: Any, **kwargs: Any) -> dict[str, object]:
        error = f"hermesd owns this database; run {_command(home, 'sessions repair')}"
        return {"repaired": False, "strategy": None, "backup_path": None, "error": error}

    # Newer releases define it in hermes_state_repair, and import it into hermes_state already hooked.
    if not hasattr(state.repair_state_db_schema, "__wrapped__"):
        _replace(state, "repair_state_db_schema", refuse)


def _install_quarantine(dbfile: Any) -> None:
    def refuse(home: homes.Home, *args: Any, **kwargs: Any) -> None:
        import sqlite3

        raise sqlite3.DatabaseError(f"state.db has no valid header; run {_command(home, 'sessions repair')}")

    _replace(dbfile, "quarantine_invalid_state_db", refuse)


def _install_creation(state: Any) -> None:
    secure = state._secure_state_db_files

    # Hermes would create an empty file, which the daemon takes for a store that was wiped.
    def without_creating(home: homes.Home, db_path: Any, **kwargs: Any) -> Any:
        return secure(db_path, **kwargs | {"create_main": False})

    _replace(state, "_secure_state_db_files", without_creating)


def _install_update(update: Any) -> None:
    def refuse(home: homes.Home, state_path: Any, snap_state: Any) -> bool:
        raise OSError(f"hermesd owns this database; run {_command(home, f'backup restore {snap_state}')}")

    _replace(update, "_restore_state_db_from_snapshot", refuse)


def _install_journal_mode(command: Any) -> None:
    stock = command.cmd_set_journal_mode

    @functools.wraps(stock)
    def hooked(args: Any) -> Any:
        from hermes_constants import get_hermes_home

        owned = homes.owned_database(getattr(args, "db", None) or get_hermes_home() / homes.STATE)
        if owned is None:
            return stock(args)
        print(f"hermesd owns this database; run {_command(owned[0], f'db journal-mode {args.mode}')}")
        return 1

    command.cmd_set_journal_mode = hooked


HOOKS = [
    Hook("hermes_state", ("repair_state_db_schema",), _install_repair, since=22),
    Hook("hermes_state_repair", ("repair_state_db_schema",), _install_repair, since=31),
    Hook("hermes_state_dbfile", ("quarantine_invalid_state_db",), _install_quarantine, since=31),
    Hook("hermes_state", ("_secure_state_db_files",), _install_creation, since=31),
    Hook("hermes_cli.update_cmd_maint", ("_restore_state_db_from_snapshot",), _install_update, since=31),
    Hook("hermes_cli.sessions_cmd_journal_mode", ("cmd_set_journal_mode",), _install_journal_mode, since=31),
]
