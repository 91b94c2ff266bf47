"""Run hermesd and stock Hermes 0.19.0 side by side, and print the ratios as Markdown tables.

    tests/bench/run                          # 200,000 and 2,000,000 messages; needs 40 GB and hours
    tests/bench/run --messages 200000 --only reads,load

Corpora are made once and kept. Every part works on fresh copies, with a warm page cache.
"""

import argparse
import functools
import itertools
import json
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import history_costs
from history_costs import settled
from make_corpus import CJK_PHRASE, COMMON_WORD, Author
from measure import copy_into_cache, elapsed_ms, median_ms, resident_mb, row, run_quietly, wakeups, write_calls

from harness import BIN, CACHE, environment
from harness.daemon import Daemon
from harness.hermes import NO_NETWORK, hermes
from harness.writes import append, create

HERE = Path(__file__).parent
PARTS = (
    "reads",
    "export",
    "footprint",
    "load",
    "solo",
    "typed",
    "kanban",
    "history",
    "history_appends",
    "upkeep",
    "rebuild",
)
LONG = 24 * 3600

# A daily backup of the corpus would start in the middle of a measurement.
SETTINGS = "[backup]\nenabled = false\n"


def last_json(hermes_release, home, script, *args):
    done = hermes_release.execute(home, hermes_release.executable, HERE / script, home, *args, timeout=LONG)
    return json.loads(done.stdout.splitlines()[-1])


