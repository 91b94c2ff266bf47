"""Has the daemon write `runtime/active_sessions.json`, and say which of its leases still have a process.

Hermes keeps its own rules and its own file lock, so bridged processes, unbridged ones and the daemon
all exclude each other.
"""

from __future__ import annotations

import functools
import os
import time

from hermesd.errors import Error
from hermesd.hooks import Hook, client_for
from hermesd.hooks._json import strict_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

    from hermesd.client import Client

    Entry = dict[str, Any]

_FILE = "active_sessions.json"
_CALL_WAIT = 10.0
# The daemon rewrites the file when a lease ends, so its answer holds for as long as the entries are the same.
# In case the daemon has gone, Hermes's own probe of the processes confirms the answer this often.
_ANSWER_LIFE = 30.0

_answers: dict[Path, tuple[list[Entry], float, set[str]]] = {}


class _Held(dict[str, object]):
    """An entry whose process runs, or is out of the daemon's sight."""


class _Ended(dict[str, object]):
    """An entry whose process is gone."""


def _namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _served(path: Path) -> tuple[Client, str] | None:
    return client_for(path) if path.name == _FILE else None


def _held_ids(path: Path, *, wait: bool) -> set[str] | None:
    """None if the daemon cannot say."""
    served = _served(path)
    if served is None:
        return None
    client, profile = served
    request = {"profile": profile, "session_leases_only": True}
    try:
        answer = client.call("Leases/ListLeases", request, timeout=_CALL_WAIT, idempotent=True, wait=wait)
    except Error:
        return None
    return {lease.get("lease_id", "") for lease in answer.get("leases", ())}


def _id(entry: Entry) -> str:
    return str(entry.get("lease_id") or "")


def _recent_held_ids(path: Path, entries: list[Entry], probe: Callable[[list[Entry]], list[Entry]]) -> set[str] | None:
    """`entries` were read before this call, so one that the daemon does not list has ended."""
    import copy

    answer = _answers.get(path)
    known = answer[2] if answer is not None and answer[0] == entries else None
    if answer is not None and known is not None and time.monotonic() < answer[1] + _ANSWER_LIFE:
        return known
    confirmed = known is not None and known == set(map(_id, probe(entries)))
    held = known if confirmed else _held_ids(path, wait=False)
    if held is not None:
        _answers[path] = (copy.deepcopy(entries), time.monotonic(), held)
    return held


def _judge(entries: list[Entry], held: set[str]) -> list[Entry]:
    """Marks the entries, but for those that this process can see and the daemon cannot."""

    def judge(entry: Entry) -> Entry:
        note = entry.get("hermesd_holder")
        if isinstance(note, dict) and note.get("seen_pid") is None and note.get("pid_namespace") == _namespace():
            return entry
        return _Held(entry) if _id(entry) in held else _Ended(entry)

    return [judge(entry) for entry in entries]


def _install(module: Any) -> None:
    read_file, write_file, probe = module._read_entries, module._write_entries, module._prune_dead
    locked_snapshot = module.active_session_registry_snapshot
    strictly = {"strict": True} if "strict" in (read_file.__kwdefaults__ or ()) else {}

    @functools.wraps(read_file)
    def read(path: Path, *args: Any, **options: Any) -> Any:
        # Asked first: the answer also waits for a write whose caller died with the lock.
        held = _held_ids(path, wait=True)
        entries = read_file(path, *args, **options)
        return entries if held is None else _judge(entries, held)

    @functools.wraps(probe)
    def prune(entries: list[Entry], *args: Any, **options: Any) -> list[Entry]:
        alive = (entry for entry in entries if not isinstance(entry, _Ended))
        return [entry for entry in alive if isinstance(entry, _Held) or probe([entry], *args, **options)]

    @functools.wraps(write_file)
    def write(path: Path, entries: list[Entry]) -> None:
        served = _served(path)
        if served is None:
            write_file(path, entries)
            return
        client, profile = served
        caller = {"caller_pid": os.getpid(), "pid_namespace": _namespace()}
        request = {"profile": profile, "entries_json": strict_json(entries), **caller}
        try:
            client.call("Leases/ReplaceLeases", request, timeout=_CALL_WAIT, idempotent=True)
        except Error as error:
            raise OSError(f"hermesd did not store the session leases: {error}") from error

    @functools.wraps(locked_snapshot)
    def snapshot(registry_home: str | Path | None = None, **options: Any) -> Any:
        """Hermes polls this. While nothing changes it takes no lock, makes no call and rarely probes."""
        home = () if registry_home is None else (registry_home,)
        path = module._state_path(*home)
        if _served(path) is None:
            return locked_snapshot(*home, **options)
        entries = read_file(path, **strictly)
        if entries and (held := _recent_held_ids(path, entries, probe)) is not None:
            entries = _judge(entries, held)
        return [dict(entry) for entry in prune(entries, **options)]

    module._read_entries, module._write_entries, module._prune_dead = read, write, prune
    module.active_session_registry_snapshot = snapshot


_NEEDS = (
    "_read_entries(path, ...)",
    "_write_entries(path, entries)",
    "_prune_dead(entries, ...)",
    "_state_path(registry_home?)",
    "active_session_registry_snapshot(registry_home?, strict?)",
)
HOOKS = [Hook("hermes_cli.active_sessions", _NEEDS, _install, since=16)]
