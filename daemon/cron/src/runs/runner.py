"""Carries out cron runs in Hermes's interpreter, for a daemon that has no gateway to give them to.

It is part of the daemon, so it is always the daemon's own version. It loads Hermes and answers with its
pid. If it reads `agents`, it loads what an agent needs and answers whether one can run. Until then a
failure costs no run. The last line that it reads has the runs that the ledger now says are its own. Each
result is left in a file, which the daemon finds even if it was restarted meanwhile.

With the bridge, Hermes also records the run as it always does. Without it Hermes must write none of
the daemon's files, so the result file is all there is.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

Job = dict[str, Any]

log = logging.getLogger("cron.hermesd_runner")
outcomes: dict[str, dict[str, Any]] = {}


class Misfit(Exception):
    """This Hermes lacks a function that is needed here, or it takes other arguments."""


def checked(module: str, name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """A function of Hermes's that takes arguments like these."""
    function: Any = getattr(importlib.import_module(module), name, None)
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Misfit(f"this Hermes is not one that hermesd knows: {module}.{name}: {error}") from None
    fitting: Callable[..., Any] = function
    return fitting


def call(module: str, name: str, *args: Any, **kwargs: Any) -> Any:
    return checked(module, name, *args, **kwargs)(*args, **kwargs)


def check_scheduler() -> Any:
    """Hermes's scheduler, once every function that is called or replaced here is known to fit."""
    scheduler = importlib.import_module("cron.scheduler")
    checked("cron.scheduler", "mark_job_run", job_id="", success=False, error="", delivery_error=None)
    if hasattr(scheduler, "run_one_job"):
        checked("cron.scheduler", "run_one_job", {})
    else:
        checked("cron.scheduler", "tick", verbose=False)
        checked("cron.scheduler", "get_due_jobs")
        checked("cron.scheduler", "advance_next_run", "")
        checked("cron.scheduler", "_get_lock_paths")
    return scheduler


def load_hermes(bridged: bool) -> Any:
    if not bridged:
        refuse_databases()
    call("hermes_logging", "setup_logging")
    scheduler = check_scheduler()
    record = optional(scheduler.mark_job_run, bridged)

    def mark_job_run(job_id: str, success: bool, error: str | None = None, *args: Any, **kwargs: Any) -> Any:
        failure = None if success else str(error or "unknown failure")
        outcomes[job_id] = {"error": failure, "delivery_error": kwargs.get("delivery_error")}
        return record(job_id, success, error, *args, **kwargs)

    scheduler.mark_job_run = mark_job_run
    if hasattr(scheduler, "finish_execution"):
        scheduler.finish_execution = optional(scheduler.finish_execution, bridged)
    # This process already outlives any gateway.
    scheduler._launch_external_cron_worker = lambda *args, **kwargs: False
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


def prepare_for_agents() -> dict[str, str] | None:
    """Does what a gateway does before an agent may run. Returns why none can, if so."""
    try:
        if importlib.util.find_spec("cron.scheduler_authority") and (state := gateway_state()) != "ready":
            cause = f"this Hermes runs agent jobs only in its gateway, which is {state}"
            return {"cause": cause, "remedy": f"Run `hermes{profile_option()} gateway start`."}
        # Users' plugins and hooks can veto tool calls.
        call("hermes_cli.plugins", "discover_plugins")
        config = call("hermes_cli.config", "load_config")
        call("agent.shell_hooks", "register_from_config", config, accept_hooks=False)
        importlib.import_module("run_agent")
    except (Exception, SystemExit) as error:
        log.exception("Hermes's agent could not be loaded")
        cause = f"Hermes's agent could not be loaded: {type(error).__name__}: {error}"[:1000]
        remedy = "Mend or update Hermes, or update hermesd if a chat works. Then run `hermesctl daemon reload`."
        return {"cause": cause, "remedy": remedy}
    return None


def gateway_state() -> str:
    """From schema 32 on, Hermes passes an agent job to its gateway, and would start one that the user stopped."""
    runtime: Any = importlib.import_module("hermes_cli.gateway_runtime")
    discover = checked(runtime.__name__, "discover_gateway_endpoint", "")
    checked(runtime.__name__, "ensure_gateway_runtime", "")
    runtime.ensure_gateway_runtime = lambda home, **options: discover(home)
    # That names a gateway elsewhere, which Hermes never starts.
    if os.environ.get("HERMES_TUI_GATEWAY_URL", "").strip():
        return "ready"
    state = str(discover(os.environ["HERMES_HOME"]).state)
    return "not running" if state == "absent" else state


def profile_option() -> str:
    home = Path(os.environ["HERMES_HOME"])
    return f" -p {home.name}" if home.parent.name == "profiles" else ""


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


def answer(pipe: TextIO, value: object) -> None:
    print("\nhermesd-runner:", json.dumps(value), file=pipe, flush=True)


def main() -> None:
    scheduler = load_hermes(bridged="hermesd._boot" in sys.modules)
    # The daemon may be gone before this process is, and its pipes with it.
    with open(os.dup(0), encoding="utf-8") as questions, open(os.dup(1), "w") as answers:
        for descriptor in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        answer(answers, os.getpid())
        line = questions.readline()
        if line == "agents\n":
            answer(answers, prepare_for_agents())
            line = questions.readline()
    if not line.endswith("\n"):
        return
    orders = json.loads(line)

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
