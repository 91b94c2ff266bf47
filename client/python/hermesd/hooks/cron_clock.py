"""Leaves the timing of jobs to the daemon, and has Hermes's commands say so.

Hermes's ticker keeps turning, since it also writes the heartbeat and does housekeeping, but while
the daemon is the clock it never finds a job due.
"""

from __future__ import annotations

import functools

from hermesd.errors import Error
from hermesd.hooks import Hook
from hermesd.hooks._fit import misfit
from hermesd.hooks.cron_jobs import CALL_WAIT, SERVED_NEEDS, served, without_resting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_EXPIRY_NEEDS = (
    "_sweep_completed_oneshots(_, now, removed_ids?)",
    "_jobs_lock(...)",
    "_hermes_now(...)",
    "load_jobs(...)",
    "save_jobs(jobs, ...)",
)


def _status(jobs: Any) -> dict[str, Any]:
    """The daemon's cron status; empty for a home that it does not serve."""
    source = served(jobs)
    if source is None:
        return {}
    return dict(source[0].call("Cron/GetCronStatus", {"profile": source[1]}, timeout=CALL_WAIT, idempotent=True))


def _is_clock(status: dict[str, Any]) -> bool:
    """Whether the daemon is the clock and has somewhere to run jobs."""
    return bool(status.get("clock_on") and (status.get("gateway_pid") or status.get("runner_python")))


def _resting(status: dict[str, Any]) -> str:
    health = status.get("health", {})
    count, command = health.get("resting_count"), health.get("adopt_command")
    return f"{count} cron job(s) came from another home and do not run here until you run: {command}" if count else ""


@functools.cache
def _log_once(warning: str) -> None:
    import logging

    logging.getLogger("cron.scheduler").warning("%s", warning)


def _install_ticker(jobs: Any) -> None:
    stock = jobs.get_due_jobs
    # Not among the hook's needs: better that old one-shots stay listed than that there are two clocks.
    can_expire = not any(misfit(jobs, need) for need in _EXPIRY_NEEDS)
    names_removals = misfit(jobs, "save_jobs(jobs, removed_ids=, ...)") is None

    @functools.wraps(stock)
    def get_due_jobs(*args: Any, **kwargs: Any) -> Any:
        status = _status(jobs)
        # Whoever starts a gateway in a copied home expects its jobs to run.
        if resting := _resting(status):
            _log_once(resting)
        if not _is_clock(status):
            return without_resting(lambda: stock(*args, **kwargs))
        # Newer Hermes expires old one-shots as part of looking for due jobs.
        if can_expire:
            with jobs._jobs_lock():
                kept, removed = jobs.load_jobs(), set[str]()
                options = {"removed_ids": removed} if names_removals else {}
                if jobs._sweep_completed_oneshots(kept, jobs._hermes_now(), **options):
                    jobs.save_jobs(kept, **options)
        return []

    jobs.get_due_jobs = get_due_jobs


def _install_ledger(executions: Any) -> None:
    """The daemon prunes the ledger. Hermes's rule lets one busy job push out the runs of all others."""
    stock = executions._prune_unlocked

    @functools.wraps(stock)
    def prune(conn: Any) -> None:
        if getattr(conn, "_bridge", None) is None:
            stock(conn)

    executions._prune_unlocked = prune


def _instead(stock: Callable[[], Any], answer: Callable[[dict[str, Any]], Any]) -> Callable[[], Any]:
    @functools.wraps(stock)
    def hooked() -> Any:
        import importlib

        try:
            status = _status(importlib.import_module("cron.jobs"))
        except (Error, AttributeError, TypeError):  # the hooks on `cron.jobs` report what does not fit there
            status = {}
        return answer(status) if _is_clock(status) else stock()

    return hooked


def _warn(status: dict[str, Any]) -> None:
    health = status["health"]
    if not health.get("firing"):
        print(f"  Jobs are not firing: {health.get('cause')}. {health.get('remedy')}")
    if resting := _resting(status):
        print(f"  {resting}")
    if failing := health.get("failing_count"):
        print(f"  {failing} cron job(s) keep failing. For their errors, run: hermesctl cron status")


def _report(status: dict[str, Any]) -> None:
    print("\nhermesd is the cron clock; jobs need no gateway.")
    _warn(status)
    print(f"  {status.get('active_jobs', 0)} active job(s), {status.get('overdue_count', 0)} overdue")
    print("  For more, run: hermesctl cron status\n")


def _install_commands(cli: Any) -> None:
    """Stock Hermes says that no job will fire whenever no gateway runs."""
    answers: dict[str, Callable[[dict[str, Any]], Any]] = {
        "cron_status": _report,
        "_warn_if_gateway_not_running": _warn,
        "_builtin_gateway_liveness": lambda status: bool(status["health"].get("firing")),
    }
    for name, answer in answers.items():
        if hasattr(cli, name):
            setattr(cli, name, _instead(getattr(cli, name), answer))


_COMMANDS = ("cron_status()", "?_warn_if_gateway_not_running()", "?_builtin_gateway_liveness()")
HOOKS = [
    Hook("cron.jobs", (*SERVED_NEEDS, "get_due_jobs(*args)"), _install_ticker, since=11),
    Hook("cron.executions", ("_prune_unlocked(conn)",), _install_ledger, since=22),
    Hook("hermes_cli.cron", _COMMANDS, _install_commands, since=11),
]
