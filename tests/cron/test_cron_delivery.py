"""A job's result goes through a real gateway's live connection to a chat platform."""

import json
import sys
from pathlib import Path

import pytest
from cron_support import every, job, runs, save, saved, start, wait_for_runs

from harness import needs_root, wait_for
from harness.hermes import hermes

IRC = {
    "SERVER": "127.0.0.1",
    "PORT": 6667,
    "USE_TLS": "false",
    "NICKNAME": "bot",
    "CHANNEL": "#ops",
    "HOME_CHANNEL": "#ops",
}


@needs_root
@pytest.mark.parametrize("version", ["0.19.0", pytest.param("schema31", marks=pytest.mark.slow)])
def test_a_due_job_is_delivered_by_the_live_gateway(stopped, home, tmp_path, version):
    release, received = hermes(version).bridged(), tmp_path / "received"
    (home / ".env").write_text("".join(f'IRC_{name}="{value}"\n' for name, value in IRC.items()))
    # The daemon has no Hermes of its own, so only the gateway can run the job.
    daemon = start(stopped)
    command = [sys.executable, Path(__file__).with_name("mock_irc.py"), received, release.venv / "bin/hermes"]
    with (
        open(tmp_path / "gateway.log", "w") as log,
        release.popen(home, *command, "gateway", "run", stdout=log, stderr=log) as gateway,
    ):
        try:
            pid = wait_for(lambda: daemon.rpc("Cron/GetCronStatus").get("gateway_pid"), timeout=300)
            save(home, job(home, "disk", 0, every(3600), script="echo the disk is 91% full", deliver="irc"))
            wait_for_runs(daemon, "disk", "completed")
            wait_for(lambda: received.exists() and "91%" in received.read_text())
            platforms = daemon.rpc("Status/GetGateway")["gateway"]["platforms"]
        finally:
            gateway.terminate()
    messages = [json.loads(line) for line in received.read_text().splitlines()]
    # Without the live adapter, Hermes would open a second connection as `bot-cron`.
    assert [message for message in messages if "91%" in message[2]] == [["bot", "#ops", "the disk is 91% full"]]
    assert [run["pid"] for run in runs(daemon)] == [pid]
    assert (saved(home)["disk"]["last_status"], saved(home)["disk"]["last_delivery_error"]) == ("ok", None)
    assert [(platform["name"], platform["state"]) for platform in platforms] == [("irc", "connected")]