class Comparison:
    def __init__(self, corpus, scratch, seconds):
        self.corpus, self.scratch, self.seconds = corpus, scratch, seconds
        self.untouched = None

    def fresh_home(self, empty=False):
        home = Path(tempfile.mkdtemp(dir=self.scratch))
        if not empty:
            copy_into_cache(self.corpus / "state.db", home / "state.db")
        (home / "hermesd").mkdir()
        (home / "hermesd/config.toml").write_text(SETTINGS)
        os.sync()
        return home

    @contextmanager
    def home_to_write(self, empty=False):
        if self.untouched:  # to leave the page cache to the new one
            shutil.rmtree(self.untouched)
            self.untouched = None
        home = self.fresh_home(empty)
        yield home
        shutil.rmtree(home)

    def home_to_read(self):
        self.untouched = self.untouched or self.fresh_home()
        return self.untouched

    def stock(self, *args):
        home = self.home_to_read()
        return run_quietly([*NO_NETWORK, hermes().venv / "bin/hermes", *args], hermes().env(home))

    def reads(self):
        commands = [["sessions", "list"], ["sessions", "stats"], ["insights"]]
        whole = [median_ms(lambda command=command: self.stock(*command), 3) for command in commands]
        in_process = last_json(hermes(), self.home_to_read(), "hermes_reads.py")
        calls = {
            "list_by_last_active": ("ListSessions", {"order": "SESSION_ORDER_RECENT"}),
            "search_common": ("SearchMessages", {"query": COMMON_WORD}),
            "search_cjk_two_characters": ("SearchMessages", {"query": CJK_PHRASE[:2]}),
        }
        with Daemon(self.home_to_read()) as daemon:
            create(settled(daemon.start()))
            write = functools.partial(append, daemon, "a store in use keeps changing")
            for command, peer in zip(commands, whole, strict=True):
                run = functools.partial(run_quietly, daemon.command(*command), daemon.env)
                first = elapsed_ms(run)
                row(f"`{' '.join(command)}`, whole process", median_ms(run, 31, before=write), peer)
                row("The same, first after a start", first, peer)
            for name, (method, fields) in calls.items():

                def call(method=method, fields=fields):
                    reply = daemon.rpc(f"Sessions/{method}", limit=20, **fields)
                    assert len(reply.get("hits") or reply["sessions"]) == 20

                ours = median_ms(call, 11, before=write)
                row(f"One call: {name.replace('_', ' ')}", ours, in_process[name]["median_ms"])

    def export(self):
        target = self.scratch / "export.jsonl"
        began = time.perf_counter()
        peer_mb = self.stock("sessions", "export", target)
        peer = time.perf_counter() - began
        target.unlink()
        with Daemon(self.home_to_read()) as daemon:
            settled(daemon.start()).restart()
            began, client_mb = time.perf_counter(), 0.0
            command = daemon.command("sessions", "export", target)
            with subprocess.Popen(command, env=daemon.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
                while job.poll() is None:
                    client_mb = max(client_mb, resident_mb(job.pid, peak=True))
                    time.sleep(0.01)
            assert job.returncode == 0
            row("Export of everything", time.perf_counter() - began, peer, "s")
            row("Its peak memory, daemon and client", resident_mb(daemon.pid, peak=True) + client_mb, peer_mb, "MB")
        target.unlink()

    def footprint(self):
        home = self.home_to_read()
        with Daemon(home) as daemon, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            settled(daemon.start()).stop()
            manager.bind(str(self.scratch / "notify"))
            times = []
            for _ in range(5):
                began = time.perf_counter()
                env = environment(home, NOTIFY_SOCKET=self.scratch / "notify")
                with subprocess.Popen([BIN / "hermesd"], env=env, stderr=subprocess.DEVNULL) as process:
                    while b"READY=1" not in manager.recv(4096):
                        pass
                    times.append((time.perf_counter() - began) * 1000)
                    process.terminate()
                    while b"STOPPING=1" not in manager.recv(4096):
                        pass
            row("Start to ready", sorted(times)[2])

            daemon.start().ctl("sessions", "list")
            daemon.channel.close()
            time.sleep(15)
            before = wakeups(daemon.pid), write_calls(daemon.pid)
            time.sleep(10)
            row("Idle: resident", resident_mb(daemon.pid), unit="MB")
            row("Idle: wake-ups", wakeups(daemon.pid) - before[0], unit="in 10 s")
            row("Idle: writes", write_calls(daemon.pid) - before[1], unit="in 10 s")

    def hermes_load(self, label, writers, seconds, empty=False):
        args = ["hermes_load.py", "--writers", writers, "--seconds", seconds]
        with self.home_to_write(empty) as home:
            peer = last_json(hermes(), home, *args)
        with self.home_to_write(empty) as home, Daemon(home) as daemon:
            ours = last_json(hermes().bridged(), settled(daemon.start()).home, *args)
        assert ours["acknowledged_but_missing"] == 0
        row(f"{label}: appends", ours["appends_per_s"], peer["appends_per_s"], "/s", higher_is_better=True)
        for rank in ("p99", "max"):
            row(f"{label}: {rank}", *(result["latency"]["append"][f"{rank}_ms"] for result in (ours, peer)))
        print(f"| {label}: errors | {sum(ours['errors'].values())} | {sum(peer['errors'].values())} | |")

    def load(self):
        self.hermes_load("Bridged Hermes, 16 writers", 16, self.seconds)

    def solo(self):
        self.hermes_load("Bridged Hermes, 1 writer", 1, self.seconds)
        self.hermes_load("The same on an empty home", 1, self.seconds / 4, empty=True)

    def typed(self):
        author, rows_file = Author(2), self.scratch / "rows.json"
        messages = itertools.islice(itertools.chain.from_iterable(iter(author.turn, None)), 8000)
        rows_file.write_text(json.dumps([[*it[:4], it.tool_calls and json.dumps(it.tool_calls)] for it in messages]))

        def rate(way, home):
            return float(subprocess.check_output([BIN / "examples/appends", way, home, rows_file, "16"]))

        with self.home_to_write() as home:
            bare = rate("bare", home)
        with self.home_to_write() as home, Daemon(home) as daemon:
            ours = rate("typed", settled(daemon.start()).home)
        row("Typed appends, 16 writers; peer: bare SQLite", ours, bare, "/s", True)

    def kanban(self):
        with self.home_to_write(empty=True) as home:
            peer = last_json(hermes(), home, "kanban_load.py")
        with self.home_to_write(empty=True) as home, Daemon(home) as daemon:
            ours = last_json(hermes().bridged(), daemon.start().home, "kanban_load.py")
        row("Kanban, 30 workers: tasks", ours["tasks_per_s"], peer["tasks_per_s"], "/s", higher_is_better=True)
        for rank in ("p99", "max"):
            row(f"Kanban: {rank}", ours[f"{rank}_ms"], peer[f"{rank}_ms"])
        print(f"| Kanban: errors | {sum(ours['errors'].values())} | {sum(peer['errors'].values())} | |")

    def history(self):
        with self.home_to_write() as home, Daemon(home) as daemon:
            history_costs.fill(daemon)
            history_costs.undo(daemon)
            history_costs.long_session(daemon)
            history_costs.erase(daemon)

    def history_appends(self):
        """Two daemons take turns in short runs, since the machine's speed drifts by more than the difference."""
        with self.home_to_write() as on, self.home_to_write() as off, Daemon(on) as first, Daemon(off) as second:
            (off / "hermesd/config.toml").write_text(SETTINGS + "[history]\ndays = 0\n")
            settled(first.start())
            second.start()
            rates = {on: [], off: []}
            for home in [on, off, off, on] * 3:
                load = ["hermes_load.py", "--writers", 16, "--seconds", self.seconds / 6]
                rates[home].append(last_json(hermes().bridged(), home, *load)["appends_per_s"])
            row("16 bridged writers; peer: the history off", *map(statistics.mean, rates.values()), "/s", True)

    def upkeep(self):
        self.appends_during(["sessions", "prune", "--older-than", "300", "--yes"], ["sessions", "optimize"])

    def rebuild(self):
        self.appends_during(["sessions", "optimize", "--rebuild"])

    def appends_during(self, *jobs):
        with self.home_to_write() as home, Daemon(home) as daemon:
            create(settled(daemon.start()))
            for job in jobs:
                with subprocess.Popen(
                    daemon.command(*job), env=daemon.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                ) as process:
                    began, waits = time.perf_counter(), [0.0]
                    while process.poll() is None:
                        sent = time.perf_counter()
                        append(daemon, "a short message while upkeep runs")
                        waits.append((time.perf_counter() - sent) * 1000)
                        time.sleep(0.05)
                assert process.returncode == 0
                name = " ".join(word for word in job[1:] if word in ("prune", "optimize", "--rebuild"))
                row(f"Worst append during `{name}` ({time.perf_counter() - began:.0f} s)", max(waits))
                row("… p99", sorted(waits)[len(waits) * 99 // 100])


def corpus_of(messages, folder):
    home = folder / str(messages)
    if not home.exists():
        partial = folder / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        last_json(hermes(), partial, "make_corpus.py", "--messages", messages)
        partial.rename(home)
    return home


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--messages", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--only", type=lambda text: text.split(","), default=PARTS, help=f"of {','.join(PARTS)}")
    parser.add_argument("--seconds", type=float, default=60, help="the length of a load run")
    parser.add_argument("--corpora", type=Path, default=CACHE / "corpora", metavar="DIR")
    args = parser.parse_args()
    if unknown := set(args.only) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    args.corpora.mkdir(parents=True, exist_ok=True)
    for messages in args.messages:
        with tempfile.TemporaryDirectory(dir=args.corpora) as scratch:
            comparison = Comparison(corpus_of(messages, args.corpora), Path(scratch), args.seconds)
            print(f"\n| {messages:,} messages | hermesd | Stock Hermes | Ratio |\n|---|--:|--:|--:|", flush=True)
            for part in args.only:
                getattr(comparison, part)()


if __name__ == "__main__":
    main()
