import ctypes
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from json import dumps

import pytest
from bridge.conftest import Python
from status_support import AUDIT, BRIDGED, in_container, needs_pid_namespaces, read, replace, stat, watch

from harness import needs, needs_root, wait_for
from harness.daemon import Daemon, RpcError

FILE = "gateway_state.json"
IN_MOVED_FROM, IN_MOVED_TO = 0x40, 0x80
# The call that a gateway makes on its event loop.
PUBLISH = """
from gateway import status
publish = getattr(status, "publish_runtime_status", status.write_runtime_status)
"""


def publish(daemon, **fields):
    daemon.rpc("Status/PublishGateway", fields_json=dumps(fields))


def flush(daemon, seconds=60):
    return daemon.rpc("Status/FlushGateway", timeout_seconds=seconds)["flushed"]


def gateway(daemon):
    return daemon.rpc("Status/GetGateway")["gateway"]


def running(pid):
    platforms = {"telegram": {"state": "connected"}, "discord": {"state": "fatal", "error_message": "login \x1b[2J"}}
    identity = {"pid": pid, "start_time": int(stat(pid)[22])}
    return {**identity, "gateway_state": "running", "active_agents": 2, "platforms": platforms}


@contextmanager
def replacements(folder):
    """Gives a function that counts how often the file has been replaced since its last call."""
    libc = ctypes.CDLL(None)
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        # Without the other half of each rename between them, the kernel would merge equal events.
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), IN_MOVED_FROM | IN_MOVED_TO) > 0
        yield lambda: (events.read(1 << 20) or b"").count(FILE.encode() + b"\0")


@pytest.fixture
def disk(tmp_path):
    """The mount point of a small filesystem."""
    image, mount = tmp_path / "disk.img", tmp_path / "disk"
    mount.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "32M"], check=True, capture_output=True)
    if subprocess.run(["mount", "-o", "loop", image, mount]).returncode:
        pytest.skip("cannot mount a loop device")
    yield mount
    subprocess.run(["umount", "--lazy", mount], check=True)


@contextmanager
def frozen(mount):
    """Every write to `mount` hangs in the kernel. It thaws even if the test is killed."""
    script = 'fsfreeze --freeze "$0" && echo frozen && { timeout 240 cat; fsfreeze --unfreeze "$0"; }'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script, mount], start_new_session=True, **pipes) as freezer:
        assert freezer.stdout.readline() == b"frozen\n"
        yield
        assert freezer.poll() is None, "something waited for the disk"


@needs_root
@needs("fsfreeze")
@pytest.mark.parametrize("version", BRIDGED)
def test_a_stalled_disk_stalls_no_publisher(disk, tmp_path, version):
    (disk / "home").mkdir()
    daemon = Daemon(disk / "home")
    daemon.log_path = tmp_path / "daemon.log"
    with daemon.start(), (hermes := Python(daemon.home, version, {})).process:
        hermes(PUBLISH)
        hermes("status.write_runtime_status(gateway_state='running')")
        wait_for(lambda: gateway(daemon)["state"] == "running")
        assert flush(daemon)
        with replacements(daemon.home) as written:
            with frozen(disk):
                hermes("publish(active_agents=1)")
                wait_for(lambda: gateway(daemon)["active_agents"] == 1)
                assert not flush(daemon, 0.2)
                hermes("for count in range(2, 301): publish(active_agents=count)")
                wait_for(lambda: gateway(daemon)["active_agents"] == 300)
                assert daemon.json("status")["gateway"]["active_agents"] == 300
                hermes("publish(gateway_state='stopped')")
                hermes.process.stdin.close()
                assert hermes.process.wait(60) == 0
                assert read(daemon.home / FILE)["active_agents"] == 0
            assert flush(daemon)
            assert 1 <= written() <= 3
        record = read(daemon.home / FILE)
        assert (record["active_agents"], record["gateway_state"]) == (300, "stopped")


