"""Run hermesd and stock Hermes 0.19.0 side by side, and print the ratios as Markdown tables.

    tests/bench/run                          # 200,000 and 2,000,000 messages; needs 40 GB and hours
    tests/bench/run --messages 200000 --only reads,load
    tests/bench/run --quick                  # the headline figures, in under ten minutes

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
import uuid
from contextlib import contextmanager
from pathlib import Path

import history_costs
import sync_costs
from history_costs import settled
from make_corpus import CJK_PHRASE, COMMON_WORD, RARE_WORD, Author
from measure import copy_into_cache, elapsed_ms, median_ms, resident_mb, row, run_quietly, wakeups, write_calls

from harness import BIN, CACHE, environment, query
from harness.daemon import Daemon
from harness.hermes import NO_NETWORK, hermes
from harness.writes import append, create

HERE = Path(__file__).parent
QUICK_PARTS = ("solo", "load", "schema31", "chat", "list", "export", "footprint", "upkeep")
PARTS = (*QUICK_PARTS, "reads", "typed", "kanban", "history", "history_appends", "shrink", "sync", "fleet")
LONG = 24 * 3600

# A daily backup of the corpus would start in the middle of a measurement.
SETTINGS = "[backup]\nenabled = false\n"


def last_json(release, home, script, *args, status=0):
    done = release.execute(home, release.executable, HERE / script, home, *args, timeout=LONG, status=status)
    return json.loads(done.stdout.splitlines()[-1])


def writer(daemon):
    create(daemon, session := uuid.uuid4().hex)
    return functools.partial(append, daemon, "a store in use keeps changing", session=session)


def loose_queries(daemon):
    [(text,)] = query(daemon.db, "SELECT content FROM messages WHERE role = 'user' AND length(content) > 80 LIMIT 1")
    words = [word for word in text.split() if word.isascii() and word.isalpha()]
    return {
        "a common word, by session": COMMON_WORD,
        "a word with a typo": RARE_WORD[:3] + RARE_WORD[4:],
        "three words, one of them wrong": f"{COMMON_WORD} {words[0]} qqqzzzxx",
        "a question": f"What did we say about {' '.join(words[:3])} and the {words[3]}?",
    }


class Comparison:
    def __init__(self, corpus, scratch, seconds):
        self.corpus, self.scratch, self.seconds = corpus, scratch, seconds
        self.untouched = None

    def fresh_home(self, empty=False, version="0.19.0"):
        home = Path(tempfile.mkdtemp(dir=self.scratch))
        if not empty:
            copy_into_cache(self.corpus / "state.db", home / "state.db")
        if empty or version != "0.19.0":
            hermes(version).db(home, "", timeout=LONG)
        (home / "hermesd").mkdir()
        (home / "hermesd/config.toml").write_text(SETTINGS)
        os.sync()
        return home

    @contextmanager
    def home_to_write(self, empty=False, version="0.19.0"):
        if self.untouched:  # to leave the page cache to the new one
            shutil.rmtree(self.untouched)
            self.untouched = None
        home = self.fresh_home(empty, version)
        yield home
        shutil.rmtree(home)

    def home_to_read(self):
        self.untouched = self.untouched or self.fresh_home()
        return self.untouched

    def stock(self, *args):
        home = self.home_to_read()
        return run_quietly([*NO_NETWORK, hermes().venv / "bin/hermes", *args], hermes().env(home))

    def whole_processes(self, *commands):
        peers = [median_ms(lambda command=command: self.stock(*command), 5) for command in commands]
        with Daemon(self.home_to_read()) as daemon:
            settled(daemon.start()).restart()
            write = writer(daemon)
            for command, peer in zip(commands, peers, strict=True):
                run = functools.partial(run_quietly, daemon.command(*command), daemon.env)
                first = elapsed_ms(run)
                row(f"`{' '.join(command)}`, whole process", median_ms(run, 31, before=write), peer)
                row("… first after a start", first, peer)

    def list(self):
        self.whole_processes(["sessions", "list"])

    def reads(self):
        in_process = last_json(hermes(), self.home_to_read(), "hermes_reads.py")
        calls = {
            "list_by_last_active": ("ListSessions", {"order": "SESSION_ORDER_RECENT"}),
            "search_common": ("SearchMessages", {"query": COMMON_WORD}),
            "search_cjk_two_characters": ("SearchMessages", {"query": CJK_PHRASE[:2]}),
        }
        self.whole_processes(["sessions", "stats"], ["insights"])
        with Daemon(self.home_to_read()) as daemon:
            write = writer(settled(daemon.start()))

            def time_of(method, **fields):
                def call():
                    reply = daemon.rpc(f"Sessions/{method}", limit=20, **fields)
                    assert reply.get("hits") or reply["sessions"]

                return median_ms(call, 11, before=write)

            for name, (method, fields) in calls.items():
                row(f"One call: {name.replace('_', ' ')}", time_of(method, **fields), in_process[name]["median_ms"])
            for name, text in loose_queries(daemon).items():
                row(f"One call: search for {name}", time_of("SearchMessages", query=text, by_conversation=True))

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

    def hermes_load(self, label, writers, seconds, empty=False, version="0.19.0"):
        args = ["hermes_load.py", "--writers", writers, "--seconds", seconds]
        with self.home_to_write(empty, version) as home:
            peer = last_json(hermes(version), home, *args)
        with self.home_to_write(empty, version) as home, Daemon(home) as daemon:
            ours = last_json(hermes(version).bridged(), settled(daemon.start()).home, *args)
        assert ours["acknowledged_but_missing"] == 0
        row(f"{label}: appends", ours["appends_per_s"], peer["appends_per_s"], "/s", higher_is_better=True)
        for rank in ("p99", "max"):
            row(f"{label}: {rank}", *(result["latency"]["append"][f"{rank}_ms"] for result in (ours, peer)))
        print(f"| {label}: errors | {sum(ours['errors'].values())} | {sum(peer['errors'].values())} | |")

    def solo(self):
        self.hermes_load("1 writer, empty home", 1, self.seconds / 2, empty=True)

    def load(self):
        self.hermes_load("16 writers", 16, self.seconds)

    def schema31(self):
        self.hermes_load("Schema 31, 1 writer, empty home", 1, self.seconds / 2, empty=True, version="schema31")
        self.hermes_load("Schema 31, 16 writers", 16, self.seconds, version="schema31")

    def chat(self):
        """The two take turns. Both environments are clones, so that only the bridge differs."""
        stock, bridged = hermes().clone(self.scratch / "stock"), hermes().bridged()
        with self.home_to_write(True) as theirs, self.home_to_write(True) as ours, Daemon(ours) as daemon:
            daemon.start()
            times = {bridged: [], stock: []}
            for _ in range(round(self.seconds / 2)):
                for release, home in ((bridged, ours), (stock, theirs)):
                    times[release].append(elapsed_ms(functools.partial(release.chat, home, "hello")))
        row("`hermes chat -Q -q`, whole process", *(statistics.median(each[1:]) for each in times.values()))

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
            # Stock Hermes meets errors under this load.
            peer = last_json(hermes(), home, "kanban_load.py", status=None)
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

    def shrink(self):
        with self.home_to_write() as home, Daemon(home) as daemon:
            plan = settled(daemon.start()).json("db", "shrink", "--dry-run", timeout=LONG)
            began, done = time.perf_counter(), daemon.json("db", "shrink", "--yes", timeout=LONG)
            took = time.perf_counter() - began
            row(f"Size after `db shrink` ({took:.0f} s)", done["bytes_after"] / 1e6, done["bytes_before"] / 1e6, "MB")
            row("… as it estimated", plan["bytes_after"] / 1e6, unit="MB")
            assert hermes().bridged().db(home, f"result = len(db.search_messages({RARE_WORD!r}))")

    def sync(self):
        with self.home_to_write() as home, self.home_to_write(empty=True) as new:
            sync_costs.push_and_join(home, new, self.scratch)

    def fleet(self):
        sync_costs.fleet(self.scratch)

    def upkeep(self):
        prune = ["sessions", "prune", "--older-than", "300", "--yes"]
        self.appends_during(
            ["backup", "create"], prune, ["sessions", "optimize"], ["sessions", "optimize", "--rebuild"]
        )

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
                name = " ".join(word for word in job if word in ("backup", "prune", "optimize", "--rebuild"))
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
    parser.add_argument("--quick", action="store_true", help="200,000 messages, short runs, and the first eight parts")
    args = parser.parse_args()
    if args.quick:
        args.messages, args.seconds = [200_000], 16
        args.only = QUICK_PARTS if args.only == PARTS else args.only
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
