"""`hermesctl logs` finds the log of each kind of service."""

import json
import subprocess


def test_the_log_of_a_daemon_on_demand_is_printed_and_followed(machine, home):
    assert "there is no log" in machine.ctl("logs", status=1).stderr
    machine.ctl("setup", "--no-bridge")
    machine.ctl("daemon", "stop")
    log = home / "hermesd/hermesd.log"
    lines = log.read_text().splitlines()
    assert machine.ctl("logs").stdout.splitlines() == lines
    assert machine.json("logs", "-n", "1") == {"lines": lines[-1:]}

    command = [machine.bin / "hermesctl", "logs", "-f", "-n", "1"]
    with subprocess.Popen(command, env=machine.env, stdout=subprocess.PIPE, text=True) as following:
        try:
            assert following.stdout.readline() == lines[-1] + "\n"
            with log.open("a") as file:
                file.write("a later line\n")
            assert following.stdout.readline() == "a later line\n"
        finally:
            following.kill()


def test_a_units_log_comes_from_the_journal(machine, home, tmp_path):
    machine.ctl("setup", "--no-bridge")
    record = machine.record
    (tmp_path / "journalctl").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "journalctl").chmod(0o755)
    (home / "hermesd/setup.json").write_text(json.dumps(record | {"service": "systemd-user"}))
    assert machine.ctl("logs", PATH=tmp_path).stdout == "--user -u hermesd --no-pager --output=cat -n 100\n"
    (home / "hermesd/setup.json").write_text(json.dumps(record | {"service": "external"}))
    assert "standard error" in machine.ctl("logs", status=1).stderr
