"""A real PostgreSQL server of a test's own, a pooler, and a network that can be cut."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from . import wait_for

PROGRAMS = Path(max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb") or "")).parent
PASSWORD = "pw-7Hq2xLr9"
# PostgreSQL refuses to run as root.
UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    """Its user `hermes` owns its databases and has no other right."""

    def __init__(self, durable=False):
        self.folder, self.port, self.numbers = (
            Path(tempfile.mkdtemp(prefix="hermesd-pg-")),
            free_port(),
            itertools.count(),
        )
        if UNPRIVILEGED:
            shutil.chown(self.folder, "nobody", "nogroup")
        self.run(
            PROGRAMS / "initdb", "-D", "data", "-U", "admin", "-N", "--auth-local=trust", "--auth-host=scram-sha-256"
        )
        self.settings = {"port": self.port, "unix_socket_directories": self.folder, "listen_addresses": "127.0.0.1"}
        self.settings |= {"fsync": durable, "max_connections": 200}
        self.start()
        self.sql("postgres", f"CREATE USER hermes PASSWORD '{PASSWORD}'")

    def run(self, *command):
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **UNPRIVILEGED)

    def start(self, **settings):
        options = [f"--{name}={value}" for name, value in (self.settings | settings).items()]
        command = [PROGRAMS / "postgres", "-D", "data", *options]
        self.process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL, **UNPRIVILEGED)
        ready = [PROGRAMS / "pg_isready", "-q", "-h", self.folder, "-p", str(self.port)]
        wait_for(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def client(self, program, *args, input=None):
        command = [PROGRAMS / program, "-h", self.folder, "-p", str(self.port), "-U", "admin", *args]
        done = subprocess.run(command, input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sql(self, database, sql):
        return self.client("psql", "-qAtX", "-v", "ON_ERROR_STOP=1", "-1", database, input=sql).strip()

    def new_database(self):
        name = f"history{next(self.numbers)}"
        self.client("createdb", "-O", "hermes", name)
        return Database(self, name)

    @contextlib.contextmanager
    def pooler(self):
        """PgBouncer in transaction mode. Yields its port."""
        port = free_port()
        (self.folder / "users.txt").write_text(f'"hermes" "{PASSWORD}"\n')
        (self.folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            "unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\n"
        )
        with subprocess.Popen(["pgbouncer", "-q", "pooler.ini"], cwd=self.folder, **UNPRIVILEGED) as process:
            try:
                wait_for(lambda: is_open(port))
                yield port
            finally:
                process.kill()


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name

    def url(self, port=None, host="127.0.0.1", password=PASSWORD):
        return f"postgres://hermes:{password}@{host}:{port or self.server.port}/{self.name}"

    def socket_url(self):
        """For a client that has no network."""
        return f"postgres://hermes@/{self.name}?host={self.server.folder}&port={self.server.port}"

    def sql(self, sql):
        return self.server.sql(self.name, sql)

    def dump(self):
        """A script that puts the database back as it is now."""
        return self.server.client("pg_dump", "--clean", "--if-exists", self.name)


class Network:
    """Passes connections on to a port of this machine, for as long as it is up."""

    def __init__(self, target):
        self.target, self.state, self.sockets = target, "up", []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            try:
                near, _ = self.listener.accept()
            except OSError:
                return
            try:
                far = socket.create_connection(("127.0.0.1", self.target))
            except OSError:
                near.close()
                continue
            self.sockets += [near, far]
            for ends in ((near, far), (far, near)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        with source, contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self.state != "down":
                if self.state == "up":
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def set(self, state):
        """`up`; `down`, which ends every connection; or `silent`, which drops what is sent."""
        self.state, was = state, self.state
        if state == "down" or was == "silent":
            sockets, self.sockets = self.sockets, []
            for each in sockets:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.set("down")
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
