"""Signals, settings, logs, and what a service manager hears."""

import signal
import socket
import subprocess
import threading

import pytest

from harness import BIN, needs, wait_for
from harness.disk import FaultyDisk, needs_fuse
from harness.writes import Writers, append, check_store, create


class Manager:
    """Listens where systemd would."""

    def __init__(self, folder):
        self.env = {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "900000"}
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(self.env["NOTIFY_SOCKET"])
        self.heard = []
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        while message := self.socket.recv(4096):
            self.heard.extend(message.decode().splitlines())

    def wait_for_pings(self, count):
        target = self.heard.count("WATCHDOG=1") + count
        wait_for(lambda: self.heard.count("WATCHDOG=1") >= target)

    def start(self, daemon):
        prefix = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$0"']
        return daemon.start(prefix=prefix, **self.env)


@pytest.fixture
def manager(tmp_path_factory):
    manager = Manager(tmp_path_factory.mktemp("m"))
    yield manager
    manager.socket.shutdown(socket.SHUT_RDWR)


def write_settings(daemon, text):
    (daemon.home / "hermesd").mkdir(exist_ok=True)
    (daemon.home / "hermesd/config.toml").write_bytes(text.encode())


def test_the_manager_hears_ready_status_reloading_and_stopping(stopped, manager):
    daemon = manager.start(stopped)
    wait_for(lambda: "READY=1" in manager.heard and any(line.startswith("STATUS=Serving") for line in manager.heard))
    write_settings(daemon, "nonsense")
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: any(line.startswith("STATUS=") and "settings_invalid" in line for line in manager.heard))
    assert daemon.stop() == 0
    wait_for(lambda: "STOPPING=1" in manager.heard)
    states = [line for line in manager.heard if line in ("READY=1", "RELOADING=1", "STOPPING=1")]
    assert states == ["READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]


@needs_fuse
def test_the_watchdog_stops_for_a_wedged_writer_but_not_for_a_busy_one(daemon, manager):
    def complains_instead_of_pinging():
        pings, complaints = manager.heard.count("WATCHDOG=1"), daemon.log.count("wedged")
        wait_for(lambda: daemon.log.count("wedged") >= complaints + 3)
        return manager.heard.count("WATCHDOG=1") == pings

    daemon.stop()
    with FaultyDisk(daemon.home) as disk:
        manager.start(daemon)
        with Writers(daemon, count=8) as writers:
            manager.wait_for_pings(6)
            with disk.fault("stall"):
                wait_for(complains_instead_of_pinging)
            manager.wait_for_pings(2)
            writers.wait_for_more()
        assert not writers.errors
        daemon.stop()


@needs("systemd-socket-activate")
def test_socket_activation(stopped, tmp_path_factory):
    path = tmp_path_factory.mktemp("a") / "activated.sock"
    command = ["systemd-socket-activate", "-l", path, BIN / "hermesd", "--home", stopped.home]
    with stopped.log_path.open("ab") as log:
        stopped.process = subprocess.Popen(command, env=stopped.env, stderr=log)
    wait_for(lambda: f"Listening on {path}" in stopped.log)
    assert not stopped.db.exists()
    assert stopped.json("--socket", path, "sessions", "list") == []
    assert stopped.json("daemon", "status")["socket"] == str(path)
    assert stopped.stop() == 0
    assert path.exists()


def test_sigterm_under_load_leaves_no_write_in_doubt(daemon):
    with Writers(daemon, count=8) as writers:
        writers.wait_for_more(50)
        assert daemon.stop() == 0
    assert daemon.db.with_name("state.db-wal").stat().st_size == 0
    check_store(daemon.db, writers.acknowledged)
    assert daemon.start().json("sessions", "stats")["messages"] == 2 * len(writers.acknowledged)


def test_settings_as_people_save_them_and_logs_without_content(daemon):
    write_settings(daemon, '\ufeff# mine\r\n\r\n[log]\r\nlevel = "DEBUG"\r\n')
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "settings reloaded" in daemon.log)
    create(daemon, title="a secret title")
    append(daemon, "a secret plan")
    daemon.ctl("sessions", "search", "secret")
    daemon.stop()
    assert "secret" not in daemon.log


def test_a_mistake_in_the_settings_is_placed_and_changes_nothing(daemon):
    write_settings(daemon, '[log]\n\nlevle = "debug"\n')
    assert "config.toml, line 3: unknown field `levle`" in daemon.ctl("daemon", "reload", status=1).stderr
    assert "settings_invalid" in daemon.findings()
    daemon.ctl("daemon", "stop")
    assert daemon.process.wait(60) == 0
    refused = subprocess.run([BIN / "hermesd"], env=daemon.env, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1 and "line 3" in refused.stderr


def test_exit_statuses(stopped):
    assert "hermesctl setup" in stopped.ctl("sessions", "list", status=3).stderr
    assert stopped.json("daemon", "stop") == {"status": "not_running"}
    stopped.ctl("sessions", "lst", status=2)
