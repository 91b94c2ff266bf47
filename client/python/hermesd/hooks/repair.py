"""Refuses Hermes's own surgery on the file of an owned database, naming the command that does the job."""

from __future__ import annotations

import functools

from hermesd import homes
from hermesd.hooks import Hook, protect_databases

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
    first = getattr(stock, "__wrapped__", stock).__code__.co_varnames[0]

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


def _install_quarantine(name: str, module: Any) -> None:
    def refuse(home: homes.Home, *args: Any, **kwargs: Any) -> None:
        import sqlite3

        raise sqlite3.DatabaseError(f"state.db has no valid header; run {_command(home, 'sessions repair')}")

    _replace(module, name, refuse)


def _install_creation(state: Any) -> None:
    secure = state._secure_state_db_files

    # Hermes would create an empty file, which the daemon takes for a store that was wiped.
    def without_creating(home: homes.Home, db_path: Any, *args: Any, **kwargs: Any) -> Any:
        return secure(db_path, *args, **kwargs | {"create_main": False})

    _replace(state, "_secure_state_db_files", without_creating)


def _install_update(update: Any) -> None:
    def refuse(home: homes.Home, state_path: Any, snap_state: Any, *args: Any, **kwargs: Any) -> bool:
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
        name, _ = homes.role(*owned)
        words = f"db journal-mode {args.mode}" + ("" if name == "state" else f" --database {name}")
        print(f"hermesd owns this database; run {_command(owned[0], words)}")
        return 1

    command.cmd_set_journal_mode = hooked


def _surgery(module: str, need: str, install: Callable[[Any], None], **releases: int) -> Hook:
    return Hook(module, (need,), install, otherwise=protect_databases, **releases)


def _quarantine(module: str, name: str, **releases: int) -> Hook:
    return _surgery(module, f"{name}(_, *args)", functools.partial(_install_quarantine, name), **releases)


_REPAIR = "repair_state_db_schema(_, *args)"
_UPDATE = "_restore_state_db_from_snapshot(state_path, snap_state, *args)"
_JOURNAL_MODE = ("cmd_set_journal_mode(args)", "hermes_constants:get_hermes_home(...)")
HOOKS = [
    _surgery("hermes_state", _REPAIR, _install_repair, since=16),
    _surgery("hermes_state_repair", _REPAIR, _install_repair, since=30),
    _quarantine("hermes_state", "quarantine_zeroed_state_db", since=25, until=26),
    _quarantine("hermes_state_dbfile", "quarantine_invalid_state_db", since=30),
    _surgery("hermes_cli.update_cmd_maint", _UPDATE, _install_update, since=30),
    Hook("hermes_state", ("_secure_state_db_files(db_path, create_main=, ...)",), _install_creation, since=30),
    Hook("hermes_cli.sessions_cmd_journal_mode", _JOURNAL_MODE, _install_journal_mode, since=31),
]
