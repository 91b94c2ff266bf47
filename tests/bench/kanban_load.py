#!/usr/bin/env python3
"""Have worker processes claim and complete every task of a kanban board, as Hermes's own workers do.

The Python environment that runs this script decides what is measured. It prints `running` once the workers have
started, and last a JSON summary. The exit status is 1 unless each task was claimed once and completed.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path


def work(seed, tasks, start, results):
    from hermes_cli import kanban_db as kanban

    rng, claimed, completed, waits, errors = random.Random(seed), [], [], [], []
    conn = connect()

    def timed(action, *args, **options):
        began = time.monotonic()
        try:
            return action(conn, *args, **options)
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}")
        finally:
            waits.append(time.monotonic() - began)

    def ready(conn):
        return conn.execute("SELECT id FROM tasks WHERE status = 'ready' LIMIT 64").fetchall()

    start.wait()
    while len(errors) < tasks and (choices := timed(ready)) != []:
        waits.pop()
        task = choices and rng.choice(choices)["id"]
        if task and timed(kanban.claim_task, task, claimer=f"worker-{seed}"):
            claimed.append(task)
            completed += [task] if timed(kanban.complete_task, task, result=f"by {seed}") else []
    conn.close()
    results.put((claimed, completed, waits, errors, time.monotonic()))


def connect():
    try:
        from hermes_cli.kanban_db_connect import connect
    except ImportError:
        from hermes_cli.kanban_db import connect
    return connect()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--workers", type=int, default=30)
    parser.add_argument("--tasks", type=int, default=3000)
    args = parser.parse_args()
    os.environ["HERMES_HOME"] = str(args.home)
    from hermes_cli import kanban_db as kanban

    conn = connect()
    made = [kanban.create_task(conn, title=f"task {number}", assignee="default") for number in range(args.tasks + 1)]
    # Hermes loads its plugins at the first claim. Each worker would otherwise do that inside a timed call.
    kanban.claim_task(conn, first := made.pop())
    kanban.complete_task(conn, first, result="first")
    conn.close()

    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(args.workers + 1), context.Queue()
    for seed in range(args.workers):
        context.Process(target=work, args=(seed, args.tasks, start, results), daemon=True).start()
    start.wait(300)
    began = time.monotonic()
    print("running", flush=True)
    *lists, ends = zip(*(results.get(timeout=3600) for _ in range(args.workers)), strict=True)
    claimed, completed, waits, errors = ([item for each in lists_ for item in each] for lists_ in lists)

    conn = connect()
    runs = Counter(row[0] for row in conn.execute("SELECT task_id FROM task_runs WHERE task_id <> ?", [first]))
    done = [row[0] for row in conn.execute("SELECT id FROM tasks WHERE status = 'done' AND id <> ?", [first])]
    each_once = Counter(made) == Counter(claimed) == Counter(completed) == runs == Counter(done)
    waits.sort()
    summary = {
        "each_once": each_once,
        "errors": Counter(errors),
        "integrity": conn.execute("PRAGMA integrity_check").fetchone()[0],
        "tasks_per_s": round(len(completed) / (max(ends) - began), 1),
        "p99_ms": round(1000 * waits[len(waits) * 99 // 100], 1),
        "max_ms": round(1000 * waits[-1], 1),
    }
    print(json.dumps(summary))
    return 0 if each_once else 1


if __name__ == "__main__":
    sys.exit(main())
