"""Carries out cron runs in Hermes's interpreter, for a daemon that has no gateway to give them to.

The daemon sends this program on standard input, so it is always the daemon's own version. It loads
Hermes, prints its pid, and reads one line: the runs that the ledger now says are its own. Each result
is left in a file, which the daemon finds even if it was restarted meanwhile.

With the bridge, Hermes also records the run as it always does. Without it Hermes must write none of
the daemon's files, so the result file is all there is.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = dict[str, Any]

log = logging.getLogger("cron.hermesd_runner")
outcomes: dict[str, dict[str, Any]] = {}


def load_hermes(bridged: bool) -> Any:
    if not bridged:
        refuse_databases()
    importlib.import_module("hermes_cli.env_loader").load_hermes_dotenv()
    importlib.import_module("hermes_logging").setup_logging()
    scheduler: Any = importlib.import_module("cron.scheduler")
    record = optional(scheduler.mark_job_run, bridged)

    def mark_job_run(job_id: str, success: bool, error: str | None = None, *args: Any, **kwargs: Any) -> Any:
        failure = None if success else str(error or "unknown failure")
        outcomes[job_id] = {"error": failure, "delivery_error": kwargs.get("delivery_error")}
        return record(job_id, success, error, *args, **kwargs)

    scheduler.mark_job_run = mark_job_run
    if hasattr(scheduler, "finish_execution"):
        scheduler.finish_execution = optional(scheduler.finish_execution, bridged)
    # This process already outlives any gateway.
    scheduler._launch_external_cron_worker = lambda job: False
    if not bridged:
        jobs: Any = importlib.import_module("cron.jobs")
        jobs.save_jobs = jobs._save_jobs_unlocked = lambda *args, **kwargs: None
        scheduler.claim_dispatch = lambda job_id: True
        scheduler.mark_execution_running = lambda run_id: {"id": run_id}
    return scheduler


def optional(record: Callable[..., Any], bridged: bool) -> Callable[..., Any]:
    """A record of how a run ended, which must not turn into a failure of the run while the daemon is away."""

    def attempt(*args: Any, **kwargs: Any) -> Any:
        try:
            return record(*args, **kwargs) if bridged else True
        except Exception as error:
            log.warning("hermesd will take this run's outcome from its result file: %s", error)
            return True

    return attempt


def refuse_databases() -> None:
    """The fence would refuse each write only after a long wait."""
    sqlite3: Any = importlib.import_module("sqlite3")
    connect = sqlite3.connect

    def guarded(database: Any, *args: Any, **kwargs: Any) -> Any:
        if os.path.basename(str(database)) in ("state.db", "executions.db"):
            raise sqlite3.OperationalError("hermesd owns this file, and this Hermes lacks the bridge")
        return connect(database, *args, **kwargs)

    sqlite3.connect = guarded


def load_extensions() -> None:
    """What the `hermes` command does before an agent may run: users' hooks can veto tool calls."""
    importlib.import_module("hermes_cli.plugins").discover_plugins()
    config = importlib.import_module("hermes_cli.config").load_config()
    importlib.import_module("agent.shell_hooks").register_from_config(config, accept_hooks=False)


def one_job_function(scheduler: Any, process_id: str, scratch: Path) -> Callable[[Job], object]:
    if hasattr(scheduler, "run_one_job"):
        if "cron.executions" in sys.modules:
            vars(sys.modules["cron.executions"])["_PROCESS_ID"] = process_id
        run_one_job: Callable[[Job], object] = scheduler.run_one_job
        return run_one_job

    # An old Hermes runs jobs only from a tick: give it one that finds just this job due.
    mine = threading.local()
    scheduler.get_due_jobs = lambda: [mine.job]
    scheduler.advance_next_run = lambda job_id: False
    scheduler._get_lock_paths = lambda: (scratch, scratch / mine.job["execution_id"])

    def tick(job: Job) -> object:
        mine.job = job
        return scheduler.tick(verbose=False)

    return tick


def report(orders: dict[str, Any], job: Job, started: float, outcome: dict[str, Any]) -> None:
    result = {"process_id": orders["process_id"], "started_at": started, "finished_at": time.time(), **outcome}
    for name in ("error", "delivery_error"):
        result[name] = result.get(name) and str(result[name])[:4000]
    staged = Path(orders["results"], job["execution_id"] + ".tmp")
    staged.write_text(json.dumps(result), encoding="ascii")
    staged.replace(staged.with_suffix(".result"))


def carry_out(run: Callable[[Job], object], orders: dict[str, Any], job: Job) -> None:
    started, failure = time.time(), "Hermes returned without running the job"
    try:
        run(job)
    except BaseException as error:  # a provider's SDK may raise SystemExit
        log.exception("Cron job %s failed", job["id"])
        failure = f"{type(error).__name__}: {error}"
    report(orders, job, started, outcomes.get(job["id"], {"error": failure}))


def main() -> None:
    # As in a gateway's service, scripts find this Hermes's `python` and `hermes` first.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    if umask := os.environ.pop("HERMESD_UMASK", ""):
        os.umask(int(umask))
    # The daemon may be gone before this process is, and its pipes with it.
    with open(os.dup(1), "w") as answer, open(os.dup(2), "w") as complaint:
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        try:
            scheduler = load_hermes(bridged="hermesd._boot" in sys.modules)
        except Exception as error:
            print(f"Hermes could not be loaded: {error!r}"[:1000], file=complaint)
            return
        print(os.getpid(), file=answer)

    line = sys.stdin.readline()
    if not line.endswith("\n"):
        return
    orders = json.loads(line)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        if not all(job.get("no_agent") for job in orders["jobs"]):
            load_extensions()
    except Exception as error:
        for job in orders["jobs"]:
            report(orders, job, time.time(), {"error": f"Hermes's plugins or hooks could not be loaded: {error!r}"})
        return

    with tempfile.TemporaryDirectory(prefix="hermesd-cron-") as scratch:
        run = one_job_function(scheduler, orders["process_id"], Path(scratch))
        threads = [threading.Thread(target=carry_out, args=(run, orders, job)) for job in orders["jobs"]]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    # An agent that timed out leaves threads that would keep the interpreter from ever exiting.
    watchdog = threading.Timer(20, os._exit, (0,))
    watchdog.daemon = True
    watchdog.start()
    shutdown_mcp = getattr(sys.modules.get("tools.mcp_tool"), "shutdown_mcp_servers", None)
    if shutdown_mcp:
        shutdown_mcp()


if __name__ == "__main__":
    main()