def test_a_burst_makes_few_writes_and_keeps_other_programs_fields(daemon):
    path = daemon.home / FILE
    publish(daemon, active_agents=0)
    wait_for(path.exists)
    replace(path, {**read(path), "desired_state": "running"})
    with replacements(daemon.home) as written:
        began = time.monotonic()
        for count in range(1, 301):
            publish(daemon, active_agents=count)
        assert flush(daemon)
        # Each write but the flush comes at least half a second after the last.
        assert 1 <= written() <= 1 + (time.monotonic() - began) / 0.5
    assert read(path) == {"active_agents": 300, "desired_state": "running"}


def test_a_stopping_daemon_writes_what_it_holds(daemon):
    publish(daemon, gateway_state="stopped")
    daemon.stop()
    assert read(daemon.home / FILE) == {"gateway_state": "stopped"}


def test_a_failed_write_is_a_finding_and_is_made_later(daemon):
    (daemon.home / FILE).mkdir()
    publish(daemon, active_agents=1)
    assert not flush(daemon, 0.2)
    wait_for(lambda: "gateway_status_unwritten" in daemon.findings())
    (daemon.home / FILE).rmdir()
    assert flush(daemon)
    assert read(daemon.home / FILE) == {"active_agents": 1}
    wait_for(lambda: not daemon.findings().keys() & {"gateway_status_unwritten", "gateway_status_unreadable"})


@pytest.mark.parametrize(
    "text, reason", [("[1]", "INVALID_ARGUMENT"), (dumps({"a": "x" * 2**20}), "TOO_LARGE")], ids=lambda it: it[:16]
)
def test_bad_fields_change_nothing(daemon, text, reason):
    with pytest.raises(RpcError) as refused:
        daemon.rpc("Status/PublishGateway", fields_json=text)
    assert (refused.value.reason, gateway(daemon)["state"]) == (reason, "absent")


def test_a_gateway_that_dies_is_shown_as_dead(daemon, sleeper):
    process, changes = sleeper(), watch(daemon, "TOPIC_STATUS")
    gateway(daemon)
    # The second change shows that the daemon has looked the process up, which it does after it announces the first.
    for agents in (1, 2):
        replace(daemon.home / FILE, {**running(process.pid), "active_agents": agents})
        next(changes)
    assert (gateway(daemon)["state"], gateway(daemon)["active_agents"]) == ("running", 2)
    process.kill()
    next(changes)
    assert str(process.pid) in daemon.findings()["gateway_dead"]["message"]
    shown = daemon.json("status")["gateway"]
    assert (shown["state"], shown["active_agents"]) == ("dead", 0)
    assert shown["platforms"]["telegram"]["state"] == "disconnected"
    publish(daemon, **running(os.getpid()))
    wait_for(lambda: "gateway_dead" not in daemon.findings())


def test_a_pid_recycled_after_a_power_cut_is_not_the_gateway(stopped, sleeper):
    stranger = sleeper()
    replace(stopped.home / FILE, {**running(stranger.pid), "start_time": 5})
    assert "dead, not running" in stopped.start().ctl("status").stdout
    assert stranger.poll() is None
    assert not (stopped.home / "gateway.lock").exists()


def test_status_is_one_screen(daemon, sleeper):
    publish(daemon, **running(os.getpid()))
    for number in range(11):
        daemon.rpc("Leases/AcquireLease", session_id=f"chat{number}", pid=sleeper().pid)
    daemon.ctl("cron", "create", "every 2h", "look around", "--name", "patrol")
    wait_for(lambda: "cron_not_firing" in daemon.findings())
    printed = daemon.ctl("status", status=1).stdout
    assert len(printed.splitlines()) <= 24
    for part in [
        f"pid {daemon.pid}",
        "state.db: owned",
        f"Gateway   running, pid {os.getpid()}",
        r"discord: fatal (login \x1b[2J)",
        f"Clients   pid {os.getpid()}",
        "and 8 more; see `hermesctl leases`",
        "patrol (every 120m)",
        "cron_not_firing",
    ]:
        assert part in printed
    status = daemon.json("status", status=1)
    assert (len(status["leases"]), status["errors"]) == (11, {})
    assert "no profile named" in daemon.ctl("-p", "absent", "status", status=1).stderr


def test_status_still_answers_for_a_ruined_store(stopped):
    stopped.db.write_bytes(b"not a database" * 500)
    assert "state.db: damaged" in stopped.start().ctl("status", status=1).stdout


