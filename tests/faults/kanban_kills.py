"""Workers claim and complete a board's tasks through the bridge, while the daemon is killed at random."""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path

from harness import REPO
from harness.daemon import Daemon
from harness.hermes import hermes


def run(daemon, seed, workers, tasks, version="0.19.0", uptime=(0.2, 2.0)):
    """Return the load's summary, with the number of kills. `daemon` is running."""
    rng, release, kills = random.Random(seed), hermes(version).bridged(), 0
    command = [release.executable, REPO / "tests/bench/kanban_load.py", daemon.home]
    with release.popen(daemon.home, *command, "--workers", workers, "--tasks", tasks, stdout=subprocess.PIPE) as load:
        assert load.stdout.readline() == "running\n"
        while True:
            try:
                printed, _ = load.communicate(timeout=rng.uniform(*uptime))
                break
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.start()
                kills += 1
    summary = json.loads(printed.splitlines()[-1])
    assert (summary["each_once"], summary["errors"], summary["integrity"]) == (True, {}, "ok"), summary
    return {**summary, "kills": kills}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=30)
    parser.add_argument("--tasks", type=int, default=3000)
    parser.add_argument("--release", default="0.19.0")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, Daemon(Path(scratch) / "home") as daemon:
        daemon.home.mkdir()
        print(json.dumps(run(daemon.start(), args.seed, args.workers, args.tasks, args.release)))


if __name__ == "__main__":
    main()
