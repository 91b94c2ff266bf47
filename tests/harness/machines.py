"""Daemons on homes of their own that sync through one database."""

import contextlib
from pathlib import Path

from .daemon import Daemon
from .postgres import Network


class Machines(contextlib.ExitStack):
    def __init__(self, folder, database, port=None):
        super().__init__()
        self.folder, self.database, self.port = Path(folder), database, port or database.server.port
        self.key, self.all = None, []

    def new(self, name):
        """A daemon that is not running yet. Its `network` leads to the server."""
        home = self.folder / name / "home"
        home.mkdir(parents=True, exist_ok=True)
        network = self.enter_context(Network(self.port))
        daemon = self.enter_context(Daemon(home))
        daemon.name, daemon.network, daemon.url = name, network, self.database.url(network.port)
        return daemon

    def join(self, daemon):
        """The first sets the server up."""
        if self.key:
            status = daemon.json("sync", "join", daemon.url, "--name", daemon.name, input=self.key, timeout=3600)
        else:
            status = daemon.json("sync", "init", daemon.url, "--name", daemon.name, timeout=3600)
            self.key = status["key"]
        assert status["error"] is None, status
        self.all.append(daemon)
        return daemon

    def add(self, *names):
        return [self.join(self.new(name).start()) for name in names]

    def settle(self, *daemons):
        """Return once a pass over the machines has sent nothing."""
        for _ in range(20):
            before = self.database.sql("SELECT last_seq FROM hermesd.profiles")
            for daemon in daemons or self.all:
                sync_now(daemon)
            if before == self.database.sql("SELECT last_seq FROM hermesd.profiles"):
                return
        raise AssertionError("the machines keep sending")


def sync_now(daemon):
    return list(daemon.rpc("Sync/SyncNow", timeout=3600))[-1]["result"]


@contextlib.contextmanager
def offline(*daemons):
    for daemon in daemons:
        daemon.network.set("down")
    yield
    for daemon in daemons:
        daemon.network.set("up")
