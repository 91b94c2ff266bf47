"""Three machines change the same conversations under kills, partitions and skewed clocks, and must end equal."""

import argparse
import json
import random
import tempfile
import time
from collections import Counter

from harness import query
from harness.clock import FakeClock
from harness.daemon import RpcError
from harness.history import held
from harness.machines import Machines, sync_now
from harness.postgres import Postgres
from harness.writes import append, create


class Chaos:
    def __init__(self, machines, seed):
        self.machines, self.rng, self.done = machines, random.Random(seed), Counter()
        # Each acknowledged message that nobody has removed.
        self.kept, self.saved_server = set(), None
        for name, skew in (("a", 0), ("b", 3600), ("c", 2 * 86400)):
            daemon = machines.new(name)
            daemon.clock = FakeClock(daemon.home.parent)
            daemon.clock.show(time.time() + skew)
            machines.join(self.start(daemon))

    def start(self, daemon):
        return daemon.start(prefix=daemon.clock.prefix, **daemon.clock.env)

    def sessions(self, daemon):
        return [session for (session,) in query(daemon.db, "SELECT id FROM sessions ORDER BY id")]

    def step(self, number):
        rng, daemon = self.rng, self.rng.choice(self.machines.all)
        weights = {"append": 36, "create": 7, "rename": 8, "rewind": 4, "compact": 3, "delete": 4, "untrash": 2}
        weights |= {"kill": 5, "network": 9, "sync": 12, "pause": 8, "roll_back": 1}
        [action] = rng.choices(list(weights), list(weights.values()))
        session = rng.choice(self.sessions(daemon) or [None])
        action = action if session else "create"
        self.done[action] += 1
        try:
            getattr(self, action)(daemon, session, f"m{number}")
        except RpcError as error:
            # Another machine's delete has just arrived, the title is taken, or the network is down.
            assert error.reason in ("NOT_FOUND", "ALREADY_EXISTS", "SYNC_SERVER"), error

    def create(self, daemon, _, name):
        create(daemon, name)
        self.append(daemon, name, name)

    def append(self, daemon, session, name):
        append(daemon, f"{name} {'text ' * self.rng.choice((1, 50, 9000))}", session=session)
        self.kept.add(name)

    def rename(self, daemon, session, _):
        daemon.ctl("sessions", "rename", session, f"Title {self.rng.randrange(8)}", status=None)

    def rewind(self, daemon, session, _):
        last = f"(SELECT max(id) FROM messages WHERE session_id = '{session}')"
        removed = daemon.json(
            "sql", "--write", f"DELETE FROM messages WHERE id = {last} RETURNING substr(content, 1, 9) AS it"
        )
        self.kept -= {row["it"].split()[0] for row in removed}

    def compact(self, daemon, session, name):
        daemon.ctl("sql", "--write", f"UPDATE messages SET active = 0 WHERE session_id = '{session}'")
        self.append(daemon, session, name)

    def delete(self, daemon, session, _):
        # What a delete takes is known only while no fetch adds to it.
        daemon.network.set("down")
        daemon.ctl("sync", "now", status=None)
        self.kept -= self.messages(daemon, session)
        daemon.ctl("sessions", "delete", session, "--yes", status=None)
        daemon.network.set("up")

    def untrash(self, daemon, *_):
        daemon.ctl("trash", "restore", "--all", status=None)

    def kill(self, daemon, *_):
        time.sleep(self.rng.uniform(0, 0.03))
        daemon.kill()
        self.start(daemon)

    def network(self, daemon, *_):
        daemon.network.set(self.rng.choice(("up", "up", "down", "silent")))

    def sync(self, daemon, *_):
        """The others then fetch, and the next steps meet them at it."""
        if daemon.network.state == "up":
            sync_now(daemon)

    def pause(self, *_):
        time.sleep(self.rng.uniform(0, 0.3))

    def roll_back(self, *_):
        database = self.machines.database
        if self.saved_server:
            for daemon in self.machines.all:
                daemon.network.set("down")
            database.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE usename = 'hermes' AND datname = current_database()"
            )
            database.sql(self.saved_server)
            for daemon in self.machines.all:
                daemon.network.set("up")
        self.saved_server = database.dump()

    def messages(self, daemon, session=None):
        sql = "SELECT substr(content, 1, 9) FROM messages WHERE session_id = coalesce(?, session_id)"
        return {text.split()[0] for (text,) in query(daemon.db, sql, session)}

    def check(self):
        for daemon in self.machines.all:
            daemon.network.set("up")
        self.machines.settle()
        self.machines.add("late")
        first, *others = self.machines.all
        for other in others:
            ours, theirs = held(first.db), held(other.db)
            different = [session for session in ours | theirs if ours.get(session) != theirs.get(session)]
            assert not different, f"{first.name} and {other.name} differ in {different}"
        assert self.kept - self.messages(first) == set()
        status = sync_now(first)
        assert (status["held"], status["waiting"]) == ([], [])
        return {**self.done, "messages": len(self.kept), "conflicts": len(status["conflicts"])}


def run(machines, seed, steps):
    chaos = Chaos(machines, seed)
    for number in range(steps):
        chaos.step(number)
    return chaos.check()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()
    with Postgres() as server:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder, Machines(folder, server.new_database()) as machines:
                print(json.dumps({"seed": seed, **run(machines, seed, args.steps)}), flush=True)


if __name__ == "__main__":
    main()
