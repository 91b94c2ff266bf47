"""What the daemon does when an update changes what setup installed."""

import json
import shutil
import subprocess

from harness import wait_for
from harness.install import LOADER, copy_programs


def findings(machine):
    # `status` leaves out a section that takes more than three seconds.
    status = wait_for(lambda: (shown := machine.json("status", status=None))["findings"] is not None and shown)
    return {finding["id"]: finding for finding in status["findings"]}


def test_deleted_parts_return_and_a_rebuilt_environment_is_no_fault(machine, home):
    installed = machine.install_hermes()
    machine.ctl("setup")
    pid = machine.pid
    shutil.rmtree(installed.venv)
    machine.install_hermes()
    shutil.rmtree(home / "plugins")
    shutil.rmtree(home / "hermesd/bridge")
    (home / "profiles/by-hand").mkdir(parents=True)
    wait_for(lambda: (home / LOADER).exists() and (home / "profiles/by-hand" / LOADER).exists())
    assert (home / "hermesd/bridge/hermesd/_load.py").exists()
    assert machine.pid == pid and "bridge_missing" not in findings(machine)
    assert "ERROR" not in (home / "hermesd/hermesd.log").read_text()


def test_setup_finds_the_generation_that_hermes_has_selected(machine, home):
    install = home / "installs/0123456789abcdef"
    generation = machine.install_hermes(install / "environments/new/venv")
    (install / "facts.json").write_text(json.dumps({"packages": {"venv": {"environment": str(generation.venv)}}}))
    assert machine.json("setup")["pythons"] == [str(generation.executable)]

    # Hermes's launcher starts another Python, and adds the generation afterwards.
    launcher = """
import site, sqlite3, sys
site.addsitedir(sys.argv[1])
print(type(sqlite3.connect(sys.argv[2])).__module__)
"""
    command = [generation.executable.resolve(), "-I", "-c", launcher, generation.site_packages, home / "state.db"]
    assert subprocess.check_output(command, env=machine.env, text=True).startswith("hermesd")


def test_the_python_under_a_half_removed_environment_is_left_alone(machine):
    installed = machine.install_hermes()
    (installed.venv / "pyvenv.cfg").unlink()
    assert machine.json("setup", "--dry-run")["pythons"] == []


def test_uv_sync_leaves_the_bridge_alone(machine, tmp_path):
    installed = machine.install_hermes()
    machine.ctl("setup", "--bridge-only")
    (tmp_path / "none.txt").touch()
    sync = ["uv", "pip", "sync", "--offline", "--no-cache", "--allow-empty-requirements", tmp_path / "none.txt"]
    subprocess.run([*sync, "--python", installed.executable], check=True)
    assert (installed.site_packages / "hermesd.pth").exists()


def test_moved_programs_are_findings_until_setup_runs_again(machine, home, tmp_path):
    installed = machine.install_hermes()
    machine.bin = copy_programs(tmp_path / "old")
    machine.ctl("setup")
    machine.bin = machine.bin.rename(tmp_path / "new")
    assert str(tmp_path / "old/hermesd") in wait_for(lambda: findings(machine).get("service_stale"))["message"]

    shutil.rmtree(home / "plugins")
    wait_for(lambda: "failed" in findings(machine).get("bridge_missing", {}).get("message", ""))

    machine.ctl("setup")
    assert machine.record["hermesd"] == str(tmp_path / "new/hermesd")
    assert not {"service_stale", "bridge_missing"} & set(findings(machine))
    assert machine.save(installed, "after")
