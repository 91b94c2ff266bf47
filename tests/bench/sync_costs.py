"""What sync costs, with a durable PostgreSQL on the same machine. Stock Hermes has nothing to compare with."""

import statistics
import time

from history_costs import settled
from measure import elapsed_ms, resident_mb, row

from harness import query
from harness.daemon import Daemon
from harness.machines import Machines
from harness.postgres import Postgres
from harness.writes import append, create

FLEET = 20
ROUNDS = 10


def messages(daemon):
    return query(daemon.db, "SELECT count(*) FROM messages")[0][0]


def push_and_join(full_home, empty_home, scratch):
    with Postgres(durable=True) as server, Daemon(full_home) as first, Daemon(empty_home) as second:
        machines = Machines(scratch, server.new_database())
        for name, label, daemon in (("first", "first push", first), ("second", "join", second)):
            settled(daemon.start()).restart()
            daemon.name, daemon.url = name, machines.database.url()
            row(f"Sync: {label}", elapsed_ms(lambda daemon=daemon: machines.join(daemon)) / 1000, unit="s")
            row("… peak memory", resident_mb(daemon.pid, peak=True), unit="MB")
        assert messages(first) == messages(second)
        on_server = int(machines.database.sql("SELECT pg_database_size(current_database())"))
        row("… size on the server", 100 * on_server / first.db.stat().st_size, unit="% of the store")


def seconds_until_everywhere(writers, everyone):
    """Each writer adds a message to its own session."""
    wanted, began = messages(everyone[0]) + len(writers), time.perf_counter()
    for daemon in writers:
        append(daemon, "a turn " * 200, session=daemon.name)
    for daemon in everyone:
        while messages(daemon) < wanted:
            time.sleep(0.02)
    return time.perf_counter() - began


def fleet(scratch):
    with Postgres(durable=True) as server, Machines(scratch / "fleet", server.new_database()) as machines:
        for size in (2, FLEET):
            for daemon in machines.add(*(f"machine{n}" for n in range(len(machines.all), size))):
                create(daemon, daemon.name)
            machines.settle()
            for label, writers in (("one writes", machines.all[:1]), ("all write", machines.all)):
                times = [seconds_until_everywhere(writers, machines.all) for _ in range(ROUNDS)]
                row(f"{size} machines, {label}: a turn is everywhere after", statistics.median(times), unit="s")
                row("… worst", max(times), unit="s")
