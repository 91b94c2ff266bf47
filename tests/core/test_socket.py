"""The socket, and there being one daemon for a root."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys

from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import BIN, needs, needs_root, paused, wait_for
from harness.daemon import Daemon


def run_daemon(daemon, *args):
    return subprocess.run([BIN / "hermesd", *args], env=daemon.env, capture_output=True, text=True, timeout=60)


def test_the_socket_and_the_files_are_private(daemon):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [daemon.socket, *daemon.home.glob("state.db*")]}
    assert modes == dict.fromkeys([daemon.socket.name, "state.db", "state.db-wal", "state.db-shm"], 0o600)
    assert stat.S_IMODE(daemon.socket.parent.stat().st_mode) == 0o700


def test_a_second_daemon_names_the_first(daemon):
    second = run_daemon(daemon)
    assert second.returncode == 1
    assert f"pid {daemon.pid}" in second.stderr
    assert daemon.json("daemon", "status")["pid"] == daemon.pid


def test_a_stale_socket_is_replaced(daemon):
    daemon.kill()
    assert daemon.socket.exists()
    assert daemon.start().json("daemon", "status")["pid"] == daemon.pid


def test_a_live_socket_and_an_ordinary_file_are_never_removed(daemon, tmp_path):
    (tmp_path / "notes").write_text("keep")
    for path, complaint in [(daemon.socket, "listening"), (tmp_path / "notes", "not a socket")]:
        refused = run_daemon(daemon, "--home", tmp_path / "other", "--socket", path)
        assert refused.returncode == 1 and complaint in refused.stderr
    assert (tmp_path / "notes").read_text() == "keep"
    daemon.ctl("profiles")


def test_a_deleted_socket_comes_back(stopped, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s") / "run"
    daemon = stopped.start("--socket", folder / "d.sock")
    for remove in (daemon.socket.unlink, lambda: shutil.rmtree(folder)):
        with paused(daemon.process):
            remove()
        wait_for(lambda: daemon.ctl("profiles", status=None).returncode == 0)


def test_deep_homes_that_differ_at_the_end_get_their_own_sockets(tmp_path):
    deep = tmp_path.joinpath(*["a-long-folder-name"] * 12)
    with Daemon(deep / "one") as one, Daemon(deep / "two") as two:
        for daemon in (one.start(), two.start()):
            assert daemon.json("daemon", "status")["root"] == str(daemon.home)


def test_a_socket_path_is_never_cut_short(stopped, tmp_path):
    refused = run_daemon(stopped, "--socket", tmp_path / ("x" * 120))
    assert refused.returncode == 1 and "too long" in refused.stderr and "--socket" in refused.stderr


def test_a_copied_owner_file_misleads_nobody(daemon, tmp_path):
    shutil.copytree(daemon.home, tmp_path / "copy")
    with Daemon(tmp_path / "copy") as copy:
        assert "not running" in copy.ctl("profiles", status=3).stderr
        (copy.home / "hermesd/owner.json").write_text(json.dumps({"pid": 1, "root": str(copy.home)}))
        assert copy.start().json("daemon", "status")["pid"] == copy.pid


@needs_root
def test_another_user_is_refused_even_if_the_modes_allow_it(daemon):
    probe = f"""
import os, socket
path = os.open({str(daemon.socket)!r}, os.O_PATH)
os.chmod({str(daemon.socket)!r}, 0o666)
client = socket.socket(socket.AF_UNIX)
os.seteuid(65534)
client.connect(f"/proc/self/fd/{{path}}")
print(len(client.recv(100)))
"""
    assert subprocess.check_output([sys.executable, "-c", probe], text=True, timeout=60).strip() == "0"
    with socket.socket(socket.AF_UNIX) as own:
        own.connect(str(daemon.socket))
        assert own.recv(100)


@needs_root
def test_root_does_not_take_over_another_users_home(stopped):
    os.chown(stopped.home, 65534, 65534)
    assert "belongs to uid 65534" in run_daemon(stopped).stderr
    assert not list(stopped.home.iterdir())


def test_health_is_served(daemon):
    health = health_pb2_grpc.HealthStub(daemon.channel)
    for service in ("", "hermes.v1.Sessions"):
        assert health.Check(health_pb2.HealthCheckRequest(service=service)).status == 1


@needs("grpcurl")
def test_grpcurl_lists_and_calls_the_api(daemon):
    def grpcurl(*args):
        return subprocess.check_output(["grpcurl", "-plaintext", "-unix", f"unix://{daemon.socket}", *args], text=True)

    assert {"hermes.v1.Sessions", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("hermes.v1.Daemon/GetDaemon"))["daemon"]["pid"] == daemon.pid


def test_the_daemon_ends_with_its_root(daemon):
    with paused(daemon.process):
        shutil.rmtree(daemon.home)
    assert daemon.process.wait(60) == 0
    assert not daemon.home.exists()
