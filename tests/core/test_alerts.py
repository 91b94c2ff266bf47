"""A new finding runs the user's command, or goes out through Hermes's own delivery."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness import needs_root, wait_for
from harness.hermes import NO_NETWORK, hermes


def configure(daemon, **alerts):
    (daemon.home / "hermesd").mkdir(exist_ok=True)
    lines = ["\ufeff[alerts]", *(f"{name} = {json.dumps(value)}" for name, value in alerts.items())]
    (daemon.home / "hermesd/config.toml").write_text("\r\n".join(lines))


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def write_jobs(daemon, *names):
    """Each name becomes a job that cannot run, and so a finding that quotes it."""
    jobs = [{"id": f"job{index}", "name": name, "prompt": "x", "schedule": 5} for index, name in enumerate(names)]
    (daemon.home / "cron").mkdir(exist_ok=True)
    (daemon.home / "cron/next").write_text(json.dumps({"jobs": jobs}))
    (daemon.home / "cron/next").rename(daemon.home / "cron/jobs.json")


def test_each_new_finding_runs_the_command_once(stopped, tmp_path):
    log, name = tmp_path / "alerts", "$(touch pwned) `touch pwned`"
    command = f'cat >{tmp_path}/text; echo "$HERMESD_FINDING_ID $HERMESD_FINDING_MESSAGE" >>{log}'
    configure(stopped, command=command, severity="Warning")
    write_jobs(stopped, name)
    daemon = stopped.start()
    [line] = wait_for(lambda: lines(log))
    finding = daemon.findings()["cron_job_invalid"]
    assert line == f"cron_job_invalid {finding['message']}" and name in line
    assert finding["remedy"] in (tmp_path / "text").read_text()
    assert not list(tmp_path.rglob("pwned"))

    # A restart repeats nothing, and the next finding is sent.
    wait_for((daemon.home / "hermesd/alerts.json").exists)
    daemon.restart()
    write_jobs(daemon, name, "second")
    wait_for(lambda: "second" in lines(log)[-1])
    assert len(lines(log)) == 2


def test_an_alert_that_fails_is_a_finding_and_is_sent_later(stopped, tmp_path):
    log = tmp_path / "later/alerts"
    daemon = stopped.start()
    assert "neither" in daemon.ctl("daemon", "test-alert", status=1).stderr
    configure(daemon, command=f'echo "$HERMESD_FINDING_ID" >>{log}')
    daemon.ctl("daemon", "reload")
    write_jobs(daemon, "broken")
    assert str(log) in wait_for(lambda: daemon.findings().get("alert_failed"))["message"]
    assert str(log) in daemon.ctl("daemon", "test-alert", status=1).stderr

    log.parent.mkdir()
    assert daemon.json("daemon", "test-alert") == {"channels": ["command"]}
    wait_for(lambda: "alert_failed" not in daemon.findings())
    assert sorted(lines(log)) == ["alert_test", "cron_job_invalid"]


@needs_root
@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_hermes_delivers_a_finding_with_no_gateway(stopped, tmp_path, version):
    received = tmp_path / "received"
    (stopped.home / ".env").write_text("DINGTALK_WEBHOOK_URL=http://127.0.0.1:8766/robot\n")
    (stopped.home / "config.yaml").write_text(
        "platforms:\n  dingtalk:\n    enabled: true\n    home_channel: {platform: dingtalk, chat_id: ops, name: Ops}\n"
    )
    configure(stopped, deliver="dingtalk")
    # Hermes would take this for an attachment.
    write_jobs(stopped, "see MEDIA:/a.pdf now")
    platform = [*NO_NETWORK, sys.executable, Path(__file__).with_name("mock_platform.py"), received]
    path = f"{hermes(version).bridged().venv / 'bin'}:{os.environ['PATH']}"
    daemon = stopped.start(prefix=platform, PATH=path, HERMES_DISABLE_LAZY_INSTALLS="1")
    wait_for(lambda: lines(received) or "alert_failed" in daemon.findings())
    assert "alert_failed" not in daemon.findings()
    text = json.loads(lines(received)[0])
    assert "[cron_job_invalid]" in text and "see MEDIA :/a.pdf now" in text
