"""A loss is reported until the user dismisses it, and "Healthy" is said only when it is true."""

import subprocess

from harness import wait_for


def chat(daemon, *options):
    session = daemon.json(*options, "sessions", "create")["id"]
    daemon.ctl(*options, "sessions", "append", session, "hello")


def lose_the_store(daemon, home, *options):
    chat(daemon, *options)
    daemon.stop()
    for file in home.glob("state.db*"):
        file.unlink()
    chat(daemon.start(), *options)


def test_a_loss_stays_across_restarts_until_it_is_dismissed(daemon):
    lose_the_store(daemon, daemon.home)
    raised = daemon.findings()["store_started_empty"]
    assert raised["until_dismissed"] and "`hermesctl dismiss store_started_empty`" in raised["remedy"]
    wait_for((daemon.home / "hermesd/findings.json").exists)
    daemon.kill()
    assert daemon.start().findings()["store_started_empty"] == raised
    assert daemon.restart().findings()["store_started_empty"] == raised
    report = daemon.ctl("doctor").stdout
    assert "store_started_empty" in report and "Healthy." not in report

    # A mistake in one id dismisses nothing.
    assert "store_emptied" in daemon.ctl("dismiss", "store_started_empty", "store_emptied", status=1).stderr
    daemon.ctl("dismiss", status=2)
    [dismissed] = daemon.json("dismiss", "STORE_STARTED_EMPTY")["dismissed"]
    assert dismissed["message"] == raised["message"]
    daemon.kill()
    assert daemon.start().findings() == {}
    assert daemon.json("dismiss", "--all") == {"dismissed": []}


def test_a_profile_dismisses_only_its_own_and_doctor_points_to_the_others(stopped):
    work = stopped.home / "profiles/work"
    work.mkdir(parents=True)
    daemon = stopped.start()
    lose_the_store(daemon, work, "-p", "work")
    assert "`hermesctl -p work dismiss store_started_empty`" in daemon.findings()["store_started_empty"]["remedy"]
    report = daemon.ctl("doctor").stdout
    assert "hermesctl -p work doctor" in report and "Healthy." not in report
    assert daemon.json("dismiss", "--all") == {"dismissed": []}
    assert len(daemon.json("-p", "work", "dismiss", "--all")["dismissed"]) == 1
    assert "Healthy." in daemon.ctl("doctor").stdout


def test_a_finding_whose_cause_remains_cannot_be_dismissed(daemon):
    (daemon.home / "hermesd/config.toml").write_text("[nonsense]\n")
    daemon.ctl("daemon", "reload", status=1)
    assert "ends with its cause" in daemon.ctl("dismiss", "settings_invalid", status=1).stderr
    assert daemon.json("dismiss", "--all") == {"dismissed": []}
    assert "settings_invalid" in daemon.findings()


def test_writes_failed_by_a_damaged_store_are_remembered_after_its_restore(daemon):
    chat(daemon)
    daemon.ctl("backup", "create")
    daemon.restart()
    with daemon.db.open("r+b") as file:
        file.write(b"\0" * 4096)
    wait_for(lambda: "store_damaged" in daemon.findings())
    assert "writes_failed" not in daemon.findings()
    daemon.ctl("sessions", "create", status=1)
    daemon.ctl("backup", "restore", "--yes")
    chat(daemon)
    findings = daemon.restart().findings()
    assert "store_damaged" not in findings and findings["writes_failed"]["severity"] == "SEVERITY_WARNING"


def test_doctor_names_the_long_write_that_others_wait_for(daemon):
    chat(daemon)
    endless = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
        "UPDATE sessions SET message_count = (SELECT count(*) FROM n)"
    )
    with subprocess.Popen(daemon.command("sql", "--write", endless), env=daemon.env) as long:
        try:
            wait_for(lambda: any(holder["transaction_seconds"] for holder in daemon.json("doctor")["holders"]))
            waiting = subprocess.Popen(daemon.command("sessions", "create"), env=daemon.env)
            assert f"(pid {long.pid})" in wait_for(lambda: daemon.ctl("doctor").stdout.partition("writes_waiting")[2])
        finally:
            long.kill()
    assert waiting.wait(60) == 0
    assert "Healthy." in daemon.ctl("doctor").stdout


def test_a_home_whose_backups_are_stale_is_not_healthy(stopped, tmp_path):
    settings, drive = stopped.home / "hermesd/config.toml", tmp_path / "drive"
    settings.parent.mkdir()
    settings.write_text(f'[backup]\ninterval_hours = 0.0003\ntarget = "{drive}/backups"\n')
    daemon = stopped.start()
    chat(daemon)
    wait_for(lambda: daemon.findings().get("backup_overdue", {}).get("severity") == "SEVERITY_ERROR")
    assert daemon.json("doctor", status=1)["healthy"] is False
    daemon.ctl("status", status=1)

    drive.mkdir()
    wait_for(lambda: daemon.findings() == {})

    # With the schedule off it is the user's choice, but still no fresh backup.
    settings.write_text(settings.read_text() + "enabled = false\n")
    daemon.ctl("daemon", "reload")
    chat(daemon)
    wait_for(lambda: "backup_overdue" in daemon.ctl("doctor").stdout)
    daemon.ctl("backup", "create")
    assert "backup_overdue" not in daemon.ctl("doctor").stdout
