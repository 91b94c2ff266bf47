"""Sends Hermes's reads and writes of `cron/jobs.json` to the daemon.

Hermes loads all jobs, changes some and saves them all. Only the difference goes to the daemon, which
applies it field by field, so a save cannot undo what someone else changed in between. Hermes keeps
taking its own `.jobs.lock` around the two, so the daemon does not take it for these saves.
"""

from __future__ import annotations

import functools
import threading

from hermesd.errors import Error
from hermesd.hooks import Hook, client_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from hermesd.client import Client

    Job = dict[str, Any]

# Hermes may hold `.jobs.lock` meanwhile. Longer than the daemon itself waits for anything but the disk.
CALL_WAIT = 60.0

# These take a job's id and record a run of that job, so they have no use for the other jobs.
_RECORDERS = ("mark_job_run", "claim_dispatch", "heartbeat_run_claim", "heartbeat_fire_claim")

# What `served` needs, for any hook that calls it.
SERVED_NEEDS = ("cron.jobs:JOBS_FILE", "?cron.jobs:_current_cron_store(...)")


class _Thread(threading.local):
    recording = ""
    """The job whose run this thread is recording."""
    failure: dict[str, str] | None = None
    """What went wrong in that run, as the daemon takes it."""
    ticking = False
    """Whether Hermes's own ticker is looking for due jobs in this thread."""
    loaded: tuple[tuple[Client, str], list[str]] | None = None
    """Where this thread last loaded jobs from, and the JSON arrays that it got."""


_thread = _Thread()


def served(jobs: Any) -> tuple[Client, str] | None:
    """The client and profile for the store that the module `cron.jobs` is using just now."""
    store = getattr(jobs, "_current_cron_store", None)
    return client_for(store().jobs_file if store else jobs.JOBS_FILE)


def _records(arrays: list[str]) -> list[Job]:
    import json

    return [job for array in arrays for job in json.loads(array)]


def _load(source: tuple[Client, str]) -> list[str]:
    client, profile = source
    request: dict[str, Any] = {"profile": profile, "job_id": _thread.recording}
    if _thread.ticking:
        request["without_resting"] = True
    try:
        with client.stream("Cron/ReadJobRecords", request, timeout=CALL_WAIT, idempotent=True) as replies:
            arrays = [reply["records_json"] for reply in replies]
    except Error as error:
        raise RuntimeError(f"Failed to read cron jobs: {error}") from error
    _thread.loaded = (source, arrays)
    return arrays


def _save(source: tuple[Client, str], jobs: list[Job]) -> None:
    import json

    client, profile = source
    loaded = _thread.loaded
    before = {job["id"]: job for job in _records(loaded[1] if loaded and loaded[0] == source else _load(source))}
    changes = []
    for job in jobs:
        old = before.pop(job.get("id"), None)
        if old != job:
            changes.append({"before_json": json.dumps(old) if old else "", "after_json": json.dumps(job)})
    changes += [{"before_json": json.dumps(old)} for old in before.values()]
    if changes:
        request = {"profile": profile, "changes": changes, "bookkeeping": bool(_thread.recording)}
        if before:  # Up to 0.19, Hermes removes a job after its last run, and keeps no word of how that went.
            request.update(_thread.failure or {})
        try:
            client.call("Cron/MergeJobRecords", request, timeout=CALL_WAIT, idempotent=True)
        except Error as error:
            raise RuntimeError(f"Failed to save cron jobs: {error}") from error
        _thread.loaded = (source, [json.dumps(jobs)])


def _one_job(record: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(record)
    def hooked(job_id: str, *args: Any, **kwargs: Any) -> Any:
        outer = _thread.recording, _thread.loaded
        _thread.recording, _thread.loaded = str(job_id), None
        try:
            return record(job_id, *args, **kwargs)
        finally:
            _thread.recording, _thread.loaded = outer

    return hooked


def _noting_failure(mark_job_run: Callable[..., Any]) -> Callable[..., Any]:
    def failure(success: Any = True, error: Any = None, delivery_error: Any = None, *_: Any, **__: Any) -> Any:
        texts = {"run_error": not success and (error or "unknown failure"), "delivery_error": delivery_error}
        return {name: str(text)[:4000].encode(errors="replace").decode() for name, text in texts.items() if text}

    @functools.wraps(mark_job_run)
    def hooked(job_id: str, *args: Any, **kwargs: Any) -> Any:
        _thread.failure = failure(*args, **kwargs)
        try:
            return mark_job_run(job_id, *args, **kwargs)
        finally:
            _thread.failure = None

    return hooked


def without_resting(find_due: Callable[[], Any]) -> Any:
    """Calls `find_due` with the jobs of other homes out of its sight, so that it neither fires nor changes them."""
    _thread.ticking = True
    try:
        return find_due()
    finally:
        _thread.ticking = False


def _unless_recording(module: Any, lock: Callable[[], Any]) -> Callable[[], Any]:
    """A process that hangs with the lock would otherwise hold up every run for 30 s."""

    @functools.wraps(lock)
    def hooked() -> Any:
        from contextlib import nullcontext

        return nullcontext() if _thread.recording and served(module) else lock()

    return hooked


def _install(module: Any) -> None:
    # Where it exists, `save_jobs` is the lock around this.
    saver = "_save_jobs_unlocked" if hasattr(module, "_save_jobs_unlocked") else "save_jobs"
    stock_load, stock_save = module.load_jobs, getattr(module, saver)

    @functools.wraps(stock_load)
    def load_jobs() -> Any:
        source = served(module)
        if source is None:
            return stock_load()
        module.ensure_dirs()
        return _records(_load(source))

    @functools.wraps(stock_save)
    def save_jobs(jobs: list[Job], *args: Any, **kwargs: Any) -> Any:
        source = served(module)
        if source is None:
            return stock_save(jobs, *args, **kwargs)
        module.ensure_dirs()
        return _save(source, jobs)

    module.load_jobs = load_jobs
    setattr(module, saver, save_jobs)
    if hasattr(module, "_jobs_lock"):
        module._jobs_lock = _unless_recording(module, module._jobs_lock)
    for name in _RECORDERS:
        if hasattr(module, name):
            setattr(module, name, _one_job(getattr(module, name)))
    if hasattr(module, "mark_job_run"):
        module.mark_job_run = _noting_failure(module.mark_job_run)


_NEEDS = (
    *SERVED_NEEDS,
    "load_jobs()",
    # Both options are about jobs that the caller has not seen, which a difference never touches.
    "save_jobs(jobs, removed_ids?, replace?)",
    "?_save_jobs_unlocked(jobs, removed_ids?, replace?)",
    "ensure_dirs(...)",
    "?_jobs_lock()",
    "?mark_job_run(job_id, success, error, delivery_error, *args)",
    *(f"?{name}(job_id, *args)" for name in _RECORDERS),
)
HOOKS = [Hook("cron.jobs", _NEEDS, _install, since=11)]
