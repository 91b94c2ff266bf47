"""Run pairs of long operations at once, under typed and bridged writers, and check what each leaves.

    tests/faults/run pairs --seed 1

Every ordered pair is run undisturbed, with a kill of the daemon, with a full disk, and with a jump of the clock.
The seed fixes the order and the delays. The full disk needs root, and the clock libfaketime.
The last line printed is a JSON summary; a broken promise ends the run with a traceback.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hermes_writers import HermesWriters
from operations import OPERATIONS, JournalMode, Restore, SlowWrite, conversations

from harness import clock, is_fenced, query, wait_for
from harness.daemon import Daemon
from harness.disk import small_disk
from harness.writes import Writers, check_store

DAY = 86400
DISTURBANCES = ["none", "kill", *["full_disk"] * (os.geteuid() == 0), *["clock_jump"] * bool(clock.LIBRARY)]
PAIRS_IN_A_HOME = 24


class Pairs:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.daemon, self.clock = Daemon(folder / "home"), clock.FakeClock(folder)
        self.answers = Counter()

    def run(self, cases):
        """Each case is the first operation, the second, and a disturbance. Returns how the commands ended."""
        home = self.daemon.home
        home.mkdir()
        with ExitStack() as stack:
            if "full_disk" in DISTURBANCES:
                stack.enter_context(small_disk(home, "400m"))
            (home / "hermesd").mkdir()
            (home / "hermesd/setup.json").write_text(json.dumps({"root": str(home), "service": "external"}))
            self.clock.show(time.time())
            stack.enter_context(self.daemon)
            self.start_daemon()
            self.daemon.ctl("sessions", "import", "-", input=conversations("kept", 4))
            self.typed = stack.enter_context(Writers(self.daemon, count=1, retry=True, pause=0.1))
            self.hermes = stack.enter_context(HermesWriters(home, pause=0.1))
            for case in cases:
                print(*(getattr(part, "__name__", part) for part in case), flush=True)
                self.run_pair(*case)
            self.daemon.kill()
            check_store(self.daemon.db, list(self.typed.acknowledged))
        return self.answers

    def start_daemon(self):
        self.daemon.start(prefix=self.clock.prefix if clock.LIBRARY else (), **self.clock.env)

    def run_pair(self, first, second, disturbance):
        typed_before, hermes_before = set(self.typed.acknowledged), set(self.hermes.told("stored"))
        errors_before = len(self.hermes.told("failed"))
        operations = [first(self.daemon), second(self.daemon)]
        with ExitStack() as stack:
            if disturbance == "full_disk":
                stack.enter_context(self.nearly_full_disk())
            commands = []
            for operation in operations:
                commands.append(stack.enter_context(self.command(operation)))
                time.sleep(self.random.uniform(0, 0.1))
            if disturbance == "kill":
                self.daemon.kill()
                self.start_daemon()
            elif disturbance == "clock_jump":
                self.clock.show(time.time() + self.random.choice([0, 2, 400]) * DAY)
            outputs = [command.communicate(timeout=600) for command in commands]
        self.typed.wait_for_more(2)
        self.hermes.wait_for_more()
        if "restore_interrupted" in self.daemon.findings():
            self.daemon.ctl("sessions", "repair")
        if Restore in (first, second):
            # It rightly undoes what was written since its backup.
            for name in set(self.typed.acknowledged) - typed_before:
                del self.typed.acknowledged[name]
            self.hermes.undone |= set(self.hermes.told("stored")) - hermes_before

        for operation, command, (answer, complaint) in zip(operations, commands, outputs, strict=True):
            done = operation.succeeded(command.returncode, answer)
            self.answers[f"{disturbance}: {'done' if done else 'refused'}"] += 1
            others = [type(other) for other in operations if other is not operation]
            # A change of journal mode ends every SQL connection, and `hermesctl sql` does not try again.
            may_be_ended = (type(operation), others) == (SlowWrite, [JournalMode]) and "Try again" in complaint
            may_fail = disturbance in ("kill", "full_disk") or may_be_ended
            assert done or may_fail, f"{operation.args}: {answer}{complaint}"
            cut_off = not done and (disturbance == "kill" or "only part" in complaint)
            # The other operation may have undone this one, or have done the same thing.
            overlaid = Restore in others or (first is second is JournalMode and not done)
            operation.check(None if cut_off or overlaid else done, answer if done else complaint)
        assert disturbance == "full_disk" or not self.hermes.told("failed")[errors_before:]
        self.check_locks()
        self.check_writes()

    @contextmanager
    def command(self, operation):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = self.daemon.command("--json", *operation.args)
        with subprocess.Popen(words, env=self.daemon.env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def check_locks(self):
        """The fence stands, and so do the POSIX locks by which SQLite knows that the WAL index is in use."""
        store = self.daemon.store()
        assert store["state"] == "STORE_STATE_OWNED", store
        assert is_fenced(self.daemon.db)
        if store["journal_mode"] == "wal":
            held = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
            own = {int(lock[5].split(":")[2]) for lock in held if lock[1:5:3] == ["POSIX", str(self.daemon.pid)]}
            assert {Path(f"{self.daemon.db}{suffix}").stat().st_ino for suffix in ("", "-shm")} <= own

    def check_writes(self):
        acknowledged = list(self.typed.acknowledged)
        rows = query(self.daemon.db, "SELECT substr(content, 1, 80) FROM messages WHERE session_id LIKE 'writer-%'")
        stored = Counter(content.split()[0] for (content,) in rows)
        assert all(name in stored for name in acknowledged) and set(stored.values()) == {2}
        self.hermes.check(self.daemon.db)
        assert self.daemon.process.poll() is None

    @contextmanager
    def nearly_full_disk(self):
        """Leaves no room, or so little that it runs out in the middle of an operation."""
        filler, room = self.daemon.home / "filler", self.random.choice([0, 0, 1, 4, 40]) << 20
        with filler.open("wb") as file:
            # The writers take room meanwhile.
            while (size := (shutil.disk_usage(filler).free - room) // 2) >= 4096:
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), filler.stat().st_size, size)
        yield
        filler.unlink()
        stored = len(self.hermes.told("stored"))
        wait_for(lambda: len(self.hermes.told("stored")) > stored)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, help="stop after this many")
    args = parser.parse_args()
    cases = list(itertools.product(OPERATIONS, OPERATIONS, DISTURBANCES))
    random.Random(args.seed).shuffle(cases)
    cases, answers = cases[: args.cases], Counter()
    for start in range(0, len(cases), PAIRS_IN_A_HOME):
        scratch = Path(tempfile.mkdtemp(prefix="hermesd-pairs-"))
        print(f"working in {scratch}, whose logs are kept if the run fails", flush=True)
        answers += Pairs(scratch, args.seed + start).run(cases[start : start + PAIRS_IN_A_HOME])
        shutil.rmtree(scratch)
    print(json.dumps({"cases": len(cases), "answers": dict(sorted(answers.items()))}))


if __name__ == "__main__":
    main()