@pytest.mark.parametrize("version", BRIDGED)
def test_a_bridged_gateway_leaves_the_writing_to_the_daemon(daemon, python, version):
    path = daemon.home / FILE
    replace(path, {"desired_state": "stopped", "colour": "red"})
    wait_for(lambda: gateway(daemon).get("desired_state") == "stopped")
    hermes = python(version)
    hermes(AUDIT + PUBLISH)
    hermes("status.write_runtime_status(gateway_state='running', platform='telegram', platform_state='connected')")
    assert hermes("status.read_runtime_status()['platforms']['telegram']['state']") == "connected"
    wait_for(lambda: gateway(daemon)["liveness"] == "LIVENESS_ALIVE")

    supervisor = python(version)
    supervisor(AUDIT)
    supervisor("from hermes_cli import service_manager")
    supervisor("service_manager._write_gateway_desired_state('gateway-default', 'running')")
    wait_for(lambda: read(path)["desired_state"] == "running")

    # What the daemon held only in memory, and what was published while it was down, both arrive.
    hermes("publish(platform='slack', platform_state='connected')")
    daemon.kill()
    hermes("publish(active_agents=3)")
    daemon.start()
    wait_for(lambda: read(path).get("active_agents") == 3)
    assert (read(path)["desired_state"], read(path)["colour"]) == ("running", "red")
    assert read(path)["platforms"].keys() == {"telegram", "slack"}

    hermes("status.write_runtime_status(gateway_state='stopped')")
    assert hermes("touched") == supervisor("touched") == []
    hermes.process.send_signal(signal.SIGKILL)
    wait_for(lambda: read(path)["gateway_state"] == "stopped")
    assert "gateway_dead" not in daemon.findings()


@needs_pid_namespaces
def test_a_gateway_in_a_container_is_followed_from_the_host(daemon):
    with in_container(daemon.home, PUBLISH + "status.write_runtime_status(gateway_state='running')"):
        daemon.restart()
        assert (gateway(daemon)["pid"], gateway(daemon)["state"]) == (1, "running")
    wait_for(lambda: "gateway_dead" in daemon.findings())


def test_platforms_of_an_earlier_gateway_are_not_shown(daemon, python):
    def shown():
        return [platform["name"] for platform in gateway(daemon)["platforms"]]

    # Without the bridge, a platform's age or signature tells.
    mine, now = running(os.getpid()), {"state": "connected", "updated_at": time.time()}
    platforms = {
        "telegram": {**now, "updated_at": time.time() - 86_400},
        "slack": now,
        "discord": {**now, "writer_pid": os.getpid(), "writer_start_time": 5},
        "signal": {**now, "writer_pid": os.getpid(), "writer_start_time": mine["start_time"]},
    }
    replace(daemon.home / FILE, {**mine, "platforms": platforms})
    wait_for(lambda: shown() == ["slack", "signal"])

    hermes = python()
    hermes(PUBLISH + "publish(gateway_state='running')")
    wait_for(lambda: gateway(daemon)["pid"] != os.getpid())
    assert shown() == [] and "connected" not in daemon.ctl("status").stdout
    hermes("publish(platform='telegram', platform_state='connected')")
    wait_for(lambda: shown() == ["telegram"])
    daemon.restart()
    assert shown() == ["telegram"]


def test_only_a_running_gateways_own_profiles_are_shown_as_served(daemon, python, sleeper):
    earlier = sleeper()
    replace(daemon.home / FILE, {**running(earlier.pid), "served_profiles": ["default", "work"]})
    wait_for(lambda: gateway(daemon)["served_profiles"] == ["default", "work"])
    earlier.kill()
    earlier.wait()
    wait_for(lambda: gateway(daemon)["served_profiles"] == [])

    hermes = python()
    hermes(PUBLISH + "publish(gateway_state='starting'); publish(gateway_state='running')")
    wait_for(lambda: gateway(daemon)["state"] == "running")
    assert gateway(daemon)["served_profiles"] == []
    hermes("publish(served_profiles=['default', 'work'])")
    wait_for(lambda: gateway(daemon)["served_profiles"] == ["default", "work"])
