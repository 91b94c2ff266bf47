"""Sends Hermes's reads and writes of `gateway_state.json` to the daemon."""

from __future__ import annotations

import functools
import os
import time

from hermesd.hooks import Hook, client_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

    from hermesd.hooks._outlet import Outlet, Record

_FILE = "gateway_state.json"
_LONGEST_WAIT = 30.0
# A gateway may leave through `os._exit` right after it records one of these.
_LAST_STATES = ("stopped", "startup_failed")
# Sent with every update. Any other key may be another program's, and is sent only when this process changes it.
_GATEWAY_KEYS = frozenset(
    {"pid", "kind", "argv", "start_time", "gateway_state", "exit_reason", "restart_requested", "active_agents"}
    | {"platforms", "served_profiles", "updated_at"}
)

_outlets: dict[str, Outlet] = {}
# For each file, the record as this process first read it or last wrote it.
_baselines: dict[str, Record] = {}
os.register_at_fork(after_in_child=_outlets.clear)


def _outlet(path: str | os.PathLike[str]) -> Outlet | None:
    """None for any other file, and in a home that is not served. Only the first call looks at the disk."""
    name = os.fspath(path)
    if name not in _outlets and os.path.basename(name) == _FILE and (served := client_for(name)) is not None:
        from hermesd.hooks._outlet import Outlet

        _outlets.setdefault(name, Outlet(*served))
    return _outlets.get(name)


def _copy(record: Record) -> Record:
    import copy

    return copy.deepcopy(record)


def _hook_gateway(module: Any) -> None:
    read_file, write_file = module._read_json_file, module._write_json_file

    @functools.wraps(read_file)
    def read(path: Path, *arguments: Any, **options: Any) -> Any:
        outlet = _outlet(path)
        if outlet is None:
            return read_file(path, *arguments, **options)
        record = outlet.read(lambda: read_file(path, *arguments, **options))
        if os.fspath(path) not in _baselines:
            _baselines[os.fspath(path)] = _copy(record or {})
        return record

    @functools.wraps(write_file)
    def write(path: Path, payload: Record) -> Any:
        outlet = _outlet(path)
        if outlet is None:
            return write_file(path, payload)
        before = _baselines.get(os.fspath(path), {})
        is_new = any(payload.get(key) != before.get(key) for key in ("pid", "start_time"))
        if is_new and payload.get("gateway_state") == "starting" and payload.get("served_profiles"):
            # They are the last gateway's, and a gateway of 0.19 that serves one profile never clears them.
            payload = {**payload, "served_profiles": []}
        _baselines[os.fspath(path)] = _copy(payload)
        fields = {key: value for key, value in payload.items() if key in _GATEWAY_KEYS or before.get(key, ...) != value}
        return outlet.publish(fields, last=payload.get("gateway_state") in _LAST_STATES)

    module._read_json_file, module._write_json_file = read, write


def _hook_writer(module: Any) -> None:
    """Newer Hermes writes on a thread, and lets callers wait until the file has their update."""
    wait_for_thread = module._RuntimeStatusWriter.wait

    @functools.wraps(wait_for_thread)
    def wait(self: Any, generation: int, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (_LONGEST_WAIT if timeout is None else timeout)
        if not wait_for_thread(self, generation, timeout=timeout):
            return False
        return all(outlet.flush(max(deadline - time.monotonic(), 0)) for outlet in list(_outlets.values()))

    module._RuntimeStatusWriter.wait = wait


def _hook_supervisor(module: Any) -> None:
    write_file = module._write_gateway_desired_state

    @functools.wraps(write_file)
    def write(name: str, desired_state: str) -> None:
        home = module._profile_dir_for_gateway_service(name)
        outlet = _outlet(home / _FILE) if home.is_dir() else None
        if outlet is None:
            write_file(name, desired_state)
        else:
            outlet.publish({"desired_state": desired_state, "updated_at": int(time.time())}, last=True)

    module._write_gateway_desired_state = write


def _hook_container_boot(module: Any) -> None:
    seed_file = module._maybe_migrate_legacy_gateway_run_state

    @functools.wraps(seed_file)
    def seed(hermes_home: Path, *, dry_run: bool, **options: Any) -> Any:
        outlet = _outlet(hermes_home / _FILE)
        state = seed_file(hermes_home, dry_run=dry_run or outlet is not None, **options)
        if state is not None and outlet is not None and not dry_run:
            origin = {"timestamp": int(time.time()), "migrated_from": "legacy-container-cmd"}
            outlet.publish({"gateway_state": state, "desired_state": state, **origin}, last=True)
        return state

    module._maybe_migrate_legacy_gateway_run_state = seed


def _hook_utils(module: Any) -> None:
    """Some commands edit the record and store it with Hermes's general JSON writer."""
    write_file = module.atomic_json_write

    @functools.wraps(write_file)
    def write(path: str | Path, data: Any, *arguments: Any, **options: Any) -> Any:
        outlet = _outlet(path)
        if outlet is None:
            return write_file(path, data, *arguments, **options)
        return outlet.publish(data, last=True)

    module.atomic_json_write = write


_SUPERVISOR = ("_write_gateway_desired_state(name, desired_state)", "_profile_dir_for_gateway_service(_, ...)")
_BOOT = ("_maybe_migrate_legacy_gateway_run_state(hermes_home, container_argv=, dry_run=)",)
HOOKS = [
    Hook("gateway.status", ("_read_json_file(path, ...)", "_write_json_file(path, payload)"), _hook_gateway, since=11),
    Hook("gateway.status", ("_RuntimeStatusWriter.wait(self, generation, timeout=)",), _hook_writer, since=31),
    Hook("hermes_cli.service_manager", _SUPERVISOR, _hook_supervisor, since=16),
    Hook("hermes_cli.container_boot", _BOOT, _hook_container_boot, since=14),
    Hook("utils", ("atomic_json_write(path, data, *args)",), _hook_utils, since=11),
]
