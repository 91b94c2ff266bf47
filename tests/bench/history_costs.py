"""What the history costs, and how fast it undoes. Stock Hermes has nothing to compare with."""

import time

from measure import elapsed_ms, resident_mb, row, thread_cpu_ms

from harness import query
from harness.writes import append, create

LONG = 24 * 3600


def settled(daemon):
    """Return once the history has all that the store has."""
    list(daemon.rpc("History/RestoreToTime", time=time.time(), dry_run=True, timeout=LONG))
    return daemon


def log_bytes(daemon):
    return sum(path.stat().st_size for path in (daemon.home / "hermesd/history/default").glob("log.db*"))


def fill(daemon):
    row("History: first fill", elapsed_ms(lambda: settled(daemon.start())) / 1000, unit="s")
    row("… peak memory", resident_mb(daemon.pid, peak=True), unit="MB")
    daemon.stop()
    row("… size of the log", 100 * log_bytes(daemon) / daemon.db.stat().st_size, unit="% of the store")
    daemon.start()


def undo(daemon):
    ended = "SELECT id, message_count FROM sessions WHERE ended_at NOT NULL ORDER BY message_count"
    sessions = query(daemon.db, ended)
    for session, messages in (sessions[len(sessions) // 2], sessions[-1]):
        daemon.ctl("sessions", "delete", session, "--yes")
        took = elapsed_ms(lambda session=session: daemon.ctl("trash", "restore", session))
        row(f"`trash restore` of a session of {messages:,} messages", took)

    before = time.time()
    for number in range(40):
        create(daemon, f"day-{number}")
        append(daemon, *(f"message {line} of a busy day " * 40 for line in range(25)), session=f"day-{number}")
        daemon.ctl("sessions", "end", f"day-{number}")
    took = elapsed_ms(lambda: daemon.ctl("backup", "restore", "--at", f"{before:.6f}", "--yes"))
    row("`backup restore --at`, undoing 40 sessions and 1,000 messages", took)


def long_session(daemon):
    """Each append gets a revision of its own, as in a chat."""
    for session, batches in (("short", 0), ("long", 40)):
        create(daemon, session)
        for batch in range(batches):
            append(daemon, *(f"line {line} of batch {batch}" for line in range(500)), session=session)
        settled(daemon)
        time.sleep(2)
        before, appends = thread_cpu_ms(daemon.pid, "history"), 10
        for number in range(appends):
            append(daemon, f"one more, number {number}", session=session)
            time.sleep(1.2)
        cost = (thread_cpu_ms(daemon.pid, "history") - before) / appends
        row(f"Recording an append to a session of {batches * 500:,} messages", cost, unit="ms of CPU")


def erase(daemon):
    secret = "sk-Bench4fK2xQ7vLm4ZpR8tWb3Yc"
    append(daemon, f"my key is {secret}", session="short")
    row(
        "`erase`, with no backup",
        elapsed_ms(lambda: daemon.ctl("erase", "--yes", input=secret, timeout=LONG)) / 1000,
        unit="s",
    )
