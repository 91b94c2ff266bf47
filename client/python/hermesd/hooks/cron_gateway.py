"""Has a gateway carry out the runs that the daemon claims, so that results go through its live adapters.

Each tick of the gateway's own ticker says which profile it serves and with which adapters.
"""

from __future__ import annotations

import functools
import threading
import time

from hermesd.errors import Error, Unavailable
from hermesd.hooks import Hook
from hermesd.hooks.cron_jobs import SERVED_NEEDS, served

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from contextvars import Context
    from typing import Any

    from hermesd.client import Client

# After three ticks without a word, the gateway has stopped serving the profile.
_STALE_SECONDS = 200.0
_ATTACH_SECONDS = 5.0


class _Listener:
    """Takes one profile's runs."""

    def __init__(self, scheduler: Any, client: Client, profile: str) -> None:
        self._scheduler = scheduler
        self._client = client
        self._profile = profile
        self._thread: threading.Thread | None = None
        self._taken: set[str] = set()
        self._tick: tuple[float, Context, dict[str, Any]]

    def ticked(self, arguments: dict[str, Any]) -> None:
        import contextvars

        self._tick = (time.monotonic(), contextvars.copy_context(), arguments)
        if self._thread is None or not self._thread.is_alive():
            attached = threading.Event()
            self._thread = threading.Thread(target=self._listen, args=(attached,), name="hermesd-cron", daemon=True)
            self._thread.start()
            attached.wait(_ATTACH_SECONDS)

    def _listen(self, attached: threading.Event) -> None:
        """Follows the daemon through restarts. If it stays away, the next tick tries again."""
        heard = True
        while heard:
            heard = False
            try:
                for run_id in self._offers():
                    heard = True
                    attached.set()
                    if run_id and run_id not in self._taken:
                        self._taken.add(run_id)
                        context = self._tick[1].copy()
                        threading.Thread(target=context.run, args=(self._take, run_id), daemon=True).start()
            except Error as error:
                self._scheduler.logger.info("Not listening for runs from hermesd: %s", error)
            attached.set()
            time.sleep(0.2)

    def _offers(self) -> Iterator[str]:
        with self._client.stream("Cron/ListenForRuns", {"profile": self._profile}) as offers:
            yield from (offer.get("run_id", "") for offer in offers)

    def _take(self, run_id: str) -> None:
        import importlib
        import json

        run = {"profile": self._profile, "run_id": run_id}
        process_id = importlib.import_module("cron.executions")._PROCESS_ID
        failure = ""
        try:
            # An offer does not name its job, which may be one that is still running here.
            decline = not self._is_ready() and not self._scheduler._running_job_ids
            request = {**run, "process_id": process_id, "decline": decline}
            job = self._client.call("Cron/TakeRun", request, idempotent=True).get("job_json")
            if job:
                self._run(json.loads(job))
        except BaseException as error:  # a provider's SDK may raise SystemExit
            self._scheduler.logger.exception("Cron run %s failed", run_id)
            failure = f"{type(error).__name__}: {error}"
        self._release({**run, "process_id": process_id, "error": failure})
        self._taken.discard(run_id)

    def _is_ready(self) -> bool:
        ticked_at, _, arguments = self._tick
        can_dispatch = arguments.get("can_dispatch") or (lambda: True)
        return bool(time.monotonic() - ticked_at < _STALE_SECONDS and arguments["loop"].is_running() and can_dispatch())

    def _register(self, job_id: str) -> bool:
        """Counts the job as running. False if it is already, or if a newer gateway is stopping."""
        scheduler = self._scheduler
        if hasattr(scheduler, "try_register_running_job"):
            return bool(scheduler.try_register_running_job(job_id))
        with scheduler._running_lock:
            is_new = job_id not in scheduler._running_job_ids
            scheduler._running_job_ids.add(job_id)
        return is_new

    def _run(self, job: dict[str, Any]) -> None:
        """Runs the job as one of the scheduler's own, which a gateway waits for before it stops."""
        scheduler, job_id = self._scheduler, job["id"]
        key = scheduler._inflight_key(job_id) if hasattr(scheduler, "_inflight_key") else job_id
        # Hermes may still be at work on a run that its ledger has ended, or never had. This run waits
        # for that one here, since a runner would start it at once.
        while not self._register(job_id):
            if key not in scheduler._running_job_ids:
                raise RuntimeError("the gateway is stopping")
            time.sleep(0.2)
        try:
            if not self._is_ready():
                raise RuntimeError("the gateway is stopping")
            if hasattr(scheduler, "_running_futures"):
                from concurrent.futures import Future

                # Without a future in progress, Hermes takes a long run for a leak and records a failure.
                with scheduler._running_lock:
                    scheduler._running_futures[key] = Future()
            arguments = self._tick[2]
            scheduler.run_one_job(job, adapters=arguments.get("adapters"), loop=arguments["loop"])
        finally:
            getattr(scheduler, "release_running_job", scheduler._running_job_ids.discard)(job_id)

    def _release(self, request: dict[str, Any]) -> None:
        """A run left open would hold up its job. One that failed before Hermes started it goes to a runner."""
        while True:
            try:
                self._client.call("Cron/ReleaseRun", request, idempotent=True)
                return
            except Unavailable:
                time.sleep(10)
            except Error as error:
                self._scheduler.logger.warning("Could not release cron run %s: %s", request["run_id"], error)
                return


def _install(scheduler: Any) -> None:
    import importlib

    if hasattr(scheduler, "try_register_running_job") != hasattr(scheduler, "release_running_job"):
        raise AttributeError("running jobs are registered in an unknown way")
    stock = scheduler.tick
    listeners: dict[tuple[Client, str], _Listener] = {}

    @functools.wraps(stock)
    def tick(*args: Any, **kwargs: Any) -> Any:
        # Only a gateway passes its event loop.
        source = served(importlib.import_module("cron.jobs")) if kwargs.get("loop") is not None else None
        if source is not None:
            listeners.setdefault(source, _Listener(scheduler, *source)).ticked(kwargs)
        return stock(*args, **kwargs)

    scheduler.tick = tick


_NEEDS = (
    *SERVED_NEEDS,
    "tick(*args, adapters=, loop=)",
    "run_one_job(job, adapters=, loop=, ...)",
    "logger",
    "_running_job_ids",
    "_running_lock",
    "?try_register_running_job(job_id, ...)",
    "?release_running_job(job_id, ...)",
    "?_inflight_key(job_id, ...)",
    "cron.executions:_PROCESS_ID",
    # The daemon takes a run that was never marked for one that never started.
    "cron.executions:mark_execution_running(_, ...)",
)
# Without this hook, and in an older Hermes that keeps no ledger, all jobs go to runner processes.
HOOKS = [Hook("cron.scheduler", _NEEDS, _install, since=22)]
