"""Clocks and gauges for the benchmarks."""

import os
import statistics
import subprocess
import time
from pathlib import Path


def row(measure, ours, peer=None, unit="ms", higher_is_better=False):
    ratio = "" if peer is None else f"{ours / peer if higher_is_better else peer / ours:.2f}×"
    peer = "" if peer is None else f"{peer:,.1f} {unit}"
    print(f"| {measure} | {ours:,.1f} {unit} | {peer} | {ratio} |", flush=True)


def elapsed_ms(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def median_ms(action, repeat, before=lambda: None):
    """The first run warms caches and is not counted. Nor is `before`, which precedes each of the others."""
    action()
    times = []
    for _ in range(repeat):
        before()
        times.append(elapsed_ms(action))
    return statistics.median(times)


def run_quietly(command, env):
    """Run a process as cheaply as Python can, and return its peak resident megabytes.

    A process starts with its parent's peak, so the figure is an upper bound."""
    to_nowhere = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
    command = list(map(str, command))
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, env, file_actions=to_nowhere), 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_maxrss / 1024


def copy_into_cache(source, target):
    """Copy a file so that the copy stays in the page cache even where the two would not fit."""
    with open(source, "rb", buffering=0) as old, open(target, "wb") as new:
        while chunk := old.read(64 << 20):
            new.write(chunk)
            os.posix_fadvise(old.fileno(), 0, old.tell(), os.POSIX_FADV_DONTNEED)


def status_field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), 0)


def resident_mb(pid, peak=False):
    return status_field(pid, "VmHWM" if peak else "VmRSS") / 1024


def wakeups(pid):
    """How often the process's threads have gone to sleep so far."""
    return sum(
        status_field(f"{pid}/task/{task}", "voluntary_ctxt_switches") for task in os.listdir(f"/proc/{pid}/task")
    )


def write_calls(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split("syscw:")[1].split()[0])


def thread_cpu_ms(pid, name):
    """The processor time that the process's threads of this name have had."""
    tasks = [task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text().strip() == name]
    assert tasks, name
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e6
